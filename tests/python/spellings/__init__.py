"""PyTorch's functions and methods inside jit functions."""
