import pytest
import torch

import tegula.torch  # noqa: F401
from cuda_device import ON_REAL_GPU

NEEDS_GPU = [
    pytest.mark.cuda,
    pytest.mark.skipif(not ON_REAL_GPU, reason="needs TEGULA_TEST_GPU=1"),
]


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=NEEDS_GPU)])
def device(request):
    return request.param


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
