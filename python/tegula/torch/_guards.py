"""Ties a graph of Dynamo's to the Python state that a jit function in it has read."""

import sys
from collections.abc import Iterator
from typing import Any

import tegula as tg
from tegula import _core


def guard(name: str, state: _core.State) -> None:
    """Any other tracer takes the state as it is now, as it does the model's own."""
    if not state.holds:
        raise tg.TraceError(
            f"[{name}] changes {state.what_changed()}, which it also reads, so each call differs "
            "and a graph cannot hold it"
        )
    if "torch._dynamo" not in sys.modules:
        return
    from torch._dynamo import guards, source, symbolic_convert, utils

    # Dynamo's own runs of a node; the backend's come after it has left the frame.
    if utils.get_current_node() is None:
        return
    output = symbolic_convert.InstructionTranslator.current_tx().output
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
        is_instance = hasattr(value, "__dict__") and not isinstance(value, type)
        for name in names:
            yield from ((place, name), (id(vars(value)) if is_instance else None, name))
