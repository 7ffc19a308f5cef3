"""`torch.export.export`, kept from reading and writing the model's real tensors."""

from typing import Any

import torch
from torch._guards import active_fake_mode
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode, is_fake
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq
from torch.nn.modules.module import register_module_buffer_registration_hook
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

import tegula as tg
from tegula.torch.backend.sizes import tensors_in
from tegula.torch.backend.views import value_of


class _NoRealArithmetic(TorchDispatchMode):
    """PyTorch makes fakes only of the tensors that modules hold. With any other, as in a cache
    object, it carries out `count += 1` for real, and takes `int(count + 1)` for a constant."""

    supports_higher_order_operators = True

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True

    def __torch_dispatch__(self, op: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        call, mode = (args, kwargs or {}), active_fake_mode()
        if mode and op not in FakeTensorMode.lift_fns and not any(map(is_fake, tensors_in(call))):
            call = pytree.tree_map_only(
                torch.Tensor, lambda x: mode.from_tensor(x, static_shapes=True), call
            )
        return op(*call[0], **call[1])


def _require_same_shape(module: torch.nn.Module, name: str, new: Any) -> None:
    """PyTorch takes the assignment of a buffer for a copy into it, which may broadcast."""
    old = module._buffers.get(name)
    if old is None or new is None:
        return
    if old.dtype != new.dtype or not statically_known_true(sym_eq(old.shape, new.shape)):
        raise tg.CompileError(
            f"[export] state keeps its shape and dtype, but the buffer {name} is {old.dtype}"
            f"{list(old.shape)} and is given {new.dtype}{list(new.shape)}"
        )


def exported(
    model: torch.nn.Module, call: Any, dynamic_shapes: Any
) -> torch.export.ExportedProgram:
    """`call` is the positional arguments and the keyword arguments."""
    on_fakes: Any = _NoRealArithmetic
    with register_module_buffer_registration_hook(_require_same_shape), on_fakes():
        program = torch.export.export(model, *call, dynamic_shapes=dynamic_shapes)
    # Later passes would compute with the real tensor that such a fake points to.
    for node in program.graph.find_nodes(op="placeholder"):
        if isinstance(value_of(node), FakeTensor):
            value_of(node).constant = None
    return program
