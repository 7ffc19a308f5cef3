"""A differential fuzzer: random programs on random arrays, compiled and checked.

Each program is checked twice: `verify` compares every pass and the compiled code with the
calculator, and the ops that have an exact NumPy twin are compared with NumPy, which catches a
mistake in tracing that the calculator would share. Gradients are compared with PyTorch's.
Run more with `make fuzz`.
"""
