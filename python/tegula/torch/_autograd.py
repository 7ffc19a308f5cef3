"""What autograd does with an operator."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._C import DispatchKeySet
from torch.autograd import forward_ad
from torch.utils._pytree import tree_leaves

import tegula as tg
from tegula import _core
from tegula.torch._nodes import differentiate, is_tensor
from tegula.torch._operator import ABSENT, Arguments, Operator, absent
from tegula.torch._schema import MASK

Gradients = Sequence[torch.Tensor | None]


class Derivative:
    """Joins an operator to its backward, by the names of the backward's parameters and fields.

    A parameter is named for an argument of the forward, for a field `y`, or for its gradient `dy`.
    A field `dx` is the gradient of the argument `x`. Only what is named is saved, and a field whose
    gradient is not named is not differentiable.
    """

    def __init__(
        self,
        forward: Operator,
        backward: Operator,
        addends: Sequence[str] = (),
        derive: Callable[[Arguments], Arguments] | None = None,
        default_mask: Sequence[bool] = (),
    ) -> None:
        """`addends` are the arguments that make up the field `sum`; their gradient is `dx` unless
        they were broadcast. `derive` gives more arguments for the backward. `default_mask`
        has the fields that a call without a mask gives."""
        self.forward, self.backward = forward, backward
        self.addends, self.derive = addends, derive
        wanted = {each.name: each for each in backward.parameters if each != MASK}
        self.inputs = [each.name for each in forward.parameters if each.is_tensor]
        self.saved = [name for name in (*self.inputs, *forward.fields) if name in wanted]
        self.options = [
            each.name for each in forward.parameters if each.name in wanted and not each.is_tensor
        ]
        names = {each.name for each in forward.parameters} | set(forward.fields)
        self.differentiable = [
            field for field in forward.fields if "d" + field in wanted and "d" + field not in names
        ]
        # With one field, a backward that has no gradient has nothing to do.
        self.zero_filled = [
            field
            for field in self.differentiable
            if wanted["d" + field].type == "Tensor" and len(self.differentiable) > 1
        ]
        self.is_masked = MASK in forward.parameters
        lacks_saved = any(
            f in self.saved and not on for f, on in zip(forward.fields, default_mask, strict=False)
        )
        self.implied_mask = list(default_mask) if lacks_saved else None
        # Named for the operator, since `grad_fn` shows it.
        self.node: Any = type(forward.short_name, (_Differentiate,), {})

    def record(self, keys: DispatchKeySet, arguments: Arguments) -> Any:
        fields = self.forward.fields
        mask = arguments[MASK.name] if self.is_masked else None
        mask = self.implied_mask if mask is None else mask
        # A bad mask is left for the kernel to refuse.
        if mask is None or len(mask) != len(fields) or not any(mask):
            return self.node.apply(self, keys, arguments, *[arguments[n] for n in self.inputs])
        # The extra fields are results of the node, so that a second derivative finds it by them.
        wide = [on or field in self.saved for field, on in zip(fields, mask, strict=True)]
        arguments[MASK.name] = wide
        results = self.node.apply(self, keys, arguments, *[arguments[n] for n in self.inputs])
        if wide == mask:
            return results
        return tuple(
            r if a == b else absent(r) for r, a, b in zip(results, mask, wide, strict=True)
        )

    def save(self, ctx: Any, arguments: Arguments, results: tuple[torch.Tensor, ...]) -> None:
        values = arguments | dict(zip(self.forward.fields, results, strict=True))
        ctx.derivative = self
        ctx.set_materialize_grads(False)
        ctx.mark_non_differentiable(
            *[values[field] for field in self.forward.fields if field not in self.differentiable]
        )
        ctx.save_for_backward(*[values[name] for name in self.saved])
        ctx.options = {name: values[name] for name in self.options}
        if self.derive is not None:
            ctx.options.update(self.derive(arguments))
        ctx.shapes = [(values[field].shape, values[field].dtype) for field in self.zero_filled]
        ctx.sources = [self._source(name, values) for name in self.inputs]

    def differentiate(self, ctx: Any, grads: Gradients) -> Gradients:
        given = {
            field: grad
            for field, grad in zip(self.forward.fields, grads, strict=True)
            if grad is not None and field in self.differentiable
        }
        needs = ctx.needs_input_grad[-len(self.inputs) :]
        if not given:
            return [None] * len(needs)
        if self.addends and given.keys() == {"sum"}:
            # Autograd sums it for an addend that was broadcast.
            return [given["sum"] if name in self.addends else None for name in self.inputs]

        arguments = ctx.options | dict(zip(self.saved, ctx.saved_tensors, strict=True))
        arguments.update({"d" + field: given.get(field) for field in self.differentiable})
        for field, (shape, dtype) in zip(self.zero_filled, ctx.shapes, strict=True):
            if field not in given:
                zero = next(iter(given.values())).new_zeros((), dtype=dtype)
                arguments["d" + field] = zero.expand(shape)
        sources = [source if on else None for source, on in zip(ctx.sources, needs, strict=True)]
        fields = self.backward.fields
        returned = self.backward.overload(**arguments, outputs=[f in sources for f in fields])
        results = zip(fields, _as_tuple(returned), strict=True)
        present = {field: result for field, result in results if result.dtype is not ABSENT}
        return [present.get(source) if source else None for source in sources]

    def _source(self, name: str, values: Arguments) -> str:
        """The backward's field that is the gradient of an argument."""
        if name in self.addends and values[name] is not None:
            return "dx" if values[name].ndim == values["sum"].ndim else "d" + name
        return "d" + name


class _Differentiate(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, derivative: Derivative, keys: DispatchKeySet, arguments: Arguments, *_: Any
    ) -> Any:
        returned = derivative.forward.below_autograd(keys, **arguments)
        derivative.save(ctx, arguments, _as_tuple(returned))
        return returned

    @staticmethod
    def backward(ctx: Any, *grads: torch.Tensor | None) -> Any:
        return None, None, None, *ctx.derivative.differentiate(ctx, grads)


class _NoDerivative(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, operator: Operator, keys: DispatchKeySet, arguments: Arguments, *_: Any
    ) -> Any:
        ctx.operator_name = operator.short_name
        return operator.below_autograd(keys, **arguments)

    @staticmethod
    def backward(ctx: Any, *_: torch.Tensor) -> Any:
        raise tg.DerivativeError(
            f"[{ctx.operator_name}] is a gradient, and has none of its own: Tegula's operators do "
            "not support double backward. Use PyTorch's where a second derivative is needed"
        )


def differentiate_by(derivative: Derivative) -> None:
    _register(derivative.forward, derivative.record)


def derive_backward(operator: Operator) -> None:
    """The gradients are those of its jit function."""

    def record(keys: DispatchKeySet, arguments: Arguments) -> Any:
        arguments |= operator.choice_for(**arguments)
        values = operator.function._bind(**arguments)
        tensors = list(filter(is_tensor, _core.leaves_of(values)))
        return differentiate(operator.function, values, tensors)

    _register(operator, record)


def refuse_backward(operator: Operator) -> None:
    """The results need gradients as usual, and asking for them is an error."""

    def record(keys: DispatchKeySet, arguments: Arguments) -> Any:
        return _NoDerivative.apply(operator, keys, arguments, *arguments.values())

    _register(operator, record)


def detach_results(operator: Operator) -> None:
    def record(keys: DispatchKeySet, arguments: Arguments) -> Any:
        with torch.no_grad():
            return operator.below_autograd(keys, **arguments)

    _register(operator, record)


def refuse_gradients(operator: Operator) -> None:
    """For an overload with destinations, or one that only writes to its arguments."""

    def record(keys: DispatchKeySet, arguments: Arguments) -> Any:
        if operator.fields:
            raise out_error(operator.short_name)
        raise tg.InvalidValueError(
            f"[{operator.short_name}] writes to its arguments and is not differentiable, but one "
            "of them requires gradients. Call it under torch.no_grad()"
        )

    _register(operator, record)


def serve_torch_func(operator: Operator) -> None:
    """Its transforms then see a call of the jit function."""

    def kernel(*args: Any, **kwargs: Any) -> Any:
        _refuse_tangents(operator, args, kwargs)
        return operator.run(*args, **kwargs)

    operator.implement("FuncTorchDynamicLayerFrontMode", kernel)


def out_error(name: str) -> tg.Error:
    return tg.InvalidValueError(
        f"[{name}] a call with 'out' is not differentiable, but one of its tensors requires "
        "gradients. Leave 'out' out, or call it under torch.no_grad()"
    )


def in_forward_mode() -> bool:
    return forward_ad._current_level >= 0


def _register(operator: Operator, record: Callable[[DispatchKeySet, Arguments], Any]) -> None:
    """`record` takes the calls that need gradients."""

    def kernel(keys: DispatchKeySet, /, *args: Any, **kwargs: Any) -> Any:
        _refuse_tangents(operator, args, kwargs)
        if torch.is_grad_enabled() and torch._C._any_requires_grad(*args, **kwargs):
            return record(keys, operator.bind(args, kwargs))
        return operator.below_autograd(keys, *args, **kwargs)

    operator.implement("Autograd", kernel, with_keyset=True)


def _refuse_tangents(operator: Operator, args: Any, kwargs: Any) -> None:
    if in_forward_mode() and any(map(_has_tangent, tree_leaves((args, kwargs)))):
        raise tg.DerivativeError(
            f"[{operator.short_name}] an argument has a tangent, but Tegula's operators do not "
            "support forward-mode differentiation"
        )


def _has_tangent(value: object) -> bool:
    return isinstance(value, torch.Tensor) and forward_ad.unpack_dual(value).tangent is not None


def _as_tuple(returned: Any) -> tuple[torch.Tensor, ...]:
    return returned if isinstance(returned, tuple) else (returned,)
