"""`torch.distributed` on the device's tensors.

Each collective is lent their memory as tensors of the CPU or of CUDA, so the group's own backend
for those does the work.
"""

import contextlib
import ctypes
import functools
import warnings
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import distributed
from torch.utils._pytree import tree_leaves, tree_map_only

from tegula.torch.device import _shim
from tegula.torch.device._dispatch.schemas import overload_named
from tegula.torch.lowering.table import Op

_LIBRARY = torch.library.Library("c10d", "IMPL")


def _current_stream(device: torch.device, place: torch.device) -> AbstractContextManager[Any]:
    """A context in which work on `place` follows that of the device's current stream."""
    handle = ctypes.c_void_p()
    _shim.call("tegula_join_stream", device.index, ctypes.byref(handle))
    if place.type == "cpu":
        return contextlib.nullcontext()
    if handle.value is None:
        return torch.cuda.stream(torch.cuda.default_stream(place))
    return torch.cuda.stream(torch.cuda.ExternalStream(handle.value, place))


def _share_backend(group: Any, device: torch.device, place: torch.device) -> None:
    """A group that was made for the device alone has no backend for the memory that it lends."""
    if not any(each.type == place.type for each in group._device_types):
        kind = distributed.Backend.backend_type_map[group._get_backend(device).name()]
        group._register_backend(place, kind, group._get_backend(device))


class _Loans:
    def __init__(self) -> None:
        self._owners: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}

    def lend(self, tensor: torch.Tensor) -> torch.Tensor:
        if tensor.device.type != "tegula":
            return tensor
        lent: torch.Tensor = torch.ops._tegula_device.lend_memory(tensor.detach())
        self._owners[lent.untyped_storage()._cdata] = tensor, lent
        self.device, self.place = tensor.device, lent.device
        return lent

    def returned(self, values: Any) -> Any:
        """With the device's tensors in place of those that were lent."""

        def owner(lent: torch.Tensor) -> torch.Tensor:
            return self._owners.get(lent.untyped_storage()._cdata, (lent,))[0]

        return tree_map_only(torch.Tensor, owner, values)


def _future_of(work: Any, tensors: list[Any], loans: _Loans) -> Any:
    """One that holds the device's tensors, as DDP expects. Not all work has one."""
    if loans.place.type == "cuda":
        # Only the stream waits. A later wait would be by CUDA's current stream, and not by ours.
        if work is not None:
            work.wait()
        done: Any = torch.futures.Future()
        done.set_result(tree_leaves(tensors))
        return done
    with contextlib.suppress(RuntimeError):
        return work and work.get_future().then(lambda done: loans.returned(done.value()))


def _collective(op: Op, *args: Any, **kwargs: Any) -> Any:
    loans = _Loans()
    lent = tree_map_only(torch.Tensor, loans.lend, args)
    group = next(each for each in args if isinstance(each, torch.ScriptObject))
    _share_backend(distributed.ProcessGroup.unbox(group), loans.device, loans.place)
    with _current_stream(loans.device, loans.place):
        results = loans.returned(op(*lent, **kwargs))
        *tensors, work = results if isinstance(results, tuple) else (results,)
        if future := _future_of(distributed.Work.unbox(work), tensors, loans):
            work = torch._C._distributed_c10d._create_work_from_future(future).boxed()
    return (*tensors, work) if tensors else work


def _keep_default_for_cpu() -> None:
    """PyTorch 2.11 makes the default group for the accelerator alone, available or not."""
    initialize: Any = distributed.BackendConfig.__init__

    @functools.wraps(initialize)
    def initialize_for_cpu(self: Any, backend: str) -> None:
        is_unused = (
            backend == distributed.Backend.UNDEFINED and not torch.accelerator.is_available()
        )
        initialize(self, "cpu:gloo" if is_unused else backend)

    distributed.BackendConfig.__init__ = initialize_for_cpu  # type: ignore[method-assign]


def register(backend: str) -> None:
    """`backend` serves the device in a group that names none."""
    distributed.Backend.default_device_backend_map["tegula"] = backend
    _keep_default_for_cpu()
    names = torch._C._dispatch_get_registrations_for_dispatch_key("PrivateUse1")
    with warnings.catch_warnings():
        # PyTorch's own kernels for the device would look for a backend that takes its tensors.
        warnings.simplefilter("ignore")
        for op in (overload_named(name) for name in names if name.startswith("c10d::")):
            _LIBRARY.impl(op, functools.partial(_collective, op), "PrivateUse1")
