"""The operators in PyTorch: `tegula.torch`."""
