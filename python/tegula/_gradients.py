"""`grad`, `vjp` and `custom_vjp`."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tegula import _core, ops
from tegula._autotune import Tuned
from tegula._core import Function, Tensor
from tegula._jit import jit, options_of
from tegula._trees import call_on, is_traced, replaced, take_apart, traced_in
from tegula._variations import forward_of
from tegula.errors import InvalidTypeError, InvalidValueError

Arguments = dict[str, Any]


def _is_float(leaf: Any) -> bool:
    """Of a traced tensor or a real array."""
    return _is_tensor(leaf) and _core.is_float(leaf.dtype)


def _is_tensor(leaf: object) -> bool:
    return is_traced(leaf) or _core.is_array(leaf)


def _like(tree: object, gradients: Sequence[Any]) -> Any:
    """`tree` with a gradient for each float tensor, and None for all else."""
    following = iter(gradients)
    leaves = [next(following) if _is_float(leaf) else None for leaf in _core.leaves_of(tree)]
    return _core.with_leaves(tree, leaves)


def _require_floats(name: str, tree: object) -> None:
    if not any(map(_is_float, _core.leaves_of(tree))):
        raise InvalidTypeError(
            f"[{name}] only tensors of floats have gradients, and there is none in {tree!r}"
        )


def _matched(name: str, model: object, given: object) -> list[Any]:
    """What `given` has for each tensor of `model`. A None stands for a whole branch."""
    if given is None or _is_tensor(model):
        return [given] * sum(map(_is_tensor, _core.leaves_of(model)))
    parts, others = _core.items_of(model), _core.items_of(given)
    if parts is None:
        return []
    if others is None or parts.keys() != others.keys():
        raise InvalidValueError(f"[{name}] {given!r} does not nest as {model!r} does")
    return [each for key, part in parts.items() for each in _matched(name, part, others[key])]


def _traced_vjp(function: Callable[..., Any], primals: tuple[Any, ...]) -> tuple[Any, Any]:
    leaves, returned = _core.leaves_of(primals), []

    def run(stand_ins: list[Tensor]) -> list[Tensor]:
        marked = replaced(leaves, _is_float, stand_ins)
        returned.append(_core.call_with_leaves(lambda args: function(*args), primals, marked))
        return traced_in(returned[0])

    results, pull = _core.vjp(run, list(filter(_is_float, leaves)))

    def pullback(cotangents: Any) -> Any:
        pairs = zip(_matched("vjp", returned[0], cotangents), results, strict=True)
        tensors = [ops.full_like(y, g) if isinstance(g, int | float) else g for g, y in pairs]
        return _like(primals, pull(tensors))

    given = replaced(_core.leaves_of(returned[0]), is_traced, results)
    return _core.with_leaves(returned[0], given), pullback


def vjp(function: Callable[..., Any], *primals: Any) -> tuple[Any, Callable[[Any], Any]]:
    """Gives `function(*primals)`, and its pullback.

    The pullback takes a cotangent that nests as the result does, with None for zeros. It gives a
    tuple with the gradient of each primal, in which all but the tensors of floats are None.

    Inside a jit function both are traced, and fuse. Outside, each is a program of its own.
    """
    _require_floats("vjp", primals)
    if _core.is_tracing():
        return _traced_vjp(function, primals)
    if isinstance(function, Tuned):
        function = functools.partial(function._function, **function.best(*primals))
    jitted = function if isinstance(function, Function) else jit(function)
    values = jitted._bind(*primals)
    tensors = list(filter(_is_tensor, _core.leaves_of(values)))
    # Defaults come after the primals.
    count = sum(map(_is_tensor, _core.leaves_of(primals)))
    needs = tuple(k < count and _is_float(each) for k, each in enumerate(tensors))
    forward = forward_of(jitted, needs, for_autograd=False)
    outputs, others, sizes, backward = forward._call(values)
    places = [*tensors, *outputs]
    for argument, place, _ in backward.writes:
        ops.copy_(tensors[argument], places[place])
    result = backward.nesting.around([places[k] for k in backward.results], others)
    saved = [places[k] for k in backward.saved]

    def pullback(cotangents: Any) -> Any:
        totals: dict[int, Any] = {}
        for place, g in zip(backward.results, _matched("vjp", result, cotangents), strict=True):
            if g is not None and _is_float(places[place]):
                g = _cotangent_for(places[place], g)
                totals[place] = ops.add(totals[place], g) if place in totals else g
        seeds = list(map(totals.get, backward.differentiable))
        is_seeded = any(seed is not None for seed in seeds)
        pulled = backward.function(saved, seeds, sizes, needs) if is_seeded else [None] * count
        gradients = []
        for k in filter(needs.__getitem__, range(count)):
            parts = [g for g in (pulled[k], totals.get(k)) if g is not None]
            gradients.append(ops.combine(parts) if parts else ops.zeros_like(tensors[k]))
        return _like(primals, gradients)

    return result, pullback


def _cotangent_for(result: Any, given: Any) -> Any:
    if isinstance(given, int | float):
        return ops.full_like(result, given)
    if not _is_float(given) or tuple(given.shape) != tuple(result.shape):
        raise InvalidValueError(
            f"[vjp] a cotangent must be floats of its result's shape, {list(result.shape)}"
        )
    return given if given.dtype == result.dtype else ops.cast(given, result.dtype)


def _wrapping(function: Callable[..., Any], body: Callable[..., Any], name: str) -> Any:
    """`body` as a jit function, with the parameters and the options of `function`."""
    plain = function._function if isinstance(function, Tuned) else function
    try:
        body.__signature__ = inspect.signature(plain, eval_str=True)  # type: ignore[attr-defined]
    except NameError:
        body.__signature__ = inspect.signature(plain)  # type: ignore[attr-defined]
    body.__name__ = body.__qualname__ = name
    body.__doc__ = function.__doc__
    jitted = jit(body, **options_of(plain))
    return Tuned(jitted, function._candidates) if isinstance(function, Tuned) else jitted


def _inlined(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    """As a jit function, so that the Python state which it reads is guarded."""
    if not callable(function):
        raise InvalidTypeError(f"[{name}] needs a function, got {function!r}")
    return function if isinstance(function, Function | Tuned) else jit(function)


def grad(
    function: Callable[..., Any], argnums: int | Sequence[int] = 0, *, with_value: bool = False
) -> Function:
    """A jit function that takes what `function` takes, and gives the gradient of its 0-d result.

    The gradient is by the argument at position `argnums`, or is a tuple for a sequence of them. An
    argument may nest, as a dict of weights does. `with_value` gives `(result, gradient)`.
    """
    function = _inlined("grad", function)
    positions = [argnums] if isinstance(argnums, int) else list(argnums)
    if not positions or not all(type(each) is int for each in positions):
        raise InvalidTypeError(f"[grad] argnums must be one or more ints, got {argnums!r}")

    def gradient(*args: Any, **kwargs: Any) -> Any:
        chosen = [k % len(args) for k in positions if -len(args) <= k < len(args)]
        if len(set(chosen)) != len(positions):
            raise InvalidValueError(
                f"[grad] argnums must name distinct ones of the {len(args)} positional arguments, "
                f"got {argnums!r}"
            )
        for k in chosen:
            _require_floats("grad", args[k])

        def of_chosen(*primals: Any) -> Any:
            given = dict(enumerate(args)) | dict(zip(chosen, primals, strict=True))
            return function(*given.values(), **kwargs)

        value, pullback = _traced_vjp(of_chosen, tuple(args[k] for k in chosen))
        if not _is_float(value) or value.ndim != 0:
            raise InvalidValueError(
                f"[grad] the function must return a 0-d tensor of floats, got {value!r}. Sum it, "
                "or use tg.vjp"
            )
        gradients = pullback(1.0)
        found = gradients[0] if isinstance(argnums, int) else gradients
        return (value, found) if with_value else found

    made: Function = _wrapping(function, gradient, "grad_" + function.__name__)
    return made


@dataclasses.dataclass(frozen=True)
class Rule:
    """A user's backward, which asks by name for what it needs."""

    name: str
    results: Sequence[str]
    parameters: Mapping[str, bool]
    """Each that the backward has, and whether it takes None for a cotangent of zeros."""
    pull: Callable[[Arguments], Arguments]
    """Gives gradients by the names of the forward's parameters."""

    def apply(
        self, forward: Callable[[Arguments], Sequence[Any]], arguments: Arguments
    ) -> Sequence[Any]:
        """`forward` gives a tensor for each result."""
        if not _core.is_differentiating():
            return forward(arguments)
        nesting, inputs, others = take_apart(arguments)

        def backward(tensors: list[Tensor], results: list[Tensor], cotangents: list[Any]) -> Any:
            given = nesting.around(tensors, others)
            offered = given | dict(zip(self.results, results, strict=True))
            for name, y, g in zip(self.results, results, cotangents, strict=True):
                takes_none = self.parameters.get("d" + name, True)
                offered["d" + name] = ops.zeros_like(y) if g is None and not takes_none else g
            gradients = self.pull({name: offered[name] for name in self.parameters})
            return [
                each
                for name, value in given.items()
                for each in _matched(self.name, value, gradients.get(name))
            ]

        constant = [k for k, name in enumerate(self.results) if "d" + name not in self.parameters]
        return _core.with_rule(
            lambda tensors: list(call_on(forward, arguments, tensors)), backward, inputs, constant
        )


def custom_vjp(
    forward: Callable[..., Any], backward: Callable[..., Any], *, results: Sequence[str] = ("y",)
) -> Function:
    """`forward` as a jit function whose gradients `backward` gives. Tile loops need this.

    `forward` returns a tensor, or a tuple with one for each name in `results`. `backward` asks for
    what it needs by the names of its parameters: an argument of `forward`, a result such as `y`, or
    its gradient `dy`. It returns a gradient, or None, for each argument that holds tensors; or a
    dict of them by name.
    """
    forward, backward = _inlined("custom_vjp", forward), _inlined("custom_vjp", backward)
    signature, name = inspect.signature(forward), forward.__name__
    if isinstance(results, str) or not all(isinstance(each, str) for each in results):
        raise InvalidTypeError(f"[custom_vjp] results must be a tuple of names, got {results!r}")
    offered = [*signature.parameters, *results, *("d" + each for each in results)]
    if len(set(offered)) != len(offered):
        raise InvalidValueError(
            f"[custom_vjp] the names {', '.join(offered)} must differ. Choose others in `results`"
        )
    tuned = backward._candidates if isinstance(backward, Tuned) else {}
    asked = {k: v for k, v in inspect.signature(backward).parameters.items() if k not in tuned}
    if not set(asked) <= set(offered) or not any("d" + each in asked for each in results):
        raise InvalidValueError(
            f"[custom_vjp] backward must take the gradient of a result, and can ask only for "
            f"{', '.join(offered)}; it has {', '.join(asked)}"
        )

    def ruled(*args: Any, **kwargs: Any) -> Any:
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        holders = [key for key, value in bound.arguments.items() if traced_in(value)]
        returned: list[Any] = []

        def run(arguments: Arguments) -> Sequence[Any]:
            call = inspect.BoundArguments(signature, arguments)
            returned.append(forward(*call.args, **call.kwargs))
            given = returned[0] if isinstance(returned[0], tuple | list) else returned
            if len(given) != len(results) or not all(map(is_traced, given)):
                raise InvalidTypeError(
                    f"[{name}] must return a tensor for each of ({', '.join(results)})"
                )
            return given

        def pull(arguments: Arguments) -> Arguments:
            given = backward(**arguments)
            if isinstance(given, dict) and given.keys() <= bound.arguments.keys():
                return given
            listed = given if isinstance(given, tuple) else (given,)
            if len(listed) != len(holders):
                raise InvalidTypeError(
                    f"[{name}] its backward must return a gradient or None for each of "
                    f"({', '.join(holders)}), but returned {len(listed)}"
                )
            return dict(zip(holders, listed, strict=True))

        rule = Rule(name, results, {k: v.default is None for k, v in asked.items()}, pull)
        tensors = rule.apply(run, dict(bound.arguments))
        return _core.with_leaves(returned[0], list(tensors))

    made: Function = _wrapping(forward, ruled, name)
    return made
