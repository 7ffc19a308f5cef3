"""The table covers the core ATen set."""

import torch

from tegula.torch.lowering import LOWERINGS, decompositions

EXEMPT = {
    "_fft_c2r.default": "complex",
    "_fft_r2c.default": "complex",
    "as_strided.default": "it addresses storage, which a traced tensor does not have",
    "resize_.default": "it changes storage",
    "atan2.out": "callers derive out= forms from the functional op",
    "nonzero.default": "its size depends on the data, so it is among the readers",
    "_local_scalar_dense.default": "a read by the host",
    "sym_is_contiguous.default": "a question about strides",
    "sym_numel.default": "a question about sizes",
    "sym_size.int": "a question about sizes",
    "sym_storage_offset.default": "a question about storage",
    "sym_stride.int": "a question about strides",
}


def core_ops():
    for name in torch._C._dispatch_get_all_op_names():
        namespace, _, rest = name.partition("::")
        packet, _, overload = rest.partition(".")
        if namespace == "aten":
            op = getattr(getattr(torch.ops.aten, packet), overload or "default")
            if torch.Tag.core in op.tags:
                yield op


def test_each_core_op_is_lowered_or_decomposed_or_exempt():
    covered = LOWERINGS.keys() | decompositions().keys()
    ops = {op.__name__: op for op in core_ops()}
    assert len(ops) > 180
    missing = {
        name
        for name, op in ops.items()
        if op not in covered and not op.has_kernel_for_dispatch_key("CompositeImplicitAutograd")
    }
    assert missing <= EXEMPT.keys()
    assert not any(ops[name] in LOWERINGS for name in EXEMPT.keys() & ops.keys())
