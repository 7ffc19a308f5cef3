"""`with tg.profile() as p:`"""

import os
from typing import NamedTuple

from tegula import _core
from tegula.errors import InvalidValueError


class KernelProfile(NamedTuple):
    """The totals for the kernels that come from the same ops on the same lines."""

    name: str
    launches: int
    seconds: float
    bytes: float
    operations: float
    share_of_ceiling: float | None
    """None for a plan that was loaded from an export, whose bytes and operations are unknown."""


class profile:
    """A context that times the kernels that any thread launches in it. Print it for a table."""

    def __init__(self) -> None:
        self._recording: _core.Recording | None = None

    def __enter__(self) -> "profile":
        self._recording = _core.Recording()
        return self

    def __exit__(self, *exception: object) -> None:
        self._started().stop()

    def _started(self) -> _core.Recording:
        if self._recording is None:
            raise InvalidValueError("[profile] nothing is recorded; use `with tg.profile() as p:`")
        return self._recording

    @property
    def kernels(self) -> list[KernelProfile]:
        """The rows of the table, the slowest first."""
        return [KernelProfile(*row) for row in self._started().kernels()]

    def table(self) -> str:
        """Time, GB/s, GFLOP/s and share of the measured ceiling, for each kernel."""
        return self._started().table()

    def write_trace(self, path: str | bytes | os.PathLike[str] | os.PathLike[bytes]) -> None:
        """Writes JSON that Perfetto opens, with one lane for each thread and GPU."""
        self._started().write_trace(path)

    def __str__(self) -> str:
        return self.table()
