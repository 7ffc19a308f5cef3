"""What a call of a jit function asks of Dynamo while it is traced: guards, breaks, no cache."""

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

import torch

import tegula as tg
from tegula import _core


def dynamo_frame() -> Any:
    """None unless Dynamo itself is running a node. A backend's runs come after it has left."""
    if "torch._dynamo" not in sys.modules or torch._dynamo.utils.get_current_node() is None:
        return None
    return torch._dynamo.symbolic_convert.InstructionTranslator.current_tx()


@contextlib.contextmanager
def breaking_the_graph() -> Iterator[None]:
    """After an error the call runs outside the graph, where it works or gives its own."""
    try:
        yield
    except tg.Error as error:
        if dynamo_frame() is None:
            raise
        torch._dynamo.exc.unimplemented(
            gb_type="A jit function cannot join the graph",
            context="",
            explanation=str(error),
            hints=[],
        )


def _is_never_cached() -> None:
    """AOTAutograd caches no graph that calls a plain function."""


def keep_out_of_cache() -> None:
    """For a graph that will name an operator which only its tracing registers."""
    frame = dynamo_frame()
    node = frame and torch._dynamo.utils.get_current_node()
    if node and isinstance(node.target, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
        frame.output.root_tracer.create_proxy("call_function", _is_never_cached, (), {})


def guard(name: str, state: _core.State) -> None:
    """Any other tracer takes the state as it is now, as it does the model's own."""
    if not state.holds:
        raise tg.TraceError(
            f"[{name}] changes {state.what_changed()}, which it also reads, so each call differs "
            "and a graph cannot hold it"
        )
    if (frame := dynamo_frame()) is None:
        return
    from torch._dynamo import guards, source

    output = frame.output
    pending = set(_pending_changes(output.side_effects))
    for holder, key in state.places():
        named = (key,) if isinstance(key, str) else ()
        if {(id(holder), None), *((at, k) for k in named for at in (id(holder), None))} & pending:
            raise tg.TraceError(
                f"[{name}] reads Python state that the compiled code has just changed, and that "
                "Dynamo writes only afterwards. Pass it as an argument"
            )
    held = source.GlobalSource(output.install_global_by_id("__tegula_state", state))
    holds = source.AttrSource(held, "holds")
    guards.install_guard(holds.make_guard(guards.GuardBuilder.EQUALS_MATCH))


def _pending_changes(effects: Any) -> Iterator[tuple[int | None, str | None]]:
    """The id of a holder and a name. A global has no holder, and a container or a cell no name."""
    for place, variable in effects.id_to_variable.items():
        if not effects.is_modified(variable):
            continue
        names = list(effects.store_attr_mutations.get(variable, ()))
        if not names or names == ["cell_contents"]:
            yield place, None
        # A real object's attributes lie in its dict, and a class's in one that has no name.
        value = getattr(variable, "value", None)
        holder = (
            None if value is None or isinstance(value, type) else getattr(value, "__dict__", value)
        )
        for name in names:
            yield from ((place, name), (None if holder is None else id(holder), name))
