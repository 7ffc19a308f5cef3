"""What each instruction does to Python's state, in terms that hold for every version of Python.

While a function is traced, `watch.cpp` takes these steps on the operands that it finds.
"""

import dis
import enum
import re
import sys
import weakref
from collections.abc import Iterator, Sequence
from types import CodeType
from typing import NamedTuple


class Action(enum.IntEnum):
    """In the order of the C++ Action, which explains them."""

    LOAD_VARIABLE = 0
    STORE_VARIABLE = 1
    LOAD_CELL = 2
    STORE_CELL = 3
    LOAD_GLOBAL = 4
    STORE_GLOBAL = 5
    LOAD_ATTRIBUTE = 6
    STORE_ATTRIBUTE = 7
    LOAD_SUPER = 8
    LOAD_ITEM = 9
    STORE_ITEM = 10
    DELETE_ITEM = 11
    CONTAINS = 12
    CALL = 13
    CALL_WITH_NAMES = 14
    CALL_SPREAD = 15
    NAME = 16
    MEASURE = 17
    ITERATE = 18
    USE = 19
    MATCH = 20
    CHANGE = 21
    BEGIN = 22
    NEXT = 23
    GATHER = 24
    YIELD = 25
    IDENTIFY = 26


class Step(NamedTuple):
    offset: int
    action: Action
    number: int
    """A variable's slot, an operand's distance from the top of the stack, or their count."""
    name: object
    depth: int
    """Of the stack, where the interpreter does not say."""


_Effect = tuple[Action, int]

_FIXED: dict[str, Sequence[_Effect]] = {
    name: effects
    for names, effects in {
        "LOAD_GLOBAL LOAD_NAME LOAD_FROM_DICT_OR_GLOBALS": [(Action.LOAD_GLOBAL, 0)],
        "STORE_GLOBAL DELETE_GLOBAL STORE_NAME DELETE_NAME": [(Action.STORE_GLOBAL, 0)],
        "LOAD_ATTR LOAD_METHOD IMPORT_FROM": [(Action.LOAD_ATTRIBUTE, 0)],
        "STORE_ATTR DELETE_ATTR": [(Action.STORE_ATTRIBUTE, 0)],
        "LOAD_SUPER_ATTR": [(Action.LOAD_SUPER, 0)],
        "BINARY_SUBSCR": [(Action.LOAD_ITEM, 0)],
        "STORE_SUBSCR": [(Action.STORE_ITEM, 0)],
        "DELETE_SUBSCR": [(Action.DELETE_ITEM, 0)],
        "BINARY_SLICE": [(Action.ITERATE, 2)],
        "STORE_SLICE": [(Action.ITERATE, 3), (Action.CHANGE, 2)],
        "CONTAINS_OP": [(Action.CONTAINS, 0)],
        "IS_OP": [(Action.IDENTIFY, 0)],
        "TO_BOOL UNARY_NOT GET_LEN POP_JUMP_IF_TRUE POP_JUMP_IF_FALSE JUMP_IF_TRUE_OR_POP "
        "JUMP_IF_FALSE_OR_POP POP_JUMP_FORWARD_IF_TRUE POP_JUMP_FORWARD_IF_FALSE "
        "POP_JUMP_BACKWARD_IF_TRUE POP_JUMP_BACKWARD_IF_FALSE": [(Action.MEASURE, 0)],
        "UNPACK_SEQUENCE UNPACK_EX LIST_EXTEND SET_UPDATE DICT_UPDATE DICT_MERGE": [
            (Action.ITERATE, 0)
        ],
        "GET_ITER GET_YIELD_FROM_ITER": [(Action.NEXT, 0)],
        "FOR_ITER": [(Action.NEXT, int(sys.version_info >= (3, 15)))],
        "YIELD_VALUE": [(Action.YIELD, 0)],
        "MATCH_KEYS": [(Action.ITERATE, 1)],
        "MATCH_CLASS": [(Action.MATCH, 2)],
        "UNARY_NEGATIVE UNARY_POSITIVE UNARY_INVERT FORMAT_SIMPLE CONVERT_VALUE": [(Action.USE, 0)],
        "FORMAT_WITH_SPEC": [(Action.USE, 1)],
    }.items()
    for name in names.split()
}

_steps: weakref.WeakKeyDictionary[CodeType, list[Step]] = weakref.WeakKeyDictionary()


def steps_of(code: CodeType) -> list[Step]:
    """In the order of their offsets."""
    steps = _steps.get(code)
    if steps is None:
        steps = _steps[code] = list(_decode(code))
    return steps


def _decode(code: CodeType) -> Iterator[Step]:
    instructions = list(dis.get_instructions(code))
    depths = _stack_depths(code, instructions) if sys.version_info >= (3, 12) else {}
    starts = set(_statement_starts(instructions))
    prefix = None
    for instruction in instructions:
        # Before 3.12, an instruction that has a long argument is reported at its prefix.
        offset = instruction.offset if prefix is None or depths else prefix
        prefix = offset if instruction.opname == "EXTENDED_ARG" else None
        if instruction.offset in starts:
            yield Step(offset, Action.BEGIN, 0, None, 0)
        for action, number, name in _effects(code, instruction):
            yield Step(offset, action, number, name, depths.get(offset, 0))


def _statement_starts(instructions: Sequence[dis.Instruction]) -> Iterator[int]:
    """Cuts the code so that what a piece reads from the place that it writes goes nowhere else."""
    statements: list[list[dis.Instruction]] = [[]]
    for each in instructions:
        if each.is_jump_target:
            statements.append([])
        statements[-1].append(each)
        if each.opname.startswith(("STORE_", "POP_", "JUMP", "RESUME")):
            statements.append([])
    for statement in filter(None, statements):
        yield statement[0].offset
        if not any(_is_in_place(each.opname, each.argrepr) for each in statement):
            shares = ("CALL", "COPY", "DUP_", "SWAP", "ROT_", "UNPACK_")
            yield from (each.offset for each in statement if each.opname.startswith(shares))


def _is_in_place(op: str, symbol: str) -> bool:
    return op.startswith("INPLACE_") or (op == "BINARY_OP" and symbol.endswith("="))


def _effects(code: CodeType, instruction: dis.Instruction) -> Iterator[tuple[Action, int, object]]:
    op, argument = instruction.opname, instruction.arg or 0
    if op.endswith("DEREF"):
        slot = argument + (code.co_nlocals if sys.version_info < (3, 11) else 0)
        if op.startswith("STORE"):
            yield Action.NAME, 0, None
        yield Action.LOAD_CELL if "LOAD" in op else Action.STORE_CELL, slot, instruction.argval
    elif op == "LOAD_FAST_AND_CLEAR":
        yield Action.STORE_VARIABLE, argument, instruction.argval
    elif "_FAST" in op:
        # One instruction may do the work of two.
        verbs = re.findall(r"([A-Z]+)_FAST", op)
        slots = [argument] if len(verbs) == 1 else [argument >> 4, argument & 15]
        names = [instruction.argval] if len(verbs) == 1 else instruction.argval
        for verb, slot, name in zip(verbs, slots, names, strict=True):
            yield Action.LOAD_VARIABLE if verb == "LOAD" else Action.STORE_VARIABLE, slot, name
        if op.startswith("STORE"):
            yield Action.NAME, 0, None
    else:
        name = instruction.argval if instruction.opcode in dis.hasname else None
        for action, number in _FIXED.get(op) or _on_the_stack(op, argument, instruction.argrepr):
            yield action, number, name


def _on_the_stack(op: str, argument: int, symbol: str) -> Sequence[_Effect]:
    if op == "BINARY_OP" and symbol == "[]":
        return [(Action.LOAD_ITEM, 0)]
    if _is_in_place(op, symbol):
        return [(Action.USE, 0), (Action.CHANGE, 1)]
    if op.startswith("BINARY_") or op == "COMPARE_OP":
        return [(Action.USE, 0), (Action.USE, 1)]
    if op in ("LIST_APPEND", "SET_ADD", "MAP_ADD"):
        return [(Action.GATHER, argument + (op == "MAP_ADD"))]
    if op == "FORMAT_VALUE":
        return [(Action.USE, argument >> 2 & 1)]
    if op == "CALL_FUNCTION_EX":
        if sys.version_info >= (3, 14):
            return [(Action.CALL_SPREAD, 4)]
        return [(Action.CALL_SPREAD, 2 + (sys.version_info >= (3, 11)) + (argument & 1))]
    # Beside its arguments, a call has the callee, and in most forms a slot for `self`.
    return {
        "CALL": [(Action.CALL, argument + 2)],
        "CALL_METHOD": [(Action.CALL, argument + 2)],
        "CALL_FUNCTION": [(Action.CALL, argument + 1)],
        "CALL_KW": [(Action.CALL_WITH_NAMES, argument + 2)],
        "CALL_FUNCTION_KW": [(Action.CALL_WITH_NAMES, argument + 1)],
    }.get(op, ())


def _stack_depths(code: CodeType, instructions: Sequence[dis.Instruction]) -> dict[int, int]:
    """Before each instruction that can be reached, by its offset."""
    positions = {each.offset: position for position, each in enumerate(instructions)}
    handlers = dis.Bytecode(code).exception_entries  # type: ignore[attr-defined]
    pending = [(0, 0), *((each.target, each.depth + 1 + each.lasti) for each in handlers)]
    jumps = {*dis.hasjrel, *dis.hasjabs}
    depths: dict[int, int] = {}
    while pending:
        start, depth = pending.pop()
        for position in range(positions[start], len(instructions)):
            each = instructions[position]
            if each.offset in depths:
                break
            depths[each.offset] = depth
            if each.opcode in jumps:
                pending.append(
                    (each.argval, depth + dis.stack_effect(each.opcode, each.arg, jump=True))
                )
            if each.opname == "RETURN_GENERATOR":
                depth += 1  # the first value that it is sent
            elif each.opname.startswith(("RETURN_", "RAISE_", "RERAISE", "JUMP")):
                break
            else:
                depth += dis.stack_effect(each.opcode, each.arg, jump=False)
    return depths
