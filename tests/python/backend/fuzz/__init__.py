"""A differential fuzzer for `torch.compile`: random modules, each called a few times.

Results, gradients, arguments and buffers afterwards, strides, aliases and errors are compared with
eager. Run more with `make fuzz-backend`.
"""
