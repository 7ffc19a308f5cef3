"""Where PyTorch's Python code picks a precision by a closed list of devices, takes the CPU's."""

import torch


def register() -> None:
    # On a device that it does not know, the chunked `linear_cross_entropy` keeps its logits in
    # half precision. PyTorch 2.11 has no such function.
    options = getattr(torch.nn, "LinearCrossEntropyOptions", None)
    if options is None or (choose := getattr(options, "_resolve_auto_acc_dtype", None)) is None:
        return

    def as_on_cpu(dtype: torch.dtype, device: torch.device | None) -> object:
        return choose(dtype, torch.device("cpu") if device and device.type == "tegula" else device)

    options._resolve_auto_acc_dtype = staticmethod(as_on_cpu)
