"""Importing this adds the device "tegula" to PyTorch, and the module `torch.tegula`."""

import atexit
import ctypes

import torch

from tegula import _core
from tegula.torch.device import (
    _accelerator,
    _autocast,
    _collectives,
    _dispatch,
    _options,
    _precision,
    _profiler,
    _shim,
    module,
)


def _register() -> None:
    """All that can be refused comes first, so that a refusal leaves PyTorch as it was."""
    if _shim.ask("tegula_key_is_taken"):
        raise ImportError("PyTorch has room for one out-of-tree device, and another has taken it")
    if _shim.ask("tegula_backward_has_run"):
        raise ImportError(
            "tegula.torch.device must be imported before the first backward pass, when autograd "
            "counts the devices. Import it at the top of the program, or restart the notebook."
        )
    _accelerator.refuse_beside_cuda()
    _options.read_environment()
    rules = _autocast.read_rules()

    _shim.call("tegula_start", ctypes.c_void_p(_core.gpu_api()))
    atexit.register(_shim.call, "tegula_finish")
    torch.utils.rename_privateuse1_backend("tegula")
    torch._register_device_module("tegula", module)
    torch.utils.generate_methods_for_privateuse1_backend(for_storage=True)
    module.manual_seed_all(torch.initial_seed())
    _autocast.register(rules)
    _precision.register()
    _profiler.register()
    _dispatch.register()
    _accelerator.hide_until_used()
    _core.take_device_tensors(
        ctypes.addressof(ctypes.c_char.in_dll(_shim.library, "tegula_tensor_api"))
    )
    if torch.distributed.is_available():
        is_on_gpus = _accelerator.has_cuda() and module.get_option("memory") != "host"
        _collectives.register("nccl" if is_on_gpus else "gloo")


_register()
