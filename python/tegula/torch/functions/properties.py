"""What a traced tensor says when PyTorch's attributes are read."""

from collections.abc import Callable
from typing import Any

import torch

import tegula as tg
from tegula._torch_calls import traced_device
from tegula.torch.functions.calls import NO_GRAPH, call, refusal

_ANSWERS: dict[str, Callable[[tg.Tensor], Any]] = {
    "data": tg.stop_gradient,
    "device": lambda x: traced_device(),
    "is_cpu": lambda x: traced_device().type == "cpu",
    "is_cuda": lambda x: traced_device().type == "cuda",
    "itemsize": lambda x: x.dtype.itemsize,
    "layout": lambda x: torch.strided,
    "nbytes": lambda x: x.numel() * x.dtype.itemsize,
    "real": lambda x: x,
}
_NEVER = """is_meta is_mkldnn is_mps is_nested is_quantized is_sparse is_sparse_csr is_xla
    is_xpu""".split()
_OF_THE_GRAPH = ("grad", "grad_fn", "is_leaf", "requires_grad", "retains_grad")


def read_property(tensor: tg.Tensor, name: str) -> Any:
    if name in _ANSWERS:
        return _ANSWERS[name](tensor)
    if name in _NEVER:
        return False
    if name in ("H", "mH"):
        return call(getattr(torch.Tensor, name).__get__, (tensor,), {})
    raise refusal(name, NO_GRAPH if name in _OF_THE_GRAPH else "a traced tensor does not have this")
