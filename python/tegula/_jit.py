"""The `jit` decorator."""

import functools
import sys
import weakref
from collections.abc import Callable
from typing import Any, Literal, get_args, overload

from tegula import _core
from tegula._core import Function
from tegula.arguments import describe_parameters
from tegula.errors import InvalidTypeError, InvalidValueError

Order = Literal["contiguous", "keep"]

CALLABLES: dict[int, weakref.ref[Any]] = {}
"""By id, which is all that a graph of Dynamo's can hold of one."""


def register(function: Callable[..., Any]) -> None:
    # A WeakValueDictionary's own Python would be followed in a trace, as state of the user's.
    CALLABLES[id(function)] = weakref.ref(function, functools.partial(CALLABLES.pop, id(function)))


for _op in (*_core.ops.values(), *_core.nn.values()):
    register(_op)


def is_in_dynamo() -> bool:
    return "torch" in sys.modules and bool(sys.modules["torch"].compiler.is_dynamo_compiling())


def _call(self: Function, /, *args: Any, **kwargs: Any) -> Any:
    if not is_in_dynamo():
        return self(*args, **kwargs)
    from tegula.torch._dynamo import call_in_graph

    return call_in_graph(self, args, kwargs)


_core.show_call_as(_call)


@overload
def jit(
    fn: Callable[..., object],
    *,
    dynamic: bool | None = None,
    order: Order = "contiguous",
    tune: bool = False,
) -> Function: ...
@overload
def jit(
    *, dynamic: bool | None = None, order: Order = "contiguous", tune: bool = False
) -> Callable[[Callable[..., object]], Function]: ...
def jit(
    fn: Callable[..., object] | None = None,
    *,
    dynamic: bool | None = None,
    order: Order = "contiguous",
    tune: bool = False,
) -> Function | Callable[[Callable[..., object]], Function]:
    """Traces `fn` and compiles it into fused kernels, when it is called on real arrays.

    NumPy arrays in give NumPy arrays out, and PyTorch tensors give tensors. Called inside another
    jit function, it is inlined. On PyTorch tensors it is differentiable, and works under
    `torch.func`, `torch.compile` and `torch.export`.

    Kernels are specialised on dtypes, ranks and layouts, and on ints, bools and strings. Floats,
    parameters annotated `Size` and leading sizes are run-time values. A last size is a constant
    for its first four values. `dynamic=True` makes all sizes run-time values, and `False` none.
    A change to a global, a closure or an attribute that the function read leads to a new trace.

    Results are contiguous. With `order="keep"` each has its dims in memory in the order of the
    arguments that it comes from, so channels-last in gives channels-last out.

    With `tune=True`, each new kernel's best few schedules are timed on copies of the arguments.
    The winner is kept in the kernel cache for this machine. No result changes.
    """
    if dynamic is not None and not isinstance(dynamic, bool):
        raise InvalidTypeError(f"[jit] dynamic must be True, False or None, got {dynamic!r}")
    if not isinstance(tune, bool):
        raise InvalidTypeError(f"[jit] tune must be True or False, got {tune!r}")
    if order not in get_args(Order):
        raise InvalidValueError(f"[jit] order must be 'contiguous' or 'keep', got {order!r}")
    if fn is None:
        return functools.partial(jit, dynamic=dynamic, order=order, tune=tune)
    try:
        parameters = describe_parameters(fn)
    except (TypeError, ValueError) as error:
        raise InvalidTypeError(f"[jit] needs a Python function, got {fn!r}") from error
    name = getattr(fn, "__name__", type(fn).__name__)
    function = Function(name, fn, parameters, dynamic, keeps_order=order == "keep", tunes=tune)
    functools.update_wrapper(function, fn)
    function._dynamic = dynamic
    function._order = order
    function._tune = tune
    function._variations = {}
    register(function)
    return function


def options_of(function: Callable[..., Any]) -> dict[str, Any]:
    """Those that `jit` was given. One of Tegula's own ops has none."""
    return {
        "dynamic": getattr(function, "_dynamic", None),
        "order": getattr(function, "_order", "contiguous"),
        "tune": getattr(function, "_tune", False),
    }
