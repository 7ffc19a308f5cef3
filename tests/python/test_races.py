"""Races and reads of unwritten elements are found by tracing, or else by the calculator."""

import inspect
import re

import numpy as np
import pytest

import tegula as tg

# The error must name exactly the lines that are marked with a `#`.


def two_writes(x, y):
    for i in tg.parallel(4):
        x[i] = 1  #
        x[3 - i] = 2  #


def overlapping_tiles(x, y):
    for i in tg.parallel(8, step=2):
        tg.assemble_(x, tg.view(y, (3,), (i,)), (i,))  #


def an_inner_loop_that_runs_too_far(x, y):
    for i in tg.parallel(6, step=2):
        for j in tg.loop(3):
            x[i + j] = i  #


def the_same_value_twice(x, y):
    for _ in tg.parallel(2):
        x[0] = 1  #


def a_read_of_what_an_earlier_iteration_wrote(x, y):
    for i in tg.parallel(7):
        x[i + 1] = 1  #
        y[i] = x[i] * 2  #


def a_read_of_what_a_later_iteration_writes(x, y):
    for i in tg.parallel(7):
        following = x[i + 1] * 2  #
        x[i] = following  #


def a_read_by_all_and_a_write_by_the_last(x, y):
    for i in tg.parallel(4):
        y[i] = x[0]  #
        with tg.when(i == 3):
            x[0] = 1  #


def a_total_from_outside(x, y):
    total = tg.zeros((), dtype=x.dtype)
    for i in tg.parallel(4):
        total += x[i]  #
    return total


def an_atomic_and_a_plain_write(x, y):
    for i in tg.parallel(4):
        with tg.when(i == 0):
            x[0] = 0  #
        tg.atomic_(x, y[:1], (0,))  #


def an_atomic_and_a_read(x, y):
    for i in tg.parallel(4):
        tg.atomic_(x, y[i : i + 1], (0,))  #
        y[i] = x[0]  #


def two_kinds_of_atomic(x, y):
    for _ in tg.parallel(4):
        tg.atomic_(x, y, (0,), "max")  #
        tg.atomic_(x, y, (0,), "add")  #


def an_inner_parallel_on_a_private_tile(x, y):
    for i in tg.parallel(2):
        tile = tg.zeros((4,), dtype=x.dtype)
        for j in tg.parallel(4):
            tile[j // 2] = y[j]  #
        x[i] = tile.sum()


def only_the_outer_iterations(x, y):
    for i in tg.parallel(2):
        for j in tg.loop(2):
            for k in tg.parallel(2):
                x[2 * (i + j) + k] = 1  #


def a_place_from_data(x, y):
    for i in tg.parallel(8):
        x[y[i] % 7] = i  #


def a_bound_from_data(x, y):
    for i in tg.parallel(4):
        for _ in tg.loop(x[0]):  #
            y[i] += 1
        x[i] = 2  #


RACES = [
    two_writes,
    overlapping_tiles,
    an_inner_loop_that_runs_too_far,
    the_same_value_twice,
    a_read_of_what_an_earlier_iteration_wrote,
    a_read_of_what_a_later_iteration_writes,
    a_read_by_all_and_a_write_by_the_last,
    a_total_from_outside,
    an_atomic_and_a_plain_write,
    an_atomic_and_a_read,
    two_kinds_of_atomic,
    an_inner_parallel_on_a_private_tile,
    only_the_outer_iterations,
    a_place_from_data,
    a_bound_from_data,
]


def a_tile_that_was_skipped(x, y):
    out = tg.empty((8,), dtype=x.dtype)  #
    for i in tg.parallel(6, step=2):
        tg.assemble_(out, x[i : i + 2], (i,))
    return out * 2  #


def an_atomic_without_a_start(x, y):
    out = tg.empty((8,), dtype=x.dtype)  #
    for _ in tg.parallel(2):
        tg.atomic_(out, x, (0,))  #
    return out


def a_tile_that_only_an_earlier_iteration_filled(x, y):
    for i in tg.loop(2):
        tile = tg.empty((8,), dtype=x.dtype)  #
        with tg.when(i == 0):
            tile[...] = y
        x += tile  #


def an_accumulator_without_a_start(x, y):
    for _ in tg.parallel(1):
        total = tg.empty((1, 1), dtype=tg.float32)  #
        ones = tg.ones((1, 4))
        x[0] = tg.matmul(ones, ones.T, acc=total)[0, 0]  #


UNWRITTEN = [
    a_tile_that_was_skipped,
    an_atomic_without_a_start,
    a_tile_that_only_an_earlier_iteration_filled,
    an_accumulator_without_a_start,
]


def check_lines(body, pattern, method):
    lines, first = inspect.getsourcelines(body)
    marked = {first + k for k, line in enumerate(lines) if line.endswith("#\n")}
    with pytest.raises(tg.InvalidValueError, match=pattern) as caught:
        getattr(tg.jit(body), method)(np.arange(8), np.arange(8))
    named = re.findall(rf"{re.escape(__file__)}:(\d+)", str(caught.value))
    assert len(named) == 2
    assert set(map(int, named)) == marked


@pytest.mark.parametrize("body", RACES)
def test_a_race_names_both_lines(body):
    check_lines(body, r"iterations race: .* element \[.*tg\.atomic_", "reference")


@pytest.mark.parametrize("body", UNWRITTEN)
def test_an_unwritten_read_names_both_lines(body):
    check_lines(body, r"never written: \[\d", "reference")


BEYOND_TRACING = [a_place_from_data, a_bound_from_data, only_the_outer_iterations]
BEYOND_TRACING += [a_tile_that_only_an_earlier_iteration_filled]


@pytest.mark.parametrize("body", [f for f in RACES + UNWRITTEN if f not in BEYOND_TRACING])
def test_what_tracing_can_prove_never_compiles(body):
    with tg.no_compile():
        check_lines(body, "iterations race|never written", "__call__")


def test_a_program_that_is_sound_for_one_row_is_refused_for_two():
    @tg.jit
    def total(x):
        result = tg.zeros((), dtype=x.dtype)
        for i in tg.parallel(x.shape[0]):
            result += x[i].sum()
        return result

    assert total(np.ones((1, 3))) == 3
    with pytest.raises(tg.InvalidValueError, match="race"):
        total(np.ones((2, 3)))


def test_verify_finds_them_too():
    check_lines(a_place_from_data, "race", "verify")
    check_lines(a_tile_that_was_skipped, "never written", "verify")


def test_arguments_race_only_where_they_overlap():
    @tg.jit
    def copy(x, y):
        for i in tg.parallel(4):
            x[i] = y[i] + 1

    memory = np.zeros(8)
    copy.reference(memory[:4], memory[:4])
    copy.reference(memory[::2], memory[1::2])
    assert memory.tolist() == [2, 1, 2, 1, 1, 0, 1, 0]
    with pytest.raises(tg.InvalidValueError, match="race"):
        copy.reference(memory[:4], memory[1:5])


def test_what_only_looks_like_a_race_is_none():
    @tg.jit
    def f(x, total):
        out = tg.empty((10,), dtype=x.dtype)
        for _ in tg.loop(2):
            for i in tg.parallel(10, step=4):
                scratch = tg.empty((6,), dtype=x.dtype)
                for j in tg.parallel(4):
                    scratch[j] = x[0]
                for j in tg.parallel(4):
                    scratch[3 - j] += j
                # The tiles overlap only in their padding.
                tg.assemble_(out, tg.view(scratch, (6,), (0,), valid_shape=(4,)), (i,))
                tg.atomic_(total, out[i : i + 1], (0,))
            for i in tg.parallel(8):
                x[i] = out[9 - i]
        return out

    x, total = np.ones(8, np.int64), np.zeros(1, np.int64)
    assert f.reference(x, total).tolist() == [6, 5, 4, 3] * 2 + [6, 5]
    assert total == 3 * 4 + 3 * 6
