import os

import pytest
import torch

from device.processes import import_device

os.environ["TEGULA_REPLACE_CUDA"] = "1"
import_device()

# Not "auto", which would take the mock driver for a GPU once another module had pointed to it.
torch.tegula.set_option("memory", "cuda" if os.environ.get("TEGULA_TEST_GPU") == "1" else "host")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def option():
    """`torch.tegula.set_option`, undone after the test."""
    before = {}

    def change(name, value):
        before.setdefault(name, torch.tegula.get_option(name))
        torch.tegula.set_option(name, value)

    yield change
    for name, value in before.items():
        torch.tegula.set_option(name, value)


@pytest.fixture
def strict(option):
    """Makes a fallback to the host an error."""
    option("strict", True)


@pytest.fixture
def implements(option):
    """`torch.tegula.implements`, undone after the test."""
    from tegula.torch.device._dispatch.implementations import USERS

    option("machine", "auto")
    yield torch.tegula.implements
    USERS.clear()
