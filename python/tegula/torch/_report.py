"""What `torch.compile` made of each graph."""

from typing import NamedTuple

import tegula as tg


class Call(NamedTuple):
    """An op that runs in PyTorch."""

    op: str
    reason: str
    times: int
    """How often it occurs in the graph."""

    def __str__(self) -> str:
        return f"{self.op}{f' ({self.times} times)' if self.times > 1 else ''}: {self.reason}"


class Graph(NamedTuple):
    role: str
    """One of "inference", "forward" and "backward"."""
    plans: list[tg.Plan]
    """In the order of their calls. `explain()` says what each kernel does."""
    library_calls: list[Call]
    fallbacks: list[Call]
    compile_seconds: float
    """From the ATen graph to loaded kernels; PyTorch's tracing is not in it."""
    not_captured: str = ""
    """Why not, if `mode="reduce-overhead"` asked for a CUDA graph."""

    @property
    def kernels(self) -> list[tg.Kernel]:
        return [kernel for plan in self.plans for kernel in plan.kernels]

    def __str__(self) -> str:
        kernels = self.kernels
        distinct = len({kernel.source for kernel in kernels})
        lines = [
            f"{self.role} graph: {_counted(len(self.plans), 'plan')}, "
            f"{_counted(len(kernels), 'kernel')} ({distinct} distinct), "
            f"compiled in {self.compile_seconds:.2f} s",
            *(f"  library call {call}" for call in self.library_calls),
            *(f"  fallback {call}" for call in self.fallbacks),
        ]
        if self.not_captured:
            lines.append(f"  not a CUDA graph: {self.not_captured}")
        return "\n".join(lines)


class Report(NamedTuple):
    graphs: list[Graph]

    @property
    def kernels(self) -> list[tg.Kernel]:
        return [kernel for graph in self.graphs for kernel in graph.kernels]

    @property
    def library_calls(self) -> list[Call]:
        return [call for graph in self.graphs for call in graph.library_calls]

    @property
    def fallbacks(self) -> list[Call]:
        return [call for graph in self.graphs for call in graph.fallbacks]

    def __str__(self) -> str:
        return "\n".join(map(str, self.graphs)) or "no graph has been compiled"

    def __repr__(self) -> str:
        return str(self)


_graphs: list[Graph] = []


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def add(graph: Graph) -> None:
    _graphs.append(graph)


def report(*, clear: bool = False) -> Report:
    """The kernels, library calls and fallbacks of the graphs that `torch.compile` has given Tegula.

    With `clear`, the next report starts after this one. Print it for a summary.
    """
    made = Report(_graphs.copy())
    if clear:
        del _graphs[: len(made.graphs)]
    return made
