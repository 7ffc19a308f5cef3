import copy

import pytest
import torch
from torch.utils._pytree import tree_leaves, tree_map_only

import tegula.torch


def compiled(function, dynamic=False, fullgraph=True, **options):
    options = {"strict": True, **options}
    return torch.compile(
        function, backend="tegula", dynamic=dynamic, fullgraph=fullgraph, options=options
    )


def copied(arguments):
    def duplicate(tensor):
        return tensor.detach().clone().requires_grad_(tensor.requires_grad)

    return tree_map_only(torch.Tensor, duplicate, arguments)


def with_gradients(function, arguments):
    """The results, the arguments afterwards, and their gradients for a fixed upstream one."""
    results = function(*arguments)
    tensors = [x for x in tree_leaves(results) if isinstance(x, torch.Tensor) and x.requires_grad]
    if tensors:
        seeded = torch.Generator().manual_seed(1)
        upstream = [torch.randn(x.shape, generator=seeded).to(x) for x in tensors]
        torch.autograd.backward(tensors, upstream)
    gradients = [x.grad for x in tree_leaves(arguments) if isinstance(x, torch.Tensor)]
    return results, arguments, gradients


def check(function, *arguments, **options):
    """Compares the function with eager, strides too, and returns the report."""
    actual = with_gradients(compiled(function, **options), copied(arguments))
    expected = with_gradients(function, copied(arguments))
    torch.testing.assert_close(actual, expected, check_stride=True, equal_nan=True)
    return tegula.torch.report(clear=True)


def plan_counts(report):
    return [len(graph.plans) for graph in report.graphs]


def norm_error(norm, run):
    """Of the weight's gradient, relative, on bfloat16 data whose mean is far from zero."""
    x, upstream = (torch.randn(2, 8, 8) + 70).bfloat16(), torch.randn(2, 8, 8).bfloat16()
    exact = copy.deepcopy(norm).cpu().double()
    (expected,) = torch.autograd.grad(exact(x.double()), exact.weight, upstream.double())
    y = run(x)
    assert y.dtype == torch.bfloat16
    (actual,) = torch.autograd.grad(y, norm.weight, upstream.to(y.device))
    return (actual.cpu() - expected).norm() / expected.norm()


def downloaded(kind, name):
    try:
        return kind.from_pretrained(name).eval()
    except OSError as error:
        pytest.skip(f"{name} cannot be downloaded: {error}")


def check_close(actual, expected):
    """Sums in another order move a result by some roundings of the largest."""
    torch.testing.assert_close(actual, expected, rtol=0, atol=2e-5 * expected.abs().max().item())
