"""`torch.export.export`, kept from changing the model and from taking its state for constants."""

from collections.abc import Iterable
from typing import Any

import torch
from torch._guards import active_fake_mode
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode, is_fake
from torch.export import ExportedProgram
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq
from torch.nn.modules.module import register_module_buffer_registration_hook
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

import tegula as tg
from tegula.torch._export.python_state import Changes
from tegula.torch._export.same_ops import do_the_same
from tegula.torch.backend.layouts import storage_of
from tegula.torch.backend.sizes import tensors_in
from tegula.torch.backend.views import value_of

_HOST_READS = (torch.Tensor.tolist, torch.Tensor.numpy, torch.Tensor.__array__)


class _RealOperands(TorchDispatchMode):
    """PyTorch makes fakes only of the tensors that modules hold. With any other, as in a cache
    object, it carries out `count += 1` for real, and takes `int(count)` for a constant."""

    supports_higher_order_operators = True

    def __init__(self, read: list[torch.Tensor]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._read = read

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True

    def __torch_dispatch__(self, op: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        call, mode = (args, kwargs or {}), active_fake_mode()
        if op in FakeTensorMode.lift_fns or any(map(is_fake, tensors_in(call))):
            return op(*call[0], **call[1])
        if mode:
            call = pytree.tree_map_only(
                torch.Tensor, lambda x: mode.from_tensor(x, static_shapes=True), call
            )
        elif torch.Tag.data_dependent_output in getattr(op, "tags", ()):
            self._read += tensors_in(call)
        return op(*call[0], **call[1])


class _HostReads(TorchFunctionMode):
    """These are no ops."""

    def __init__(self, read: list[torch.Tensor]) -> None:
        super().__init__()
        self._read = read

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function in _HOST_READS and not is_fake(args[0]):
            self._read.append(args[0])
        return function(*args, **(kwargs or {}))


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


class Tracer:
    def __init__(self, model: torch.nn.Module) -> None:
        self.model = model
        self._read: list[torch.Tensor] = []
        """The real tensors whose values some trace holds as numbers."""

    def trace(self, call: Any, dynamic_shapes: Any) -> ExportedProgram:
        """`call` is the positional arguments and the keyword arguments."""
        changes = Changes()
        program = self._trace_once(call, dynamic_shapes, changes, Changes())
        # Even if none was seen: what was not undone shows in a second trace by itself.
        names = ", ".join(changes.names()[:4]) or "Python state"
        refusal = tg.CompileError(
            f"[export] the model's next call would differ, since it assigns {names}. Keep state in "
            "registered buffers. If this only fills a cache, "
            "call the model once before exporting it"
        )
        try:
            later = self._trace_once(call, dynamic_shapes, Changes(), changes.outside_their_trace())
        except Exception as error:
            raise refusal from error
        if not do_the_same((program, {}), (later, {})):
            raise refusal
        return program

    def _trace_once(
        self, call: Any, dynamic_shapes: Any, changes: Changes, earlier: Changes
    ) -> ExportedProgram:
        with (
            register_module_buffer_registration_hook(_require_same_shape),
            changes.noting(self.model, earlier),
            _HostReads(self._read),
            _RealOperands(self._read),
        ):
            program = torch.export.export(self.model, *call, dynamic_shapes=dynamic_shapes)
        # Later passes would compute with the real tensor that such a fake points to.
        for node in program.graph.find_nodes(op="placeholder"):
            if isinstance(value_of(node), FakeTensor):
                value_of(node).constant = None
        return program

    def require_unread(self, state: Iterable[tuple[str, torch.Tensor]]) -> None:
        read = set(map(storage_of, self._read))
        for name, tensor in state:
            if storage_of(tensor) in read:
                raise tg.CompileError(
                    f"[export] the model writes {name}, a {tensor.dtype}{list(tensor.shape)}, and "
                    "reads it as a Python number, which would stay as it is now. Register it as a "
                    "buffer, and read it through its module"
                )
