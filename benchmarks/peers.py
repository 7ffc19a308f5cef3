"""A workload, and its race against PyTorch eager and Inductor."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

import harness
from harness import duration, ratio

Tensor = torch.Tensor
Shape = tuple[int, ...]


class Data(NamedTuple):
    """Makes random tensors."""

    dtype: torch.dtype = torch.bfloat16
    device: str = "cpu"
    transposed: bool = False

    def __call__(self, *shapes: Shape) -> list[Tensor]:
        tensors = [torch.randn(shape, device=self.device).to(self.dtype) for shape in shapes]
        return [x.mT.contiguous().mT if self.transposed and x.ndim > 1 else x for x in tensors]


class Workload(NamedTuple):
    title: str
    ours: Callable[..., Any]
    formulations: Sequence[Callable[..., Any]]
    """In PyTorch. Each peer gets the best of them."""
    arguments: Callable[[Shape, Data], list[Tensor]]
    check: Callable[[list[Tensor], Any], None] | None = None
    """Of a result, given the arguments. By default, against the first formulation in f64."""
    sound_peer_results: int | None = None
    """How many of a peer's results that default looks at, if not all."""


class Times(NamedTuple):
    ours: float
    eager: float
    inductor: float
    copy: float
    in_graphs: "Times | None" = None
    """On a GPU: with each call captured in a CUDA graph, so that no Python is timed."""

    @property
    def speed_up(self) -> float:
        return min(self.eager, self.inductor) / self.ours

    def cells(self) -> list[str]:
        """Those of `header`."""
        own = [*map(duration, self[:3]), ratio(self.speed_up)]
        return own + (self.in_graphs.cells() if self.in_graphs else [])


def header(device: str) -> list[str]:
    names = ["Tegula", "Eager", "Inductor", "Speed-up on best peer"]
    return names + [f"{name}, in graphs" for name in names if device == "cuda"]


def captured(call: Callable[[], object]) -> Callable[[], object]:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        call()
    return graph.replay


def as_tuple(results: Any) -> tuple[Tensor, ...]:
    return results if isinstance(results, tuple) else (results,)


def inductor(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compiled afresh for one static shape, which is Inductor's fastest code."""
    return torch.compile(function, dynamic=False, fullgraph=True)


def with_contiguous_results(function: Callable[..., Any]) -> Callable[..., Any]:
    """As Tegula's are. PyTorch's own may lie as its inputs do."""
    return lambda *arguments: tuple(x.contiguous() for x in as_tuple(function(*arguments)))


def check_all(workload: Workload, arguments: list[Tensor], results: dict[str, Any]) -> None:
    if workload.check:
        for result in results.values():
            workload.check(arguments, result)
        return
    exact = (x.double() if x.is_floating_point() else x for x in arguments)
    expected = as_tuple(workload.formulations[0](*exact))
    error = 2e-2 if arguments[0].itemsize == 2 else 1e-4
    for name, result in results.items():
        count = None if name == "ours" else workload.sound_peer_results
        for got, wanted in zip(as_tuple(result)[:count], expected[:count], strict=True):
            # f16 holds the weights of a long softmax only as subnormals.
            least = torch.finfo(got.dtype).tiny * torch.finfo(got.dtype).eps
            margin = error * wanted.abs().mean().item() + least
            torch.testing.assert_close(got.double(), wanted.double(), rtol=error, atol=margin)


def compare(workload: Workload, shape: Shape, data: Data, rounds: int = harness.ROUNDS) -> Times:
    torch.compiler.reset()
    with torch.device(data.device):
        arguments = workload.arguments(shape, data)
    functions = {"ours": workload.ours}
    for number, given in enumerate(workload.formulations):
        formulation = with_contiguous_results(given) if data.transposed else given
        functions |= {f"eager {number}": formulation, f"inductor {number}": inductor(formulation)}
    contenders: dict[str, Callable[[], object]] = {
        name: functools.partial(function, *arguments) for name, function in functions.items()
    }
    check_all(workload, arguments, {name: run() for name, run in contenders.items()})

    moved_bytes = sum(tensor.nbytes for tensor in (*arguments, *as_tuple(contenders["ours"]())))
    contenders["copy"] = torch.ones(moved_bytes // 8, device=data.device).clone
    wait = torch.cuda.synchronize if data.device == "cuda" else lambda: None

    def best(calls: dict[str, Callable[[], object]]) -> Times:
        times = harness.race(calls, wait, rounds)
        ours, eager, compiled, copy = (
            min(times[name] for name in times if name.startswith(kind))
            for kind in ("ours", "eager", "inductor", "copy")
        )
        return Times(ours, eager, compiled, copy)

    plain = best(contenders)
    if data.device != "cuda":
        return plain
    return plain._replace(in_graphs=best({name: captured(c) for name, c in contenders.items()}))
