"""The streams that a compiled function chooses for parts of its work."""

from collections.abc import Callable
from typing import Any

import torch
from torch import fx
from torch._dynamo import graph_bytecode_inputs

from tegula.torch.backend.sizes import tensors_in


def stream_of(node: fx.Node) -> int | None:
    """Its number among Dynamo's objects, or None for the caller's stream."""
    number: int | None = node.meta.get("custom", {}).get("stream")
    return number


def on_stream(number: int, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    stream: Any = graph_bytecode_inputs.get_external_object_by_index(number)
    with stream:
        result = function(*args, **kwargs)
    # The graph drops a tensor after its last use, which may be long before eager would.
    for tensor in tensors_in((args, kwargs)):
        if not tensor.is_cpu:
            tensor.record_stream(stream)
    for tensor in tensors_in(result):
        if not tensor.is_cpu:
            tensor.record_stream(
                torch.get_device_module(tensor.device).current_stream(tensor.device)
            )
    return result
