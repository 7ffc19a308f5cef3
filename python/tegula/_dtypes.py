"""Uses of a traced tensor's dtype that `==` cannot serve.

Our dtypes equal NumPy's and PyTorch's, but cannot be the same objects, nor hash as both do. Each
function here is called from C++ for the user's frame, which is the next one up.
"""

import dis
import functools
import inspect
import sys
from collections.abc import Callable, Iterator, Mapping, Set
from types import CodeType, FrameType, ModuleType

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


def as_read(dtype: DType, is_called_from_torch: Callable[[], bool]) -> object:
    """What `x.dtype` gives. PyTorch takes only its own dtypes, so its users get those."""
    frame = sys._getframe(1)
    named = [
        (inspect.getattr_static(frame.f_globals.get(module), name, None), is_identity_test)
        for line, module, name, is_identity_test in _attributes_of_globals(frame.f_code)
        if line == frame.f_lineno
    ]
    twin = getattr(sys.modules.get("torch"), dtype.name, None)
    has_twin = dtype == twin and not any(
        is_dtype(other) and type(other) is not type(twin) for other, _ in named
    )
    if has_twin and _is_written_for_torch(frame) and is_called_from_torch():
        return twin
    for other, is_identity_test in named:
        if is_identity_test and not isinstance(other, (DType, type)) and is_dtype(other):
            raise _error(frame, f"this tensor's dtype never `is` {other}. Compare with ==")
    return dtype


def _is_written_for_torch(frame: FrameType) -> bool:
    """Whether the function names PyTorch, or else neither Tegula nor NumPy."""
    code = frame.f_code
    if "name" in code.co_names:
        return False
    if "torch" in (*code.co_varnames, *code.co_freevars):
        return True
    values = map(frame.f_globals.get, code.co_names)
    packages = {each.__name__.partition(".")[0] for each in values if type(each) is ModuleType}
    return "torch" in packages or not packages & {"tegula", "numpy"}


@functools.lru_cache(maxsize=256)
def _attributes_of_globals(code: CodeType) -> list[tuple[int, str, str, bool]]:
    """The line, module and name of each `module.name`, and whether `is` follows."""
    steps = list(dis.get_instructions(code))
    lines = {at: line for start, end, line in code.co_lines() for at in range(start, end)}
    return [
        (lines[name.offset] or 0, module.argval, name.argval, then.opname == "IS_OP")
        for module, name, then in zip(steps, steps[1:], steps[2:], strict=False)
        if (module.opname, name.opname) == ("LOAD_GLOBAL", "LOAD_ATTR")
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
