import numpy as np
import pytest

import tegula as tg

from .harness import check, check_error
from .numbers import FLOATS, wrap
from .philox import from_words, philox, uniform, uniform_rows

# From Random123: the key, the counter's halves, and the words after 7 and after 10 rounds.
KNOWN_ANSWERS = [
    (0, 0, 0, "5f6fb709 0d893f64 4f121f81 4f730a48", "6627e8d5 e169c58d bc57ac4c 9b00dbd8"),
    (
        *[2**64 - 1] * 3,
        "5207ddc2 45165e59 4d8ee751 8c52f662",
        "408f276d 41c83b0e a20bc7c6 6d5451fd",
    ),
    (
        0x299F31D0_A4093822,
        0x85A308D3_243F6A88,
        0x03707344_13198A2E,
        "4dfccaba 190a87f0 c47362ba b6b5242a",
        "d16cfe09 94fdcceb 5001e420 24126ea1",
    ),
]


@pytest.mark.every_isa
def test_known_answers(target):
    for key, low, high, *answers in KNOWN_ANSWERS:
        expected = {}
        for rounds, answer in zip((7, 10), answers, strict=True):
            words = [int(word, 16) for word in answer.split()]
            assert philox(key, low + high * 2**64, rounds) == words
            raw = f"tg.uniform(4, key, (low, high), rounds={rounds}, dtype=tg.uint32)"
            expected[raw] = np.uint32(words)
            for dtype in FLOATS if rounds == 10 else ["float32"]:
                values = from_words(words, dtype)
                options = f"rounds={rounds}, dtype=tg.{dtype}"
                expected[f"tg.uniform({len(values)}, key, (low, high), {options})"] = values
        signed = wrap([key, low, high], "int64").tolist()
        check(target, expected, dict(zip(["key", "low", "high"], signed, strict=True)))


def test_constants_and_the_carry_between_the_counter_halves(target):
    top = 2**64 - 1
    expected = {
        "tg.uniform((2,), key=0)": np.float32([6694888, 14772677]) / np.float32(2**24),
        f"tg.uniform((3, 7), {top}, ({top - 2}, 5))": uniform((3, 7), top, (top - 2, 5)),
        "tg.uniform((3, 7), -1, (-2, -1), dtype=tg.float64)": uniform(
            (3, 7), top, (top - 1, top), dtype="float64"
        ),
        "tg.uniform((), 3, 4)": uniform((), 3, (4, 0)),
        "tg.uniform((0, 4), 3)": uniform((0, 4), 3),
    }
    check(target, expected, {})


def test_outside_jit_a_new_seed_compiles_nothing():
    tg.uniform(5, 1, (2, 3))
    with tg.no_compile():
        for key, low in [(4, 5), (2**64 - 1, np.uint64(2**63))]:
            np.testing.assert_array_equal(
                tg.uniform(5, key, (low, 3)), uniform((5,), key, (low, 3))
            )


def test_seeds_in_tensors(target):
    keys, counters = np.array([7, -1, 2**40, 7, 0]), np.array([0, 3, -2, 1, 2**32 - 1])
    expected = {
        "tg.uniform((5, 37), keys[1], (counters[2], keys[0]))": uniform((5, 37), -1, (-2, 7)),
        "tg.uniform((5, 37), keys, counters[:, None])": uniform_rows((37,), keys, counters),
        "tg.uniform((5, 2, 3), 9, (counters, 0))": uniform_rows((2, 3), 9, counters),
        "tg.uniform((5,), keys)": uniform_rows((), keys, 0),
        "u = tg.uniform((4, 3), tg.view(keys, (4,), (3,))); tg.compact(u)": uniform_rows(
            (3,), keys[3:], 0
        ),
    }
    check(target, expected, {"keys": keys, "counters": counters}, dynamic=True)


@pytest.mark.parametrize("tile", [(3, 5), (8, 64)], ids=str)
def test_any_tiling_gives_the_same_bits(target, tile):
    @tg.jit
    def tiled(arguments):
        keys = arguments["keys"]
        shape = (keys.shape[0], 37)
        shared, by_row = tg.empty(shape), tg.empty(shape, dtype=tg.float64)
        for i in tg.parallel(shape[0], step=tile[0]):
            for j in tg.loop(0, shape[1], tile[1]):
                window = {"within": shape, "offsets": (i, j)}
                tg.assemble_(shared, tg.uniform(tile, keys[0], **window), (i, j))
                own = tg.view(keys, tile[:1], (i,))
                tg.assemble_(by_row, tg.uniform(tile, own, dtype=tg.float64, **window), (i, j))
        return shared, by_row

    keys = np.arange(7) * 1000
    for shared, by_row in tiled.reference({"keys": keys}), target.call(tiled, {"keys": keys}):
        np.testing.assert_array_equal(shared, uniform((7, 37), 0))
        np.testing.assert_array_equal(by_row, uniform_rows((37,), keys, 0, dtype="float64"))


def test_windows(target):
    far = 2**40 + 8
    expected = {
        "tg.compact(tg.uniform((4, 4), 1, within=(5, 6), offsets=(3, 1)))": uniform((5, 6), 1)[
            3:, 1:5
        ],
        "tg.uniform((4, 4), 1, within=(5, 6), offsets=(9, 0)).valid_shape": (0, 4),
        f"tg.uniform(5, 1, within={2 * far}, offsets={far})": uniform((5,), 1, (far // 4, 0)),
    }
    check(target, expected, {})


@pytest.mark.parametrize("name", ["cpu", pytest.param("cuda:sm_90", marks=pytest.mark.cuda)])
def test_it_fuses_with_its_consumers(name):
    @tg.jit
    def gumbel_choice(logits, keys):
        return tg.argmax(logits - tg.log(-tg.log(tg.uniform(logits.shape, keys))), -1)

    plan = gumbel_choice.compile(np.ones((8, 500), np.float32), np.arange(8), target=name)
    assert len(plan.kernels) == 1


@pytest.mark.parametrize(
    ("code", "error"),
    [
        ("tg.uniform(4, 0, rounds=8)", ValueError),
        ("tg.uniform(4, 0, dtype=tg.int32)", TypeError),
        ("tg.uniform(4, 0.5)", TypeError),
        ("tg.uniform(3, keys.to(tg.int32))", TypeError),
        ("tg.uniform((4, 3), keys)", ValueError),
        ("tg.uniform((3, 3), keys[:1])", ValueError),
        ("tg.uniform((), keys)", ValueError),
        ("tg.uniform(4, 0, (1, 2, 3))", ValueError),
        ("tg.uniform(-1, 0)", ValueError),
        ("tg.uniform(4, 0, offsets=2)", ValueError),
        ("tg.uniform(4, 0, within=(4, 4))", ValueError),
        ("tg.uniform(4, 0, within=8, offsets=-1)", ValueError),
    ],
)
def test_bad_arguments(target, code, error):
    check_error(target, code, error, "uniform", {"keys": np.arange(3)})
