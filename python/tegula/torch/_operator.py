"""Makes a PyTorch operator of a function on traced tensors."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch._C import DispatchKey, DispatchKeySet
from torch.utils._pytree import tree_leaves

import tegula as tg
from tegula import _core
from tegula._jit import Order
from tegula.torch._fake import fake_results
from tegula.torch._guards import breaking_the_graph
from tegula.torch._overlap import refuse_overlap
from tegula.torch._schema import Parameter, schema_of, signature_of

Arguments = dict[str, Any]
"""The value of every parameter, by name."""

ABSENT = torch.bool
"""An absent result is an empty tensor of this dtype, which tells it from one without rows."""

OPERATORS: dict[torch._ops.OpOverload, "Operator"] = {}
"""Every operator that Tegula has registered, those of `custom_op` too."""

OBSERVERS: list[Callable[[torch._ops.OpOverload], None]] = []
"""Each is told of every operator that is registered from now on."""

_runs_directly: dict[int, bool] = {}


class Operator:
    """One overload. `function` is its kernel, and takes what the overload takes.

    It is a jit function, so a graph compiler inlines the operator by calling it on traced tensors,
    and an eager call runs `body` only when it needs a new trace.
    """

    def __init__(
        self,
        library: torch.library.Library,
        name: str,
        parameters: Sequence[Parameter],
        fields: Sequence[str],
        body: Callable[[Arguments], Sequence[tg.Tensor | None]],
        dynamic: bool | None = None,
        order: Order = "contiguous",
        tune: bool = False,
        candidates: Mapping[str, Sequence[Any]] | None = None,
    ) -> None:
        """`name` may end with an overload's, as in "softmax.out". `body` gives each field.
        It also gets the parameters that have `candidates`, as for `tg.autotune`."""
        self.library, self.name = library, name
        self.parameters, self.fields = tuple(parameters), tuple(fields)
        self.reads_own_writes = False
        """Whether a write may come before the read of an argument that overlaps it."""
        self._defaults = {each.name: each.default for each in parameters}
        self._written = [each.name for each in parameters if "!" in each.type]

        def kernel(*args: Any, **kwargs: Any) -> object:
            given = body(self.bind(args, kwargs))
            filled = [tg.empty(0, dtype=ABSENT) if each is None else each for each in given]
            results = _core.unaliased(filled)
            return results[0] if len(fields) == 1 else results or None

        self.short_name, _, overload = name.partition(".")
        kernel.__name__, kernel.__qualname__ = self.short_name, f"{library.ns}::{name}"
        tuned = [Parameter(key, "", each[0], True) for key, each in (candidates or {}).items()]
        kernel.__signature__ = signature_of([*parameters, *tuned])  # type: ignore[attr-defined]
        self.function = tg.jit(kernel, dynamic=dynamic, order=order, tune=tune)
        self.run: Callable[..., Any] = (
            tg.autotune(**candidates)(self.function) if candidates else self.function
        )

        library.define(name + schema_of(parameters, fields), tags=(torch.Tag.pt2_compliant_tag,))
        packet = getattr(getattr(torch.ops, library.ns), self.short_name)
        self.overload: torch._ops.OpOverload = getattr(packet, overload or "default")
        self.implement("CompositeExplicitAutograd", self.run)
        torch.library.register_fake(self.overload, self._fake_results, lib=library)
        OPERATORS[self.overload] = self
        for observe in OBSERVERS:
            observe(self.overload)

    def choice_for(self, /, *args: Any, **kwargs: Any) -> Arguments:
        """The values of the tuned parameters."""
        return self.run.best(*args, **kwargs) if isinstance(self.run, tg.Tuned) else {}

    def _fake_results(self, /, *args: Any, **kwargs: Any) -> Any:
        if self.reads_own_writes:
            given = self.bind(args, kwargs)
            written = [given.pop(name) for name in self._written]
            with breaking_the_graph():
                refuse_overlap(self.short_name, _tensors_in(written), _tensors_in(given))
        return fake_results(self.function, *args, **kwargs, **self.choice_for(*args, **kwargs))

    def implement(self, key: str, kernel: Callable[..., Any], with_keyset: bool = False) -> None:
        self.library.impl(self.name, kernel, key, with_keyset=with_keyset)

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Arguments:
        """The dispatcher has checked the call, and left out what equals its default."""
        arguments = self._defaults.copy()
        arguments.update(zip(self._defaults, args, strict=False), **kwargs)
        return arguments

    def below_autograd(self, keys: DispatchKeySet, /, *args: Any, **kwargs: Any) -> Any:
        """Goes on with a call that has reached its autograd kernel."""
        direct = _runs_directly.get(keys.raw_repr())
        if direct is None:
            following = (keys & torch._C._after_autograd_keyset).highestPriorityTypeId()
            direct = following in (DispatchKey.CPU, DispatchKey.CUDA)
            _runs_directly[keys.raw_repr()] = direct
        # A second trip through the dispatcher would cost as much as the first.
        if direct:
            return self.run(*args, **kwargs)
        if self._written:
            # A jit function tells autograd of its writes, but the "tegula" device runs bare plans.
            given = tree_leaves(list(map(self.bind(args, kwargs).get, self._written)))
            torch.autograd.graph.increment_version([each for each in given if each is not None])
        with torch._C._AutoDispatchBelowAutograd():
            return self.overload.redispatch(keys & torch._C._after_autograd_keyset, *args, **kwargs)


def _tensors_in(tree: object) -> list[torch.Tensor]:
    return [each for each in tree_leaves(tree) if isinstance(each, torch.Tensor)]


def absent(like: torch.Tensor) -> torch.Tensor:
    return like.new_empty(0, dtype=ABSENT)
