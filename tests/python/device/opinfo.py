"""Runs OpInfo's samples on the device, and compares them with the CPU."""

import re
from pathlib import Path

import torch
from torch.utils._pytree import tree_leaves, tree_map

from lowering.eager import assert_matches, copies_of, with_gradients
from lowering.samples import Call

_LINES = Path(__file__).with_name("required_ops.tsv").read_text().splitlines()[1:]
REQUIRED = dict(line.split("\t") for line in _LINES)
"""The operators that must not fall back, each with the entry that covers it, or "-"."""


def unexcused(name, fallbacks):
    """Those of an entry's fallbacks that are faults."""
    if name not in REQUIRED.values():
        return []
    return [op for op in fallbacks if "embedding_sparse_backward" not in op]


def _into_destinations(op):
    def call(*args, **kwargs):
        results = op(*args, **kwargs)
        out = results if isinstance(results, torch.Tensor) else tuple(results)
        out = tree_map(lambda x: torch.full(x.shape, 7).to(x.dtype).to(x.device), out)
        op(*args, **kwargs, out=out)
        return out

    return call


def forms_of(entry, sample):
    """The ways to call the entry other than the plain one."""
    if entry.supports_out and "out" not in sample.kwargs:
        yield "out=", _into_destinations(entry.op)
    if entry.inplace_variant is not None:
        yield "in place", entry.inplace_variant


def _error_of(function, tensors):
    try:
        function(*tensors)
        torch.tegula.synchronize()
    except Exception as error:
        return error
    return None


def _with_operands(function):
    """The operands count as results, since some are written, and the others must not be."""
    return lambda *tensors: [*tree_leaves(function(*tensors)), *(x.detach() for x in tensors)]


def assert_as_on_cpu(function, tensors, on_device=None, precise=None, values=True):
    """In results and gradients. The others stand in for `function` there, and in float64."""
    ours, theirs, precise = (
        _with_operands(with_gradients(each or function)) for each in (on_device, None, precise)
    )
    results = ours(*copies_of(tensors, "tegula"))
    assert_matches(results, theirs, *tensors, values=values, precise=precise)


def check_sample(entry, sample, op=None):
    """`op` is one of `forms_of`. If the CPU refuses the call, so must the device."""
    on_cpu, on_device = (Call(entry, sample, op, device) for device in ("cpu", "tegula"))
    tensors = on_cpu.tensors if op is None else [x.detach() for x in on_cpu.tensors]
    copies = copies_of(tensors)
    expected = _error_of(with_gradients(on_cpu), copies)
    if sample.broadcasts_input and copies[0].shape != tensors[0].shape:
        expected = RuntimeError("unlike the CPU, the device never resizes in place")
    if expected:
        error = _error_of(with_gradients(on_device), copies_of(tensors, "tegula"))
        assert isinstance(error, type(expected)), f"it gives {error!r}, not {expected!r}"
    else:
        on_cpu.tensors = tensors
        assert_as_on_cpu(on_cpu, tensors, on_device, on_cpu.in_float64(), on_cpu.is_determined())


def error_inputs_of(entry):
    torch.manual_seed(0)
    return list(entry.error_inputs("cpu")) if entry.error_inputs_func else []


def check_error(entry, bad):
    call = Call(entry, bad.sample_input, device="tegula")
    if _error_of(Call(entry, bad.sample_input), copies_of(call.tensors)) is None:
        # PyTorch's own tests expect a few of these to be accepted.
        return check_sample(entry, bad.sample_input)
    error = _error_of(call, copies_of(call.tensors, "tegula"))
    fits = isinstance(error, bad.error_type) and re.search(bad.error_regex, str(error))
    assert fits, f"it gives {error!r}, not {bad.error_type.__name__}({bad.error_regex!r})"
