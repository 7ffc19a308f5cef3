"""Calls that run Dynamo's graph in PyTorch, since no functional graph means the same."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from torch import fx
from torch.fx._lazy_graph_module import _LazyGraphModule

from tegula.torch import _report
from tegula.torch.backend.options import Options

Function = Callable[..., Any]


def _forward_of(graph: fx.GraphModule) -> Function:
    """A lazy module's own would print each error as well as raise it."""
    _LazyGraphModule.force_recompile(graph)
    return graph.forward


def fall_back(graph: fx.GraphModule, reason: str, options: Options) -> Function:
    fallbacks = [_report.Call("the whole graph", reason, 1)]
    options.allow(fallbacks)
    _report.add(_report.Graph("eager", [], [], fallbacks, 0.0))
    return _forward_of(graph)


def eager_on_overlap(
    graph: fx.GraphModule,
    compiled: Function,
    overlaps: Callable[[Sequence[Any]], bool],
    options: Options,
) -> Function:
    @functools.cache
    def eager() -> Function:
        return fall_back(graph, "an argument that it writes overlaps another", options)

    def run(*arguments: Any) -> Any:
        return (eager() if overlaps(arguments) else compiled)(*arguments)

    return run


def eager_until_accepted(graph: fx.GraphModule, compiled: Function) -> Function:
    """The real data settles a doubt: eager raises its own error, or the stand-ins were at fault."""
    current = _forward_of(graph)

    def run(*arguments: Any) -> Any:
        nonlocal current
        results = current(*arguments)
        current = compiled
        return results

    return run
