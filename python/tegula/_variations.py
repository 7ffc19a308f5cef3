"""Functions that are made from a jit function, and take the same arguments."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from tegula import _core
from tegula._core import Function, Scalar, Tensor
from tegula._jit import jit, options_of
from tegula._trees import Nesting, call_on, replaced, take_apart, traced_in
from tegula.arguments import Constant, Size

Values = tuple[Any, ...]
"""One for each parameter of a function."""


def _is_gradient(function: Function) -> bool:
    """`torch.func` prepares the derivative of each backward, and seldom asks for it."""
    return bool(vars(function).get("_is_gradient"))


def variation(
    function: Function, key: Hashable, make: Callable[[], Function], body: Callable[[Values], Any]
) -> Function:
    """`make` gives it without a body, unless `function` already keeps one under `key`."""
    known: dict[Hashable, Function] = vars(function).setdefault("_variations", {})
    if key not in known:
        made = make()
        options = {"_" + name: value for name, value in options_of(function).items()}
        vars(made).update(options, __name__=function.__name__, __wrapped__=body)
        vars(made)["_is_gradient"] = _is_gradient(function)
        known[key] = made
    return known[key]


class Backward(Constant):
    """What goes with one trace of a forward. Places count through its tensor arguments, and then
    through its outputs."""

    def __init__(
        self, source: Function, split: _core.Split, nesting: Nesting, argument_count: int
    ) -> None:
        self.nesting = nesting
        self.results, self.writes = split.results, split.writes
        self.differentiable, self.saved = split.differentiable, split.saved
        outputs = range(argument_count, argument_count + len(split.outputs))
        self.constants = [place for place in outputs if place not in self.differentiable]
        recording = split.backward

        def backward(
            saved: Sequence[Tensor],
            cotangents: Sequence[Tensor | None],
            numbers: Sequence[Size],
            wanted: Sequence[bool],
        ) -> list[Tensor | None]:
            gradients = recording.replay([*saved, *cotangents], numbers)
            return [each if on else None for each, on in zip(gradients, wanted, strict=True)]

        backward.__name__ = source.__name__ + "_backward"
        # The recording has fixed the sizes that the forward did.
        options: dict[str, Any] = options_of(source) | {"dynamic": True}
        self.function = jit(backward, **options)
        vars(self.function)["_is_gradient"] = True


def forward_of(function: Function, needs: tuple[bool, ...], for_autograd: bool = True) -> Function:
    """It gives its outputs, the other leaves of the function's result, the backward's numbers, and
    the `Backward`. `needs` says which tensors need gradients.

    Autograd notices a change to what is saved, so for it that may be an argument or a result.
    """

    def forward(values: Values) -> Any:
        taken: list[Any] = []

        def run(stand_ins: list[Tensor]) -> Any:
            taken.extend(take_apart(call_on(function._call, values, stand_ins)))
            return taken[1]

        split = _core.split(run, traced_in(values), needs, for_autograd, _is_gradient(function))
        nesting, _, others = taken
        return (
            split.outputs,
            others,
            split.backward.numbers(),
            Backward(function, split, nesting, len(needs)),
        )

    return variation(
        function, (needs, for_autograd), lambda: function._variation(for_autograd), forward
    )


def is_scalar(leaf: object) -> bool:
    # By its real type, since a traced scalar passes for a number.
    return issubclass(type(leaf), Scalar)


def batched(function: Function, dims: tuple[int | None, ...]) -> Function:
    """It slices each tensor along its dim, if it has one. It gives the function's tensors, whether
    each has the batch as its first dim, the other leaves, and their nesting."""

    def over_slices(values: Values) -> Any:
        taken: list[Any] = []

        def run(slices: list[Tensor]) -> Any:
            taken[:] = take_apart(call_on(function._call, values, slices))
            return [*taken[1], *filter(is_scalar, taken[2])]

        results, has_batch = _core.for_each_slice(run, traced_in(values), dims)
        nesting, count = taken[0], len(taken[1])
        others = replaced(taken[2], is_scalar, results[count:])
        return results[:count], has_batch[:count], others, nesting

    return variation(function, ("vmap", dims), lambda: function._variation(True), over_slices)
