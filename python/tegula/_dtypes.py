"""Comparisons of a traced tensor's dtype that `==` cannot serve.

Our dtypes equal NumPy's and PyTorch's, but cannot be the same objects, nor hash as both do. Each
function here is called from C++ for the user's frame, which is the next one up.
"""

import dis
import functools
import inspect
import sys
from collections.abc import Iterator, Mapping, Set
from types import CodeType, FrameType

import numpy as np

from tegula._core import DType, is_dtype
from tegula.errors import TraceError

# As in `self.config.table`.
_LONGEST_CHAIN = 3


def refuse_missed_key(dtype: DType, own_hash: int) -> None:
    """For a dtype that is being hashed, and so perhaps looked up."""
    frame = sys._getframe(1)
    for value in _named_by(frame):
        if value is np.dtype and dtype.name in np.sctypeDict:
            value = np.dtype(dtype.name)
        for key in value if isinstance(value, (Mapping, Set)) else [value]:
            # NumPy's own dtypes do not find its scalar types either.
            is_foreign = not isinstance(key, (DType, type)) and is_dtype(key)
            if is_foreign and dtype == key and hash(key) != own_hash:
                raise _error(
                    frame,
                    f"as a key or in a set, {dtype} would not find {key!r}. Test with == or "
                    f"a tuple, or make the keys Tegula's dtypes, such as tg.{dtype.name}",
                )


def refuse_identity_test() -> None:
    """For a dtype that is being read."""
    frame = sys._getframe(1)
    if _is_ours(frame):
        return
    for line, module, name in _identity_tests(frame.f_code):
        other = inspect.getattr_static(frame.f_globals.get(module), name, None)
        if line == frame.f_lineno and not isinstance(other, (DType, type)) and is_dtype(other):
            raise _error(frame, f"a traced tensor's dtype never `is` {other}. Compare with ==")


@functools.lru_cache(maxsize=256)
def _identity_tests(code: CodeType) -> list[tuple[int, str, str]]:
    """The line, module and name of each `... is module.name`."""
    steps = list(dis.get_instructions(code))
    lines = {at: line for start, end, line in code.co_lines() for at in range(start, end)}
    return [
        (lines[test.offset] or 0, module.argval, name.argval)
        for module, name, test in zip(steps, steps[1:], steps[2:], strict=False)
        if (module.opname, name.opname, test.opname) == ("LOAD_GLOBAL", "LOAD_ATTR", "IS_OP")
    ]


def _named_by(frame: FrameType) -> Iterator[object]:
    """The variables of the frame, and what its code could reach from them by attributes."""
    if _is_ours(frame):
        return
    names = frame.f_code.co_names
    found = [*frame.f_locals.values(), *map(frame.f_globals.get, names)]
    seen: dict[int, object] = {}
    for _ in range(_LONGEST_CHAIN):
        fresh = {id(value): value for value in found if id(value) not in seen}
        seen |= fresh
        yield from fresh.values()
        found = [inspect.getattr_static(v, name, None) for v in fresh.values() for name in names]


def _is_ours(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).startswith("tegula.")


def _error(frame: FrameType, message: str) -> TraceError:
    return TraceError(f"[dtype] {message}\n  at {frame.f_code.co_filename}:{frame.f_lineno}")
