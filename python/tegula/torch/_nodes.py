"""A call of a jit function as a node of autograd, and under the transforms of `torch.func`."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._C import _functorch

import tegula as tg
from tegula import _core
from tegula._trees import replaced, take_apart
from tegula._variations import Backward, Values, batched, forward_of

Tensors = Sequence[torch.Tensor]

# These are written in C. Large kernels leave the caches cold, and Python then runs at half speed.
is_wrapped = _functorch.is_functorch_wrapped_tensor
is_tensor: Callable[[object], bool] = torch.Tensor.__instancecheck__
_has_requires_grad = operator.attrgetter("requires_grad")


def _innermost(tensor: torch.Tensor) -> torch.Tensor:
    return _innermost(_functorch.get_unwrapped(tensor)) if is_wrapped(tensor) else tensor


def requires_grad(tensor: torch.Tensor) -> bool:
    """Under any of the transforms."""
    return tensor.requires_grad or (
        is_wrapped(tensor) and requires_grad(_functorch.get_unwrapped(tensor))
    )


class _Call:
    """Carries what is no tensor into a node and out of it."""

    def __init__(self, function: tg.Function, values: Values) -> None:
        self.function, self.values = function, values
        self.returned: Any = None
        self._is_grad_enabled = torch.is_grad_enabled()

    def make(self, function: tg.Function, tensors: Tensors) -> Any:
        """With other tensors, and in the caller's grad mode, which the transforms change."""
        leaves = replaced(_core.leaves_of(self.values), is_tensor, tensors)
        with torch.set_grad_enabled(self._is_grad_enabled):
            return function._call(_core.with_leaves(self.values, leaves))


class _Node(torch.autograd.Function):
    """Joins outputs that are already computed to their arguments."""

    @staticmethod
    def forward(ctx: Any, returned: Any, *tensors: torch.Tensor) -> Any:
        _save(ctx, returned, tensors + returned[0])
        return returned[0]

    @staticmethod
    def backward(ctx: Any, *grads: torch.Tensor | None) -> Any:
        backward: Backward = ctx.derived
        wanted = ctx.needs_input_grad[1:]
        cotangents, is_reached = [], False
        for place in backward.differentiable:
            if (cotangent := grads[place - len(wanted)]) is not None:
                cotangent, is_reached = _dense(cotangent), True
            cotangents.append(cotangent)
        if not is_reached:
            return (None,) * (1 + len(wanted))
        return None, *backward.function(ctx.saved_tensors, cotangents, ctx.numbers, wanted)


def _dense(cotangent: torch.Tensor) -> torch.Tensor:
    if _functorch.is_legacy_batchedtensor(cotangent):
        raise tg.DerivativeError(
            "a jit function's backward cannot take `is_grads_batched` or `vectorize`. Use "
            "torch.func.jacrev, or torch.vmap of the backward"
        )
    return cotangent.to_dense() if cotangent.is_sparse else cotangent


class _TransformedNode(_Node):
    generate_vmap_rule = True

    @staticmethod
    def forward(call: _Call, *tensors: torch.Tensor) -> Any:
        call.returned = call.make(call.function, tensors)
        return call.returned[0]

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        _save(ctx, inputs[0].returned, (*inputs[1:], *output))


def _save(ctx: Any, returned: Any, places: Tensors) -> None:
    _, _, ctx.numbers, backward = returned
    ctx.derived = backward
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(*map(places.__getitem__, backward.saved))
    if backward.constants:
        ctx.mark_non_differentiable(*map(places.__getitem__, backward.constants))


@functools.lru_cache(maxsize=1024)
def _named(base: type[_Node], name: str) -> Any:
    """`grad_fn` shows the name."""
    return type(name, (base,), {})


def differentiate(function: tg.Function, values: Values, tensors: Tensors) -> Any:
    """`tensors` are those among the `values`."""
    if torch._C._are_functorch_transforms_active() or any(map(is_wrapped, tensors)):
        call = _Call(forward_of(function, tuple(map(requires_grad, tensors))), values)
        outputs = _named(_TransformedNode, function.__name__).apply(call, *tensors)
        _, others, _, backward = call.returned
        # Under vmap, `mark_non_differentiable` reaches only the wrappers.
        outputs = [
            y.detach() if k in backward.constants else y
            for k, y in enumerate(outputs, len(tensors))
        ]
    else:
        returned = forward_of(function, tuple(map(_has_requires_grad, tensors)))._call(values)
        outputs, others, _, backward = returned
        if backward.differentiable:
            outputs = _named(_Node, function.__name__).apply(returned, *tensors)
    places = (*tensors, *outputs)
    for argument, *_ in backward.writes:
        _require_unshared(function.__name__, tensors, argument)
    for argument, place, is_tracked in backward.writes:
        with torch.set_grad_enabled(is_tracked):
            tensors[argument].copy_(places[place])
    return backward.nesting.around(map(places.__getitem__, backward.results), others)


def _require_unshared(name: str, tensors: Tensors, written: int) -> None:
    """Even without overlap: autograd keeps one version, and one history, for all of a storage."""
    own = _innermost(tensors[written])
    for k, other in enumerate(map(_innermost, tensors)):
        if k != written and torch._C._is_alias_of(own, other):  # type: ignore[attr-defined]
            raise tg.DerivativeError(
                f"[{name}] writes to a tensor that shares its storage with another argument, which "
                "a gradient cannot follow. Pass a copy, or call it under torch.no_grad()"
            )


class _Unwrapped(torch.autograd.Function):
    """Takes a call that needs no gradients through the transforms."""

    @staticmethod
    def forward(call: _Call, *tensors: torch.Tensor) -> Any:
        if any(map(is_wrapped, tensors)):
            raise tg.InvalidValueError(f"[{call.function.__name__}] a tensor has escaped its vmap")
        nesting, results, others = take_apart(call.make(call.function, tensors), is_tensor)
        call.returned = nesting, others
        return tuple(results)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.mark_non_differentiable(*output)

    @staticmethod
    def vmap(batch: Any, dims: tuple[int | None, ...], call: _Call, *tensors: torch.Tensor) -> Any:
        function = batched(call.function, dims[1:])
        results, has_batch, others, nesting = call.make(function, tensors)
        call.returned = nesting, others
        results, out_dims = list(results), [0 if each else None for each in has_batch]
        # A cotangent that all slices shared would be counted for each of them.
        for backward in (each for each in others if isinstance(each, Backward)):
            for k in (place - len(tensors) for place in backward.differentiable):
                if out_dims[k] is None:
                    results[k] = results[k].expand(batch.batch_size, *results[k].shape)
                    out_dims[k] = 0
        return tuple(results), tuple(out_dims)


def unwrap(function: tg.Function, values: Values) -> Any:
    call = _Call(function, values)
    tensors = filter(is_tensor, _core.leaves_of(values))
    results = _Unwrapped.apply(call, *tensors)
    nesting, others = call.returned
    return nesting.around(results, others)
