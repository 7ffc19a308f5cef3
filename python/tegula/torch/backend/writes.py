"""Writes, as AOTAutograd turns them into new values.

It computes the new value of a view, and then that of its base by undoing the view. The new base may
have other strides, and some views cannot be undone.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch._C._dynamo.guards import compute_overlapping_tensors
from torch._functorch import config
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.utils.weak import WeakIdKeyDictionary

from tegula.torch.backend.layouts import (
    has_layout,
    has_sizes,
    is_traced,
    laid_out,
    layout_of,
    storage_of,
)


class NotFunctionalError(Exception):
    """No functional graph would do what this one does."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason
        """Tracing adds to the message."""


def write_count(tensor: torch.Tensor) -> int:
    """Of all the views of its memory."""
    if not isinstance(tensor, FunctionalTensor):
        return 0
    return torch._functionalize_mutation_counter(tensor.elem)


def _is_expanded(tensor: torch.Tensor) -> bool:
    return any(
        statically_known_true(stride == 0) and not statically_known_true(size <= 1)
        for size, stride in zip(tensor.shape, tensor.stride(), strict=True)
    )


def require_apart(tensors: Sequence[torch.Tensor], written: int) -> None:
    """Of one storage, and the first few are written.

    An operator may see its own writes, but new values all come from old ones.
    """
    places = compute_overlapping_tensors(list(tensors), symbolic=True) if len(tensors) > 1 else ()
    if any(place < written for place in places):
        raise NotFunctionalError("an operator writes to a tensor that it takes twice")


def check_foreach(args: Sequence[Any]) -> None:
    """Of one that writes its first list. A tensor may be several operands of one step."""
    targets, others = list(filter(is_traced, args[0])), []
    for each in args[1:]:
        is_list = isinstance(each, list | tuple)
        pairs = zip(each, args[0], strict=False) if is_list else [(each, None)]
        others += [x for x, target in pairs if torch.is_tensor(x) and x is not target]
    by_storage: dict[int, tuple[list[Any], list[Any]]] = {storage_of(x): ([], []) for x in targets}
    for side, tensors in enumerate((targets, filter(is_traced, others))):
        for x in tensors:
            by_storage.get(storage_of(x), ([], []))[side].append(x)
    for written, read in by_storage.values():
        require_apart(written + read, len(written))


class Writes:
    def __init__(self) -> None:
        self._bases: dict[int, FunctionalTensor] = {}
        """By storage, the first tensor that was seen in it."""
        self._irreversible = WeakIdKeyDictionary()
        self._restrided: set[int] = set()
        """The storages that `as_strided` has looked into."""

    def note_call(
        self, name: str, operands: Sequence[torch.Tensor], results: Sequence[torch.Tensor]
    ) -> None:
        operands = list(filter(is_traced, operands))
        for tensor in (*operands, *filter(is_traced, results)):
            self._bases.setdefault(storage_of(tensor), tensor)  # type: ignore[arg-type]
            if _is_expanded(tensor):
                self._irreversible[tensor] = None
        if name.startswith("as_strided"):
            self._restrided.update(map(storage_of, operands))
        is_reversible = name not in ("unfold", "as_strided")
        sources = {storage_of(x) for x in operands if not is_reversible or x in self._irreversible}
        for tensor in filter(is_traced, results):
            if storage_of(tensor) in sources:
                self._irreversible[tensor] = None

    def require_reversible(self, tensor: torch.Tensor) -> None:
        if tensor in self._irreversible:
            raise NotFunctionalError("it writes through a view from expand, unfold or as_strided")

    def note_write(self, tensor: torch.Tensor) -> None:
        """After `note_call`."""
        if not is_traced(tensor):
            return
        self.require_reversible(tensor)
        base = self._bases[storage_of(tensor)]
        if base._base is not None or not has_sizes(base):
            return
        layout = layout_of(base)
        torch._functionalize_sync(base.elem)
        if not has_layout(base, layout) or has_layout(_value_of(base), layout):
            return
        with torch.no_grad():
            torch._functionalize_replace(base.elem, _value_of(laid_out(base.detach(), layout)))
        torch._functionalize_commit_update(base.elem)

    def check_argument(self, written: torch.Tensor, results: Sequence[torch.Tensor]) -> None:
        """At the end. Only its own elements are in its new value, which is then copied to it."""
        if not is_traced(written):
            return
        if storage_of(written) in self._restrided:
            raise NotFunctionalError("it calls as_strided on an argument that it writes")
        has_gaps = not has_sizes(written) or not has_layout(written, layout_of(written))
        for x in filter(is_traced, results):
            if x is not written and storage_of(x) == storage_of(written) and _is_lost(x, has_gaps):
                raise NotFunctionalError("it returns a view of an argument that it writes")


def _is_lost(view: Any, has_gaps: bool) -> bool:
    """Whether AOTAutograd would take a view of an argument, or its strides, from the new value."""
    if view.requires_grad and torch._functionalize_is_multi_output_view(view.elem):  # type: ignore[attr-defined]
        return True
    is_symbolic = torch._functionalize_is_symbolic(view.elem)
    return has_gaps and (is_symbolic or not config.view_replay_for_aliased_outputs)


def _value_of(tensor: torch.Tensor) -> torch.Tensor:
    assert isinstance(tensor, FunctionalTensor)
    return torch._from_functional_tensor(tensor.elem)
