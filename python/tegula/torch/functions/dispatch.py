"""Takes each ATen op that PyTorch's code reaches to a lowering, or to smaller ops."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch._C import DispatchKey
from torch.utils._python_dispatch import TorchDispatchMode

import tegula as tg
from tegula import _core
from tegula._torch_calls import leaves_of, traced_device
from tegula.torch._autocast import KEYS
from tegula.torch._keys import current_randomness
from tegula.torch.functions.checks import (
    check_by_meta,
    checks_itself,
    refuse_lowering,
    require_expected,
    why_unsupported,
)
from tegula.torch.functions.gradients import differentiable_form
from tegula.torch.functions.stand_ins import (
    as_pytorchs,
    as_traced,
    mapped,
    with_fixed_sizes,
)
from tegula.torch.functions.whole_ops import WHOLE_OPS
from tegula.torch.lowering import LOWERINGS, decompositions
from tegula.torch.lowering.composites import COMPOSITES
from tegula.torch.lowering.forms import Form, functional_of, has_kernel
from tegula.torch.lowering.in_place import IN_PLACE
from tegula.torch.lowering.operands import convert
from tegula.torch.lowering.operators import lowering_for
from tegula.torch.lowering.table import Lowering, Op, UnsupportedError

Steps = Callable[..., Any]

_COMPOSITE = DispatchKey.CompositeImplicitAutograd
# What PyTorch's C++ says where it takes only plain sizes.
_NEEDS_FIXED_SIZES = (
    "symbolic sizes",
    "only concrete integers",
    "symbolic Scalar",
    "but got: SymInt",
    "aten::size does not exist",
)

_decompositions = functools.cache(decompositions)


class Lower(TorchDispatchMode):
    def __init__(self, is_autocast: bool) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._autocast_key = KEYS[traced_device().type]
        self._is_autocast = is_autocast

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """That would import it, which takes seconds."""
        return False

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Below autograd, an op that is made of others arrives whole."""
        autocast = torch._C._SetExcludeDispatchKeyGuard(self._autocast_key, not self._is_autocast)
        with self, torch._C._AutoDispatchBelowADInplaceOrView(), autocast:
            yield

    @staticmethod
    def with_any_sizes(ways: Sequence[Steps], args: Any, kwargs: Any) -> Any:
        """By the first of `ways` that takes run-time sizes, or else with the sizes fixed."""
        for steps in ways:
            try:
                return steps(*args, **kwargs)
            except RuntimeError as error:
                if not any(words in str(error) for words in _NEEDS_FIXED_SIZES):
                    raise
        args, kwargs = mapped(with_fixed_sizes, (args, kwargs))
        return ways[0](*args, **kwargs)

    def __torch_dispatch__(self, op: Op, types: object, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        form = differentiable_form(op, as_traced(args[0])) if args else None
        if form is None:
            return self._usual(op, args, kwargs)

        def usual(*args: Any, **kwargs: Any) -> Any:
            return mapped(as_traced, self._usual(op, *mapped(as_pytorchs, (args, kwargs))))

        result = form(usual, *mapped(as_traced, args), **mapped(as_traced, kwargs))
        return _as_schema_says(op, result, args, kwargs)

    def _usual(self, op: Op, args: Any, kwargs: Any) -> Any:
        if op in WHOLE_OPS:
            with Lower(is_autocast=False).running():
                result = WHOLE_OPS[op](*mapped(as_traced, args), **mapped(as_traced, kwargs))
            if result is not NotImplemented:
                return mapped(as_pytorchs, result)
        is_shortcut = op in IN_PLACE.values()
        if not is_shortcut and (lowering := lowering_for(op)):
            return _lower(op, lowering, args, kwargs)
        # These may decline, as there is another way.
        with contextlib.suppress(UnsupportedError):
            if is_shortcut and args[0].ndim > 0 and not _has_own_gradient(op, args):
                return _lower(op, LOWERINGS[op], args, kwargs)
            if op in COMPOSITES and not op._schema.is_mutable:
                return _lower(op, COMPOSITES[op], args, kwargs)
        if has_kernel(op, _COMPOSITE.name):
            # Eager's own code comes first. Autocast sees its ops, unless it has seen this one.
            ways: list[Steps] = [functools.partial(op._op_dk, _COMPOSITE), op.decompose]
            is_autocast = self._is_autocast and not has_kernel(op, self._autocast_key.name)
            with Lower(is_autocast).running():
                return self.with_any_sizes(ways, args, kwargs)
        form, functional = functional_of(op)
        with Lower(is_autocast=False).running():
            if torch.Tag.inplace_view in op.tags:
                return _rearrange(op, functional, args, kwargs)
            if form != Form.PLAIN:
                return _write(op, functional, args, kwargs)
            result = NotImplemented
            if op in _decompositions():
                result = self.with_any_sizes([_decompositions()[op]], args, kwargs)
        if result is NotImplemented:
            raise UnsupportedError(why_unsupported(op))
        return _as_schema_says(op, mapped(as_traced, result), args, kwargs)


def _has_own_gradient(in_place: Op, args: Any) -> bool:
    return differentiable_form(functional_of(in_place)[1], as_traced(args[0])) is not None


def _by_name(op: Op, args: Any, kwargs: Any) -> dict[str, Any]:
    names = (each.name for each in op._schema.arguments)
    return dict(zip(names, args, strict=False), **kwargs)


def _written(op: Op, args: Any, kwargs: Any) -> list[Any]:
    given = _by_name(op, args, kwargs)
    return [given.get(each.name) for each in op._schema.arguments if each.is_write]


def _as_schema_says(op: Op, result: Any, args: Any, kwargs: Any) -> Any:
    """Lowerings and decompositions give the right values, but may share memory or not."""
    if op._schema.is_mutable and any(each.alias_info for each in op._schema.returns):
        written = _written(op, args, kwargs)
        return written[0] if len(written) == 1 else tuple(written)

    def settle(value: Any) -> Any:
        if not isinstance(value, tg.Tensor):
            return as_pytorchs(value)
        if op.is_view:
            as_view = "indexing, x.view or tg.permute"
            return as_pytorchs(_core.as_lookalike(value, as_traced(args[0]), as_view))
        return as_pytorchs(tg.clone(value))

    return mapped(settle, result)


def _rounded(composite: Lowering, args: Any, kwargs: Any, expected: Any) -> Any:
    if expected is None:
        raise UnsupportedError("the dtypes of its results are not known")
    dtypes = (getattr(each, "dtype", None) for each in leaves_of(expected))

    def rounded(value: tg.Tensor | None) -> tg.Tensor | None:
        dtype = next(dtypes)
        return value if value is None or dtype is None else convert(value, dtype)

    return mapped(rounded, composite.apply(args, kwargs, None))


def _lower(op: Op, lowering: Lowering, args: Any, kwargs: Any) -> Any:
    traced_args, traced_kwargs = mapped(as_traced, (args, kwargs))
    refuse_lowering(op, traced_args, traced_kwargs)
    expected = None if checks_itself(op) else check_by_meta(op, traced_args, traced_kwargs)
    if op in COMPOSITES and lowering is COMPOSITES[op]:
        result = _rounded(lowering, traced_args, traced_kwargs, expected)
    else:
        randomness = current_randomness(str(op)) if lowering.is_random else None
        result = lowering.apply(traced_args, traced_kwargs, randomness)
    require_expected(op, result, expected)
    return _as_schema_says(op, result, args, kwargs)


def _rearrange(op: Op, view: Op, args: Any, kwargs: Any) -> Any:
    """An op such as `squeeze_`, which PyTorch's own code applies to its temporaries."""
    if not view.is_view or args[0].is_users:
        raise UnsupportedError(why_unsupported(op))
    result = view(*args, **kwargs)
    args[0].data, args[0].traced = result, result.traced
    return args[0]


def _write(op: Op, functional: Op, args: Any, kwargs: Any) -> Any:
    """An op that works in place or has `out=`, by the one that returns its results."""
    targets, given = _written(op, args, kwargs), _by_name(op, args, kwargs)
    names = [each.name for each in functional._schema.arguments]
    # The dispatcher leaves out what equals its default, which the other op may lack.
    defaults = {
        each.name: each.default_value
        for each in op._schema.arguments
        if each.has_default_value() and not each.kwarg_only
    }
    inputs = {name: value for name, value in (defaults | given).items() if name in names}
    if "dtype" in names and inputs.get("dtype") is None:
        inputs["dtype"] = targets[0].dtype
    results: list[Any] = list(leaves_of(functional(**inputs)))
    for target, result in zip(targets, results, strict=True):
        place, value = as_traced(target), as_traced(result)
        if place.shape != value.shape:
            raise ValueError(
                f"the result has shape {list(result.shape)}, but the tensor that it is written to "
                f"has {list(target.shape)}"
            )
        if not torch.can_cast(result.dtype, target.dtype):
            raise TypeError(
                f"the result is {value.dtype.name}, which cannot be written to {place.dtype.name}"
            )
        tg.copy_(place, convert(value, place.dtype))
    return targets[0] if len(targets) == 1 else tuple(targets)
