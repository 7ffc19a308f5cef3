"""Plain NumPy loops for the ops that PyTorch lacks or leaves open, written from their definitions.

The names and parameters are Tegula's, so the module can stand in for `tg` in a case.
"""

import ml_dtypes
import numpy as np

# Reads and writes at indices. A place is the tuple that indexes the tensor; None if masked off.


def _places(shape, mask, place_of):
    wanted = np.broadcast_to(True if mask is None else mask, shape)
    return [(at, place_of(at) if wanted[at] else None) for at in np.ndindex(*shape)]


def _along(x, dim, index, mask):
    dim %= x.ndim
    return _places(index.shape, mask, lambda at: (*at[:dim], index[at], *at[dim + 1 :]))


def _leading(indices, mask):
    indices = np.broadcast_arrays(*indices)
    return indices[0].shape, _places(
        indices[0].shape, mask, lambda at: tuple(i[at] for i in indices)
    )


def _read(x, shape, places, fill):
    out = np.full(shape, fill, x.dtype)
    for at, place in places:
        if place is not None:
            out[at] = x[place]
    return out


def _write(x, places, values, join):
    for at, place in places:
        if place is not None:
            x[place] = join(x[place], values[at]) if join else values[at]
    return x


def gather(x, dim, index, mask=None, fill=0):
    return _read(x, index.shape, _along(x, dim, index, mask), fill)


def index(x, indices, mask=None, fill=0):
    shape, places = _leading(indices, mask)
    return _read(x, shape + x.shape[len(indices) :], places, fill)


def index_select(x, dim, at, mask=None, fill=0):
    slices, own = index(np.moveaxis(x, dim, 0), [at], mask, fill), np.arange(np.ndim(at))
    return np.moveaxis(slices, own, own + dim % x.ndim)


def paged_gather(pool, at, table, size, dim=0, width=None, transpose=False, paged=False, mask=None):
    positions = np.zeros_like(at)
    for here, place in _places(at.shape, mask, tuple):
        if place is not None:
            positions[here] = table[(*here[:-1], at[here] // size)] * size + at[here] % size
    if paged:
        tokens = np.concatenate(list(np.moveaxis(pool, dim, 1)))
        out = np.moveaxis(
            index(tokens, [positions], mask), at.ndim - 1, dim % pool.ndim - pool.ndim
        )
    else:
        out = index_select(pool, dim, positions, mask)
    return out[..., :width].swapaxes(-2, -1) if transpose else out[..., :width]


def scatter(x, dim, index, src, reduce=None, mask=None, unique=False):
    join = {None: None, "add": np.add, "multiply": np.multiply}[reduce]
    values = src if np.ndim(src) else np.full(index.shape, src, x.dtype)
    return _write(x.copy(), _along(x, dim, index, mask), values, join)


def index_put(x, indices, values, accumulate=False, mask=None, unique=False):
    shape, places = _leading(indices, mask)
    values = np.broadcast_to(np.asarray(values, x.dtype), shape + x.shape[len(indices) :])
    return _write(x.copy(), places, values, np.add if accumulate else None)


def index_add(x, dim, at, source, alpha=1, mask=None, unique=False):
    x, source = np.moveaxis(x, dim, 0), np.moveaxis(source * x.dtype.type(alpha), dim, 0)
    return np.moveaxis(index_put(x, [at], source, True, mask), 0, dim)


def scatter_update_(cache, at, src, dim=-2, paged=False, chunk=1, mask=None):
    slots, tokens = np.moveaxis(cache, dim, 1), np.moveaxis(src, dim, 1)
    for b, s in np.ndindex(tokens.shape[:2]):
        if at[b, s // chunk] != -1 and (mask is None or mask[b, s // chunk]):
            p = at[b, s // chunk] + s % chunk
            slots[divmod(p, slots.shape[1]) if paged else (b, p)] = tokens[b, s]
    return cache


def clone(x):
    return x.copy()


# Sorting. NaN is greatest, the zeros are equal, and a tie goes to the lower index.


def _merged(values, indices, group, keep, dim, descending):
    """The first `keep` of each `group` neighbours, once those are sorted."""
    values, indices = (np.moveaxis(x, dim, -1) for x in (values, indices))
    length, sign = values.shape[-1], -1 if descending else 1
    groups = [range(length)[start : start + group] for start in range(0, length, max(group, 1))]
    order = np.zeros((*values.shape[:-1], sum(len(g[:keep]) for g in groups)), int)
    for row in np.ndindex(values.shape[:-1]):
        keys = [
            (sign * (v != v), sign * (v if v == v else 0), i)
            for v, i in zip(values[row].tolist(), indices[row].tolist(), strict=True)
        ]
        order[row] = [j for g in groups for j in sorted(g, key=keys.__getitem__)[:keep]]
    return [np.moveaxis(np.take_along_axis(x, order, -1), -1, dim) for x in (values, indices)]


def _positions(x, dim):
    return np.indices(x.shape)[dim]


def topk(x, k, dim=-1, largest=True, index_offset=0, algorithm=None):
    return _merged(x, _positions(x, dim) + index_offset, x.shape[dim], k, dim, largest)


def sort(x, dim=-1, descending=False):
    return topk(x, None, dim, descending)


def argsort(x, dim=-1, descending=False):
    return sort(x, dim, descending)[1]


def sort_runs(x, run=32, dim=-1, descending=True, index_offset=0):
    return _merged(x, _positions(x, dim) + index_offset, run, None, dim, descending)


def merge_runs(v, i, run, ways=2, k=None, dim=-1, descending=True):
    return _merged(v, i, run * ways, k, dim, descending)


def topk_merge(parts, k, dim=-1, largest=True):
    values, indices = (np.concatenate(each, dim) for each in zip(*parts, strict=True))
    return _merged(values, indices, values.shape[dim], k, dim, largest)


def merge_extremes(v1, i1, v2, i2, largest):
    values, indices = topk_merge([(v1[None], i1[None]), (v2[None], i2[None])], 1, 0, largest)
    return values[0], indices[0]


def saturated(whole_numbers):
    return np.clip(whole_numbers, -128, 127).astype(np.int8)


def quantize_mx(x):
    """The values of the e4m3fn elements and of the scales, for rows of one ordinary block."""
    scales = 2.0 ** (np.floor(np.log2(np.abs(x).max(-1, keepdims=True))) - 8)
    return np.clip(x / scales, -448, 448).astype(ml_dtypes.float8_e4m3fn).astype(x.dtype), scales
