import pytest
import torch

import tegula.torch
from torch_glue.conftest import device, seeded  # noqa: F401


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()
    tegula.torch.report(clear=True)
