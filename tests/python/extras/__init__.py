"""The operators that Python has only in `torch.ops.tegula`."""
