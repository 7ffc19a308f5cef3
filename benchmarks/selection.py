"""Top-k as a user would write it in Tegula, and in PyTorch."""

import torch

import tegula as tg
from peers import Workload

Top = tuple[torch.Tensor, torch.Tensor]


def top(k: int) -> Workload:
    @tg.jit
    def ours(x: tg.Tensor) -> tuple[tg.Tensor, tg.Tensor]:
        values, indices = tg.topk(x, k)
        return values, indices

    def theirs(x: torch.Tensor) -> Top:
        values, indices = torch.topk(x, k)
        return values, indices

    def check(arguments: list[torch.Tensor], result: Top) -> None:
        """PyTorch leaves ties open, so any index of an equal value will do."""
        (x,), (values, indices) = arguments, result
        assert torch.equal(values, x.sort(descending=True).values[:, :k])
        assert torch.equal(values, x.gather(1, indices))
        assert (indices.sort().values.diff() > 0).all()

    return Workload(f"Top {k}", ours, [theirs], lambda shape, data: data(shape), check)


TOP_8 = top(8)
