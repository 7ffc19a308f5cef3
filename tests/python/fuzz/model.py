"""The tile ops in plain NumPy, written from their definitions, to stand in for `tg`.

Loops are Python's own, so `run` executes a tile program with no tracing at all.
"""

import itertools
import operator
import re
import sys

import numpy as np

from ops import definitions

from .arrays import DTYPES, numpy_dtype

globals().update({name: numpy_dtype(name) for name in DTYPES[1:]})


class Inexact(Exception):
    """A float sum whose result would depend on its order."""


class Tile:
    """A shape, and the elements of the valid box within it."""

    def __init__(self, data, shape=None):
        self.data = np.asarray(data)
        self.shape = self.data.shape if shape is None else tuple(map(int, shape))
        self.dtype = self.data.dtype

    @property
    def T(self):
        return Tile(self.data.T, self.shape[::-1])

    def __index__(self):
        return int(self.data)

    def __bool__(self):
        return bool(self.data)

    def __getitem__(self, key):
        key = key if isinstance(key, tuple) else (key,)
        key = tuple(int(entry) if isinstance(entry, Tile) else entry for entry in key)
        key = key if ... in key else (*key, ...)
        return Tile(self.data[key], np.broadcast_to(0, self.shape)[key].shape)

    def __setitem__(self, key, source):
        place = self[key]
        _, _, (covered, values) = _line_up(place, source)
        covered[...] = np.array(values)


def _is_float(dtype):
    return "float" in dtype.name


def _wide(values):
    values = np.asarray(values)
    return values.astype(np.float64 if _is_float(values.dtype) else np.int64)


def _line_up(*operands):
    """The shape and valid extents of an elementwise result, and each operand cut to them."""
    tiles = [x if isinstance(x, Tile) else Tile(x) for x in operands]
    shape = np.broadcast_shapes(*(tile.shape for tile in tiles))
    valid = list(shape)
    for tile in tiles:
        for dim in range(-len(tile.shape), 0):
            if tile.shape[dim] == shape[dim] or tile.data.shape[dim] == 0:
                valid[dim] = min(valid[dim], tile.data.shape[dim])
    cuts = [map(slice, valid[len(shape) - len(tile.shape) :]) for tile in tiles]
    return shape, valid, [tile.data[(*cut, ...)] for tile, cut in zip(tiles, cuts, strict=True)]


def _result_dtype(operands):
    tiles = [x for x in operands if isinstance(x, Tile)]
    return max(tiles, key=lambda tile: (tile.dtype != bool, len(tile.shape) > 0)).dtype


def _elementwise(function, dtype=None):
    def apply(*operands):
        if not any(isinstance(x, Tile) for x in operands):
            return function(*operands).item()
        shape, _, parts = _line_up(*operands)
        return Tile(function(*map(_wide, parts)).astype(dtype or _result_dtype(operands)), shape)

    return apply


def _define_operators():
    for name in "lt le gt ge eq ne".split():
        setattr(Tile, f"__{name}__", _elementwise(getattr(operator, name), bool))
    for name in "add sub mul floordiv mod".split():
        apply = _elementwise(getattr(operator, name))
        setattr(Tile, f"__{name}__", apply)
        setattr(Tile, f"__r{name}__", lambda x, y, apply=apply: apply(y, x))
        setattr(Tile, f"__i{name}__", lambda x, y, apply=apply: copy_(x, apply(x, y)))


_define_operators()
maximum, minimum, where = map(_elementwise, [np.maximum, np.minimum, np.where])
abs, neg, clone = map(_elementwise, [np.abs, np.negative, np.copy])


def _require_exact(magnitudes, dtype):
    digits = {"float16": 11, "bfloat16": 8}.get(dtype.name, 24)
    if _is_float(dtype) and np.any((magnitudes > 2**digits) & np.isfinite(magnitudes)):
        raise Inexact


def _reduced(x, dim, keepdim, values):
    kept = np.broadcast_to(0, x.shape).sum(dim, keepdims=keepdim)
    return Tile(values, kept.shape)


def sum(x, dim=None, keepdim=False):
    dtype = x.dtype if _is_float(x.dtype) else np.dtype(np.int64)
    _require_exact(np.abs(_wide(x.data)).sum(dim), np.promote_types(dtype, np.float32))
    return _reduced(x, dim, keepdim, _wide(x.data).sum(dim, keepdims=keepdim).astype(dtype))


def amax(x, dim=None, keepdim=False):
    least = -np.inf if _is_float(x.dtype) else np.iinfo(x.dtype).min
    largest = _wide(x.data).max(dim, keepdims=keepdim, initial=least)
    return _reduced(x, dim, keepdim, largest.astype(x.dtype))


def matmul(a, b, *, trans_a=False, trans_b=False, acc=None, out_dtype=None):
    a, b = a.T if trans_a else a, b.T if trans_b else b
    depth = min(a.data.shape[1], b.data.shape[0])
    left, right = _wide(a.data[:, :depth]), _wide(b.data[:depth])
    shape = (a.shape[0], b.shape[1])
    sums, sizes = Tile(left @ right, shape), Tile(np.abs(left) @ np.abs(right), shape)
    if acc is not None:
        sums, sizes = sums + acc, sizes + abs(acc)
    dtype = a.dtype if _is_float(a.dtype) else np.dtype(np.int32)
    _require_exact(sizes.data, np.dtype(np.float32) if _is_float(dtype) else dtype)
    return cast(sums, out_dtype or dtype)


def cumsum(x, dim):
    dtype = x.dtype if _is_float(x.dtype) else np.dtype(np.int64)
    _require_exact(np.abs(_wide(x.data)).sum(dim), np.promote_types(dtype, np.float32))
    return Tile(_wide(x.data).cumsum(dim).astype(dtype), x.shape)


def associative_scan(combine, x, dim, reverse):
    data = x.data.copy()
    steps = np.moveaxis(data, dim, 0)[:: -1 if reverse else 1]
    for t in range(1, len(steps)):
        steps[t] = combine(Tile(steps[t - 1]), Tile(steps[t])).data
    return Tile(data, x.shape)


def topk(x, k, dim, largest):
    shape = (*x.shape[:dim], k, *x.shape[dim + 1 :])
    return [Tile(part, shape) for part in definitions.topk(x.data, k, dim, largest)]


def argsort(x, dim):
    return Tile(definitions.argsort(x.data, dim), x.shape)


def gather(x, dim, index):
    """All the operands of this and of `scatter` have one valid shape."""
    return Tile(definitions.gather(x.data, dim, index.data), index.shape)


def scatter(x, dim, index, src):
    return Tile(definitions.scatter(x.data, dim, index.data, src.data), x.shape)


def cast(x, dtype):
    return Tile(x.data.astype(dtype), x.shape)


def full(shape, value, *, dtype, valid_shape=None):
    return Tile(np.full(tuple(map(int, valid_shape or shape)), int(value), dtype), shape)


def zeros(shape, *, dtype):
    return full(shape, 0, dtype=dtype)


def arange(count):
    return Tile(np.arange(int(count)))


def view(x, shape, offsets, *, valid_shape=None):
    assert min(map(int, offsets)) >= 0
    sizes = zip(map(int, offsets), map(int, shape), map(int, valid_shape or shape), strict=True)
    return Tile(x.data[tuple(slice(at, at + min(a, b)) for at, a, b in sizes)], shape)


def fill_pad(x, value=0):
    filled = full(x.shape, value, dtype=x.dtype)
    filled[...] = x
    return filled


def compact(x):
    return Tile(x.data.copy())


def copy_(dst, src):
    dst[...] = src
    return dst


def assemble_(dst, src, offsets):
    copy_(view(dst, src.shape, offsets), src)


def atomic_(dst, src, offsets, op="add"):
    place = view(dst, src.shape, offsets)
    if op == "add":
        # The margin lets the other updates come in any order.
        _require_exact(64 * _wide((abs(place) + abs(src)).data), dst.dtype)
    place[...] = {"add": operator.add, "max": maximum, "min": minimum}[op](place, src)


def loop(*bounds):
    return range(*bounds)


def parallel(sizes, step=1):
    if not isinstance(sizes, tuple):
        return range(0, sizes, step)
    steps = step if isinstance(step, tuple) else [step] * len(sizes)
    return itertools.product(*(range(0, n, by) for n, by in zip(sizes, steps, strict=True)))


def depend(*tensors):
    pass


def run(source, arguments):
    """The valid boxes of the results of the function in `source`. It may write to `arguments`."""
    names = {"tg": sys.modules[__name__]}
    exec(re.sub(r"with tg\.when(\(.*\)):", r"if \1:", source), names)
    function = names[re.search(r"def (\w+)", source)[1]]
    given = {name: Tile(x) if isinstance(x, np.ndarray) else x for name, x in arguments.items()}
    with np.errstate(all="ignore"):
        return [result.data for result in function(**given) or []]
