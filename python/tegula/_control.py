"""`parallel`, `loop` and `when` as Python statements."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from types import FrameType, TracebackType
from typing import TYPE_CHECKING, Any, overload

from tegula import _frames
from tegula._core import Region, Scalar, Tensor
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
    region = Region.parallel(frame.f_code.co_filename, frame.f_lineno, sizes, step)
    return _Iterations("parallel", region, frame)


def loop(start: "Integer", stop: "Integer | None" = None, step: "Integer" = 1) -> Iterable[Scalar]:
    """`for i in loop(start, stop, step)`: as `range`, but compiled, so bounds may come from data.

    State crosses iterations in tensors that are updated in place.
    """
    frame = sys._getframe(1)
    bounds = (0, start) if stop is None else (start, stop)
    region = Region.loop(frame.f_code.co_filename, frame.f_lineno, *bounds, step)
    return _Iterations("loop", region, frame)


class when:
    """`with when(cond):` runs the block if the scalar or 0-d tensor `cond` holds at run time."""

    def __init__(self, cond: "Operand") -> None:
        frame = sys._getframe(1)
        self._place = (frame.f_code.co_filename, frame.f_lineno)
        self._region = Region.when(*self._place, cond)
        self._before: dict[str, object] = {}

    def __bool__(self) -> bool:
        raise _error("when", self._place, "must stand in a with statement: `with tg.when(cond):`")

    def __enter__(self) -> None:
        self._before = _frames.own_variables(sys._getframe(1))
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
        _spend_changed(self._region, frame, [self._before])


class _Iterations:
    """Not a generator, which a second `for` would silently find empty."""

    def __init__(self, op: str, region: Region, frame: FrameType) -> None:
        self._op, self._region, self._frame = op, region, frame
        self._place = (frame.f_code.co_filename, frame.f_lineno)

    def __iter__(self) -> Iterator[Any]:
        earlier = [_frames.own_variables(self._frame)]
        while self._region.next():
            indices = self._region.indices()
            yield indices[0] if len(indices) == 1 else indices
            earlier.append(_frames.own_variables(self._frame))
        self._require_settled(*earlier[1:])
        _spend_changed(self._region, self._frame, earlier)

    def _require_settled(self, first: dict[str, object], second: dict[str, object]) -> None:
        """Equal traces are not enough: `count // 2` first differs in the third iteration."""
        for name, value in second.items():
            if name in first and _keeps_changing(first[name], value):
                raise _error(
                    self._op,
                    self._place,
                    f"the Python variable `{name}` differs from one iteration to the next, but "
                    "the body is compiled once. Compute such numbers from the loop variable, and "
                    "keep other state in a tensor that you update in place, `x[...] = ...`",
                )


def _error(op: str, place: tuple[str, int], message: str) -> TraceError:
    return TraceError(f"[{op}] {message}\n  at {place[0]}:{place[1]}")


def _keeps_changing(first: object, second: object) -> bool:
    if isinstance(first, tuple) and isinstance(second, tuple):
        return len(first) != len(second) or any(map(_keeps_changing, first, second))
    return _is_followed(second) and not _is_same(first, second)


def _is_followed(value: object) -> bool:
    """Whether this is a number or tensor whose later use would not be refused anyway."""
    return isinstance(value, (int, float, Scalar, Tensor)) and not Region.is_spent(value)


def _spend_changed(region: Region, frame: FrameType, earlier: list[dict[str, object]]) -> None:
    """Makes any use of a variable that the body rebound an error.

    After `count += 1` or `y = other` in a body, the variable holds what tracing left in it,
    whatever the body will do at run time. A tensor that the body made is refused without this.
    """
    changed = [
        name
        for name, value in _frames.own_variables(frame).items()
        if _is_followed(value)
        and any(name in old and not _is_same(old[name], value) for old in earlier)
    ]
    _frames.assign(frame, dict.fromkeys(changed, region.spent()))


def _is_same(a: object, b: object) -> bool:
    return a is b or (type(a) is type(b) and type(a) in (int, float) and repr(a) == repr(b))
