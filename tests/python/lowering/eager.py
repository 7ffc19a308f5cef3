"""Compares results with those of eager PyTorch on the CPU."""

from functools import partial

import torch
from torch.utils._pytree import tree_leaves

# Of each element's magnitude plus the tensor's typical one, since sums cancel.
TOLERANCES = {torch.float64: 1e-11, torch.float32: 2e-5, torch.float16: 2e-3, torch.bfloat16: 2e-2}


def with_gradients(function):
    """`function`, giving a flat list of its results and then of its arguments' gradients."""

    def run(*tensors):
        results = tree_leaves(function(*tensors))
        outputs = [x for x in results if isinstance(x, torch.Tensor) and x.requires_grad]
        inputs = [x for x in tensors if x.requires_grad]
        if not outputs or not inputs:
            return results
        # Small integers, which every dtype holds, and which differ from their neighbours.
        seeds = [(torch.arange(x.numel()) % 7 - 2).view(x.shape).to(x) for x in outputs]
        gradients = torch.autograd.grad(outputs, inputs, seeds, allow_unused=True)
        return results + [x for x in gradients if x is not None]

    return run


def copies_of(tensors, device="cpu"):
    """With the same strides, offsets and overlaps."""
    storages = {}

    def copy(x):
        if x.is_meta:
            return x
        if x.layout != torch.strided or x.is_conj() or x.is_neg() or x.is_quantized:
            return x.to(device, copy=True)
        storage = x.untyped_storage()
        if storage._cdata not in storages:
            whole = torch.empty(0, dtype=torch.uint8).set_(storage)
            storages[storage._cdata] = whole.to(device, copy=True).untyped_storage()
        place = storages[storage._cdata], x.storage_offset(), x.shape, x.stride()
        return torch.empty(0, dtype=x.dtype, device=device).set_(*place)

    copies = {id(x): copy(x.detach()).requires_grad_(x.requires_grad) for x in tensors}
    return [copies[id(x)] for x in tensors]


def _is_close(actual, expected, slack=0.0):
    tolerance = TOLERANCES.get(actual.dtype, 0)
    actual, expected = actual.double(), expected.double()
    typical = expected.nan_to_num(0, 0, 0).abs().median().nan_to_num().clamp(min=0.5).item()
    return torch.isclose(actual, expected, tolerance, tolerance * typical + slack, equal_nan=True)


def _dense(x):
    x = x.detach().cpu().to_dense()
    return torch.view_as_real(x.resolve_conj()) if x.is_complex() else x


def _mismatches(actual, expected, precise):
    """Floats may instead be near what `precise` gives, or at most twice as far off as eager's."""
    if not actual.is_floating_point():
        return actual != expected
    matches = _is_close(actual, expected)
    if not matches.all() and (truth := precise()) is not None:
        error_of_eager = (expected - truth).nan_to_num(0, 0, 0).abs().max().item()
        matches |= _is_close(actual, truth, 2 * error_of_eager)
    return ~matches


def assert_matches(results, function, *tensors, values=True, precise=None):
    """`results` are eager's for `function(*tensors)`, at least in their shapes and dtypes.

    `precise` stands in for `function` in float64.
    """

    def in_float64(place):
        wide = [x.double() if x.is_floating_point() else x for x in tensors]
        try:
            return _dense(tree_leaves((precise or function)(*copies_of(wide)))[place])
        except RuntimeError:
            return None

    expectations = tree_leaves(function(*copies_of(tensors)))
    pairs = zip(tree_leaves(results), expectations, strict=True)
    for place, (actual, expected) in enumerate(pairs):
        if not isinstance(expected, torch.Tensor):
            assert actual == expected, f"result {place} is {actual}, not {expected}"
            continue
        ours, theirs = (f"{x.dtype} {list(x.shape)}" for x in (actual, expected))
        assert ours == theirs, f"result {place} is {ours}, not {theirs}"
        actual, expected = _dense(actual), _dense(expected)
        if values and (wrong := _mismatches(actual, expected, partial(in_float64, place))).any():
            ours, theirs = (x[wrong][0].item() for x in (actual, expected))
            raise AssertionError(f"result {place} has {ours:.7g} where eager has {theirs:.7g}")
