"""The `jit` decorator."""

import functools
from collections.abc import Callable
from typing import overload

from tegula._core import Function
from tegula.arguments import describe_parameters
from tegula.errors import InvalidTypeError


@overload
def jit(fn: Callable[..., object], *, dynamic: bool | None = None) -> Function: ...
@overload
def jit(*, dynamic: bool | None = None) -> Callable[[Callable[..., object]], Function]: ...
def jit(
    fn: Callable[..., object] | None = None, *, dynamic: bool | None = None
) -> Function | Callable[[Callable[..., object]], Function]:
    """Traces `fn` and compiles it into fused kernels, when it is called on real arrays.

    NumPy arrays in give NumPy arrays out, and PyTorch tensors give tensors. Called inside another
    jit function, it is inlined.

    Kernels are specialised on dtypes, ranks and layouts, and on ints, bools and strings. Floats,
    parameters annotated `Size` and leading sizes are run-time values. A last size is a constant
    for its first four values. `dynamic=True` makes all sizes run-time values, and `False` none.
    A change to a global, a closure or an attribute that the function read leads to a new trace.
    """
    if dynamic is not None and not isinstance(dynamic, bool):
        raise InvalidTypeError(f"[jit] dynamic must be True, False or None, got {dynamic!r}")
    if fn is None:
        return functools.partial(jit, dynamic=dynamic)
    try:
        parameters = describe_parameters(fn)
    except (TypeError, ValueError) as error:
        raise InvalidTypeError(f"[jit] needs a Python function, got {fn!r}") from error
    function = Function(getattr(fn, "__name__", type(fn).__name__), fn, parameters, dynamic)
    functools.update_wrapper(function, fn)
    function._dynamic = dynamic
    return function
