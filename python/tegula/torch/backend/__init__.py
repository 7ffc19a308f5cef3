"""The `torch.compile` backend."""

import functools
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch import fx
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.partitioners import min_cut_rematerialization_partition

import tegula as tg
from tegula.errors import BY_KIND
from tegula.torch import _report
from tegula.torch.backend.options import Options
from tegula.torch.backend.partition import partition
from tegula.torch.backend.plan import compile_together
from tegula.torch.lowering.decompositions import decompositions


def backend(
    graph: fx.GraphModule,
    example_inputs: Sequence[Any],
    *,
    options: Mapping[str, object] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """What `torch.compile(model, backend="tegula")` calls for each graph that it captures."""
    chosen = Options.parse(options, mode)
    compiler = aot_autograd(
        inference_compiler=functools.partial(_compile, "inference", chosen),
        fw_compiler=functools.partial(_compile, "forward", chosen),
        bw_compiler=functools.partial(_compile, "backward", chosen),
        partition_fn=min_cut_rematerialization_partition,
        decompositions=decompositions(),
        keep_inference_input_mutations=True,
    )
    return compiler(graph, example_inputs)


# Eager raises a RuntimeError for most faults, so callers may catch one.
_AS_RUNTIME_ERROR: dict[type[tg.Error], type[tg.Error]] = {
    kind: type(kind.__name__, (kind, RuntimeError), {"__module__": kind.__module__})
    for kind in BY_KIND
    if not issubclass(kind, RuntimeError)
}


def _compile(
    role: str, options: Options, graph: fx.GraphModule, example_inputs: Sequence[Any]
) -> Callable[[list[Any]], Any]:
    start = time.perf_counter()
    module, plans, library_calls, fallbacks = partition(graph, options)
    if options.strict and fallbacks:
        listed = "".join(f"\n  {each}" for each in fallbacks)
        raise tg.CompileError(f"[torch.compile] strict is on, and these would fall back:{listed}")
    compiled = compile_together(plans)
    seconds = time.perf_counter() - start
    _report.add(_report.Graph(role, compiled, library_calls, fallbacks, seconds))
    forward = module.forward

    def run(arguments: list[Any]) -> Any:
        try:
            return forward(*arguments)
        except tg.Error as error:
            raise _AS_RUNTIME_ERROR.get(type(error), type(error))(*error.args) from None

    run._boxed_call = True  # type: ignore[attr-defined]
    return run
