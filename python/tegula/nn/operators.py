"""The operators. They are defined in C++; `operators.pyi` lists them."""

from tegula import _core

globals().update(_core.nn)
__all__ = list(_core.nn)
