"""view, fill_pad and compact, and the rule that ops see only the valid box."""

import itertools

import numpy as np
import pytest

from .harness import check, check_error, check_twins, twins
from .numbers import limits, random, with_edges

# `t` is a [6, 8] tile of which [3, 5] is valid. All around that box lies NaN.
TILE = "t = tg.view(x, (6, 8), (1, 2), valid_shape=(rows, columns)); "
BOX = "t = x[1 : 1 + rows, 2 : 2 + columns]; "


def tile_arguments(rows=3, columns=5):
    x = np.full((9, 12), np.nan, np.float32)
    x[1 : 1 + rows, 2 : 2 + columns] = random("int8", (rows, columns))
    return {"x": x, "rows": rows, "columns": columns}


def filled(box, shape, value):
    return np.pad(
        box, [(0, n - m) for n, m in zip(shape, box.shape, strict=True)], constant_values=value
    )


def test_windows(target):
    x = with_edges("float32", (5, 7))
    for i, j, limit in itertools.product([0, 3, 5, 2**63 - 1], [0, 2, 6, 9], [0, 2, 99]):
        box = x[i : i + 4, j : j + min(3, limit)]
        window = "t = tg.view(x, (4, 3), (i, j), valid_shape=(4, limit)); "
        expected = {
            window + "tg.compact(t)": box,
            window + "tg.fill_pad(t, -1)": filled(box, (4, 3), -1),
            window + "t.shape, t.valid_shape": ((4, 3), box.shape),
            window + "tg.fill_pad(t).valid_shape": (4, 3),
            window + "tg.fill_pad(tg.view(t, (2, 3), (1, 1)))": filled(box[1:3, 1:], (2, 3), 0),
        }
        check(target, expected, {"x": x, "i": i, "j": j, "limit": limit})


def test_windows_from_tensor_data(target):
    x = random("int16", 10)
    code = "tg.fill_pad(tg.view(x, (4,), (at[0],), valid_shape=(at[1],)), 99)"
    for start, count in [(0, 4), (8, 4), (3, 1), (12, 2), (2, 0)]:
        expected = filled(x[start : start + count], (4,), 99)
        check(target, {code: expected}, {"x": x, "at": np.array([start, count])})
    check_error(target, code, ValueError, "view", {"x": x, "at": np.array([-1, 2])})


# Each case has the shape of its result, whose valid box must be what the case gives on the box.
SEE_ONLY_THE_BOX = {
    "t * t - 1": (6, 8),
    "tg.where(t > 0, t, 0.5)": (6, 8),
    "t.to(tg.int8)": (6, 8),
    "tg.ones_like(t)": (6, 8),
    "t - t[0]": (6, 8),
    "t - tg.amax(t, 1, True)": (6, 8),
    "tg.sum(t)": (),
    "tg.sum(t, 0)": (8,),
    "tg.prod(t.sign(), 1)": (6,),
    "tg.amin(t, 0, True)": (1, 8),
    "tg.argmax(t, 1)": (6,),
    "tg.argmin(t)": (),
    "tg.all(t == t, 1)": (6,),
    ("tg.mean(t, 1)", "t.sum(1) / tg.full((3,), 5)"): (6,),
    "t.T": (8, 6),
    "t[-1]": (8,),
    "t[:, -2]": (6,),
    "t[1:, ::2]": (5, 4),
    "t[-2:, :-1]": (2, 7),
    "t[:, -4:5]": (6, 4),
    ("t[:, 3:-4:-1]", "t[:, 2:4].flip(1)"): (6, 2),
    ("t[::-1]", "t.flip(0)"): (6, 8),
    "tg.flip(t, (0, 1))": (6, 8),
    "tg.triu(t, 1)": (6, 8),
    "t[:, None]": (6, 1, 8),
    "tg.cat([t, -t], 1)": (6, 16),
    "tg.cat([t] * 5)": (30, 8),
    "tg.stack([t, t + 1], 1)": (6, 2, 8),
    "tg.repeat_interleave(t, 2, 1)": (6, 16),
    "tg.split(t, 4, 1)[1]": (6, 4),
    ("tg.pad(t, (1, 2), 7)", "F.pad(t, (1, 2), value=7)"): (6, 11),
    ("tg.block_broadcast(t, 2)", "t[..., None].expand(3, 5, 2)"): (6, 8, 2),
    ("tg.expand(t[:1], (4, -1))", "t[:1].expand(4, -1)"): (4, 8),
    ("tg.bitcast(t, tg.int16)", "t.contiguous().view(tg.int16)"): (6, 16),
    ("tg.unpack_mask(tg.pack_mask(t > 0), 8)", "F.pad(t > 0, (0, 3))"): (6, 8),
    "t[:, :4].reshape(-1)": (24,),
    ("t[:, :4].reshape(12, 2)", "t[:, :4].reshape(6, 2)"): (12, 2),
    ("t.reshape(6, 1, 8)", "t[:, None]"): (6, 1, 8),
}


@pytest.mark.parametrize("run_time", [False, True])
def test_ops_see_only_the_box(target, run_time):
    arguments = tile_arguments()
    tile = TILE if run_time else TILE.replace("(rows, columns)", "(3, 5)")
    expected = {}
    for case, shape in SEE_ONLY_THE_BOX.items():
        code, twin = (case, case) if isinstance(case, str) else case
        box = twins([(code, BOX + twin)], arguments)[code].numpy()
        # Filling gives results of constant shapes, which share kernels.
        expected[f"{tile}r = {code}; tg.fill_pad(r, 1), r.valid_shape"] = (
            filled(box, shape, 1) if shape else box,
            box.shape,
        )
    check(target, expected, arguments)


def test_compositions_match_those_of_the_compact_tile(target):
    ops = ["tg.softmax({}, 1)", "tg.log_softmax({}, 0)", "tg.logsumexp({}, 1)", "tg.var({}, 1)"]
    expected = {
        f"{TILE}tg.all({op.format('t')}.compact() == {op.format('t.compact()')})": np.True_
        for op in ops
    }
    check(target, expected, tile_arguments())


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16", "uint64", "float16", "float32"])
def test_reductions_of_nothing_valid(target, dtype):
    low, high = (-np.inf, np.inf) if "float" in dtype else limits(dtype)
    total = dtype if dtype in ("uint64", "float16", "float32") else "int64"
    none = "t = tg.view(x, (2, 4), (0, n)); "
    expected = {
        none + "tg.amax(t, 1)": np.full(2, low, dtype),
        none + "tg.min_with_index(t, 1, index_offset=5)": (np.full(2, high, dtype), np.full(2, -1)),
        none + "tg.argmax(t, 1)": np.full(2, -1),
        none + "tg.sum(t, 1)": np.zeros(2, total),
        none + "tg.prod(t, 1)": np.ones(2, total),
        none + "tg.mean(t, 1, dtype=tg.float32)": np.full(2, np.nan, np.float32),
        none + "tg.any(t, 1), tg.all(t, 1)": (np.zeros(2, bool), np.ones(2, bool)),
    }
    check(target, expected, {"x": random(dtype, (2, 3)), "n": 3})


def test_the_smallest_extent_counts(target):
    arguments = {"x": random("int32", (4, 6), 1), "y": random("int32", (4, 6), 2)}
    a, b = "tg.view(x, (4, 6), (1, 0))", "tg.view(y, (4, 6), (0, 2))"
    cases = [
        (f"tg.compact({a} + {b})", "x[1:, :4] + y[:3, 2:]"),
        (f"tg.compact(tg.cat([{a}, {b}]))", "tg.cat([x[1:, :4], y[:, 2:]])"),
        # Broadcasting goes by shape, so one valid row is not stretched, and none gives none.
        ("tg.compact(tg.view(x, (4, 6), (3, 0)) + y)", "x[3:] + y[:1]"),
        ("tg.compact(tg.view(x, (1, 6), (4, 0)) + y)", "y[:0]"),
        ("tg.compact(x + tg.ones((4, 6), dtype=x.dtype, valid_shape=(2, 3)))", "x[:2, :3] + 1"),
        ("tg.compact(tg.full((4, 6), 2, valid_shape=(0, 3)))", "tg.full((0, 3), 2)"),
        ("tg.compact(tg.expand(x[0], (4, 6), valid_shape=(2, 5)))", "x[0, :5].expand(2, 5)"),
    ]
    check_twins(target, cases, arguments)


def test_padding_raises_nothing(target):
    x = np.array([6, 3, 2, 0, 0], np.int32)
    code = "tg.fill_pad(12 // tg.view(x, (8,), (0,), valid_shape=(n,)))"
    check(target, {code: filled(12 // x[:3], (8,), 0)}, {"x": x, "n": 3})
    check_error(target, code, ZeroDivisionError, "floor_divide", {"x": x, "n": 4})


def test_indices_are_bounded_by_the_valid_extent(target):
    for index in [3, -4]:
        check_error(target, f"{TILE}t[{index}]", IndexError, "index", tile_arguments())


@pytest.mark.parametrize("dtype", ["int8", "float32"])
def test_combine_uses_the_valid_parts(target, dtype):
    x = random(dtype, (3, 6))
    counts = [2, 5, 0]
    parts = "[tg.view(x[k], (6,), (0,), valid_shape=(counts[k],)) for k in range(3)]"
    joins = {"sum": np.add, "prod": np.multiply, "max": np.maximum, "min": np.minimum}
    expected = {}
    for op, join in joins.items():
        columns = [[x[k, j] for k in range(3) if j < counts[k]] for j in range(max(counts))]
        values = np.array([join.reduce(column, dtype=dtype) for column in columns])
        expected[f"tg.compact(tg.combine({parts}, '{op}'))"] = values
    check(target, expected, {"x": x, "counts": counts})


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16"])
def test_combine_gives_the_identity_where_no_part_is_valid(target, dtype):
    parts = "[tg.view(x, (2, 2), (1, 0)), tg.view(x, (2, 2), (0, 1))]"
    identities = dict(zip(["sum", "prod", "max", "min"], [0, 1, *limits(dtype)], strict=True))
    expected = {
        f"tg.combine({parts}, '{op}')[1, 1]": np.array(n, dtype) for op, n in identities.items()
    }
    check(target, expected, {"x": random(dtype, (2, 2))})


@pytest.mark.parametrize(
    ("shape", "valid", "new_shape", "new_valid"),
    [
        ((4, 6), (2, 6), (24,), (12,)),
        ((4, 6), (1, 4), (24,), (4,)),
        ((4, 6), (0, 4), (24,), (0,)),
        ((4, 6), (2, 6), (2, 3, 4), (1, 3, 4)),
        ((24,), (4,), (4, 6), (1, 4)),
        ((24,), (8,), (2, 3, 4), (1, 2, 4)),
        ((4, 6), (3, 3), (4, 2, 3), (3, 1, 3)),
        ((4, 1), (3, 0), (4,), (0,)),
        ((4, 1), (3, 1), (2, 2), None),
        ((4, 6), (2, 4), (24,), None),
        ((24,), (7,), (4, 6), None),
    ],
)
def test_reshape_keeps_a_box(target, shape, valid, new_shape, new_valid):
    arguments = {"x": random("int32", shape), "valid": valid}
    code = f"tg.view(x, {shape}, {(0,) * len(shape)}, valid_shape=valid).reshape({new_shape})"
    if new_valid is None:
        check_error(target, code, ValueError, "reshape", arguments)
    else:
        box = arguments["x"].reshape(new_shape)[tuple(map(slice, new_valid))]
        check(target, {f"tg.compact({code})": box}, arguments)


def test_reshape_of_a_tile_whose_size_comes_from_data(target):
    x = random("int32", (4, 6))
    code = "tg.compact(tg.view(x, (n, 6), (1, 0)).reshape(-1))"
    for n in [2, 5]:
        check(target, {code: x[1 : 1 + n].ravel()}, {"x": x, "n": np.array(n)})


def test_reshape_with_a_given_valid_shape(target):
    x = random("int32", (4, 6))
    tile = "tg.view(x, (4, 6), (0, 0), valid_shape=(3, n))"
    arguments = {"x": x, "n": np.array(4)}
    code = f"tg.compact(tg.reshape({tile}, (2, 2, 6), valid_shape=(1, 2, 4)))"
    check(target, {code: x.reshape(2, 2, 6)[:1, :, :4]}, arguments)
    check_error(target, f"tg.reshape({tile}, (24,)).sum()", ValueError, "reshape", arguments)


def test_stores_keep_to_the_box(target):
    def arguments():
        return tile_arguments() | {"out": np.full((2, 6, 8), 7, np.float32)}

    after = arguments()
    box = after["x"][1:4, 2:7]
    after["out"][0, :3, :5] = box
    after["out"][1, :3, :5] += box
    box[...] = 3
    code = f"{TILE}out[0] = t; out[1] += t; t[...] = 3; out.valid_shape, t.valid_shape"
    del after["rows"], after["columns"]
    check(target, {code: ((2, 6, 8), (3, 5))}, arguments, afterwards=after)
