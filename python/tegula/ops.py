"""The operations. They are defined in C++; `ops.pyi` lists them."""

from tegula import _core

globals().update(_core.ops)
__all__ = list(_core.ops)
