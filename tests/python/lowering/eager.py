"""Compares results with those of eager PyTorch on the CPU."""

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


def copies_of(tensors, convert=torch.clone):
    return [convert(x.detach()).requires_grad_(x.requires_grad) for x in tensors]


def _widened(x):
    return x.to(torch.float64 if x.is_floating_point() else x.dtype, copy=True)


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


def assert_matches(results, function, *tensors):
    """`results` are what `function(*tensors)` gives in eager mode."""

    def in_float64(place):
        try:
            return _dense(tree_leaves(function(*copies_of(tensors, _widened)))[place])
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
        wrong = _mismatches(actual, expected, lambda place=place: in_float64(place))
        ours, theirs = (x[wrong][:3].tolist() for x in (actual, expected))
        assert not wrong.any(), f"result {place} has {ours}, not {theirs}"
