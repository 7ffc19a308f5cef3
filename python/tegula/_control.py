"""`parallel`, `loop` and `when` as Python statements."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from types import TracebackType
from typing import TYPE_CHECKING, Any, overload

from tegula import _frames
from tegula._core import Region, Scalar
from tegula.errors import TraceError

if TYPE_CHECKING:
    from tegula.ops import Integer, Operand


@overload
def parallel(sizes: "Integer", step: "Integer" = 1) -> Iterable[Scalar]: ...
@overload
def parallel(
    sizes: "Sequence[Integer]", step: "Integer | Sequence[Integer]" = 1
) -> Iterable[Any]: ...
def parallel(
    sizes: "Integer | Sequence[Integer]", step: "Integer | Sequence[Integer]" = 1
) -> Iterable[Any]:
    """`for i, j in parallel((m, n), step=(1, 64))`: independent iterations, as one kernel.

    Each index runs from 0 to its size, by its step. One size gives one index. No iteration may
    touch what another writes, except through `atomic_`; `.reference` and `.verify` check that.
    """
    frame = sys._getframe(1)
    return _Iterations(Region.parallel(frame.f_code.co_filename, frame.f_lineno, sizes, step))


def loop(start: "Integer", stop: "Integer | None" = None, step: "Integer" = 1) -> Iterable[Scalar]:
    """`for i in loop(start, stop, step)`: as `range`, but compiled, so bounds may come from data.

    State crosses iterations in tensors that are updated in place.
    """
    frame = sys._getframe(1)
    bounds = (0, start) if stop is None else (start, stop)
    return _Iterations(Region.loop(frame.f_code.co_filename, frame.f_lineno, *bounds, step))


class when:
    """`with when(cond):` runs the block if the scalar or 0-d tensor `cond` holds at run time."""

    def __init__(self, cond: "Operand") -> None:
        frame = sys._getframe(1)
        self._place = (frame.f_code.co_filename, frame.f_lineno)
        self._region = Region.when(*self._place, cond)

    def __bool__(self) -> bool:
        raise _error("when", self._place, "must stand in a with statement: `with tg.when(cond):`")

    def __enter__(self) -> None:
        self._region.next()

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if kind is not None:
            return
        frame = sys._getframe(1)
        if (line := _frames.early_exit(frame, self._place[1])) is not None:
            raise _error(
                "when",
                (self._place[0], line),
                "the body cannot be left by break, continue or return, which would be taken "
                "whatever the condition. Put what should be skipped under the opposite condition",
            )
        self._region.next()


class _Iterations:
    """Not a generator, which a second `for` would silently find empty."""

    def __init__(self, region: Region) -> None:
        self._region = region

    def __iter__(self) -> Iterator[Any]:
        while self._region.next():
            indices = self._region.indices()
            yield indices[0] if len(indices) == 1 else indices


def _error(op: str, place: tuple[str, int], message: str) -> TraceError:
    return TraceError(f"[{op}] {message}\n  at {place[0]}:{place[1]}")
