"""Results that share memory, where AOTAutograd would not rebuild them as they were."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from tegula.torch.backend.layouts import is_traced, storage_of


def first_places(results: Sequence[Any]) -> list[int]:
    """For each result, the place of the first that is the same tensor."""
    firsts: dict[int, int] = {}
    return [
        firsts.setdefault(id(x), place) if isinstance(x, torch.Tensor) else place
        for place, x in enumerate(results)
    ]


def with_identities(compiled: Callable[..., Any], places: Sequence[int]) -> Callable[..., Any]:
    """A view that is returned twice would be two, and a later `resize_` would change only one."""
    if list(places) == list(range(len(places))):
        return compiled

    def run(*arguments: Any) -> Any:
        results = compiled(*arguments)
        return [results[place] for place in places]

    return run


def has_detached_view(arguments: Sequence[torch.Tensor], results: Sequence[torch.Tensor]) -> bool:
    """Beside the view itself. To rebuild it, AOTAutograd would replay its views on that one."""
    plain = list(filter(is_traced, results))
    viewed = {storage_of(x) for x in plain if x.requires_grad and x._base is not None}
    viewed -= set(map(storage_of, filter(is_traced, arguments)))
    return any(not x.requires_grad and storage_of(x) in viewed for x in plain)
