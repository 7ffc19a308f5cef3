"""The `torch.compile` backend."""

import functools
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import fx
from torch._dynamo.backends.common import aot_autograd
from torch._guards import TracingContext

import tegula as tg
from tegula.errors import BY_KIND
from tegula.torch import _report
from tegula.torch.backend.aliases import with_identities
from tegula.torch.backend.captures import Captures, objection_to_capture
from tegula.torch.backend.decompositions import mended_decompositions
from tegula.torch.backend.eager import eager_on_overlap, eager_until_accepted, fall_back
from tegula.torch.backend.memory import cut_for_memory
from tegula.torch.backend.options import Options
from tegula.torch.backend.overlap import overlap_test, set_apart
from tegula.torch.backend.partition import partition
from tegula.torch.backend.passes import prepare
from tegula.torch.backend.plan import compile_together, compile_when_called
from tegula.torch.backend.saving import split_joint
from tegula.torch.backend.tracing import Tracing
from tegula.torch.backend.writes import NotFunctionalError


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
        partition_fn=functools.partial(split_joint, _buffers(graph, example_inputs)),
        decompositions=mended_decompositions(),
        keep_inference_input_mutations=True,
    )
    tracing = Tracing()
    try:
        with tracing.watching(graph):
            compiled = compiler(graph, set_apart(example_inputs))
    except NotFunctionalError as error:
        return fall_back(graph, error.reason, chosen)
    compiled = with_identities(compiled, tracing.result_places)
    if overlaps := overlap_test(example_inputs, tracing.written):
        compiled = eager_on_overlap(graph, compiled, overlaps, chosen)
    return eager_until_accepted(graph, compiled) if tracing.is_in_doubt else compiled


def _buffers(graph: fx.GraphModule, examples: Sequence[Any]) -> set[int]:
    """The places of the arguments that are a module's buffers."""
    return {
        place
        for place, node in enumerate(graph.graph.find_nodes(op="placeholder"))
        if node.meta.get("tensor_dict", {}).get("_dynamo_static_input_type")
        and not isinstance(examples[place], torch.nn.Parameter)
    }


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
    is_training = role != "inference"
    prepare(graph, role, options)
    cuts = cut_for_memory(graph.graph, role == "backward") if is_training else set()
    module, plans, library_calls, fallbacks = partition(graph, options, cuts)
    for plan in plans if is_training else ():
        # A workspace that Tegula kept for the next step would add to this one's peak.
        plan.function._take_workspace_from_torch()
    options.allow(fallbacks)
    compiled = compile_when_called(plans) if options.tune else compile_together(plans)
    seconds = time.perf_counter() - start
    objection = objection_to_capture(graph.graph, fallbacks) if options.captures else ""
    _report.add(_report.Graph(role, compiled, library_calls, fallbacks, seconds, objection))
    forward = module.forward
    if options.captures and not objection:
        traced = TracingContext.get().fw_metadata if role == "forward" else None
        forward = Captures(forward, graph.graph, traced.num_forward if traced else None)

    def run(arguments: list[Any]) -> Any:
        try:
            return forward(arguments)
        except tg.Error as error:
            raise _AS_RUNTIME_ERROR.get(type(error), type(error))(*error.args) from None

    run._boxed_call = True  # type: ignore[attr-defined]
    return run
