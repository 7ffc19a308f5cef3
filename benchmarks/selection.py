"""Top-k as a user would write it in Tegula, and in PyTorch."""

import torch

import tegula as tg
from peers import Workload


@tg.jit
def top_8(x: tg.Tensor) -> tuple[tg.Tensor, tg.Tensor]:
    values, indices = tg.topk(x, 8)
    return values, indices


def torch_top_8(x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    values, indices = torch.topk(x, 8)
    return values, indices


def check_top_8(arguments: list[torch.Tensor], result: tuple[torch.Tensor, torch.Tensor]) -> None:
    """PyTorch leaves ties open, so any index of an equal value will do."""
    (x,), (values, indices) = arguments, result
    assert torch.equal(values, x.sort(descending=True).values[:, :8])
    assert torch.equal(values, x.gather(1, indices))
    assert (indices.sort().values.diff() > 0).all()


TOP_8 = Workload("Top 8 of 256", top_8, [torch_top_8], lambda shape, data: data(shape), check_top_8)
