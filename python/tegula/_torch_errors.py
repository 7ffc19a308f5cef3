"""The errors that a caller with PyTorch's tensors gets in place of Tegula's plain ones."""

import torch

from tegula import errors


class OutOfMemoryError(errors.OutOfMemoryError, torch.OutOfMemoryError):
    """An allocation failed. It is a `RuntimeError` too, which is what PyTorch raises on the CPU."""
