"""The named tuples that Tegula returns."""

from typing import Any, NamedTuple


class ValuesAndIndices(NamedTuple):
    """The extremes along a dim, and where they are."""

    values: Any
    indices: Any


class Stats(NamedTuple):
    """This process's counts."""

    compiles: int
    """Kernels built by a compiler."""
    cache_hits: int
    """Kernels that a new plan found already built, in memory or on disk."""
    launches: int
    """Kernels run."""
