import os
import subprocess
import sys
import textwrap

import pytest

import tegula as tg
from tegula._core import supported_isas

# The device takes over `torch.accelerator` and must precede any backward pass, so its tests need a
# process of their own: `pytest tests/python/device`.
collect_ignore = ["device"]

# What is fused follows the cores and the caches, and many tests count kernels.
os.environ.setdefault("TEGULA_SCHEDULE_FOR", "zen3x2")


@pytest.fixture(params=supported_isas())
def isa(request, monkeypatch):
    """Each instruction set that this CPU has. It holds for functions compiled in the test."""
    monkeypatch.setenv("TEGULA_ISA", request.param)
    return request.param


@pytest.fixture
def threads():
    """`tg.set_num_threads`, undone after the test."""
    before = tg.get_num_threads()
    yield tg.set_num_threads
    tg.set_num_threads(before)


@pytest.fixture
def fresh_process(tmp_path):
    """Runs code in a new interpreter, with this test's own kernel cache, and gives its output."""

    def run(code, **environment):
        # The generic prelude is quick to precompile.
        settings = {"TEGULA_CACHE_DIR": str(tmp_path / "cache"), "TEGULA_ISA": "generic"}
        source = "import numpy as np, tegula as tg\n" + textwrap.dedent(code)
        done = subprocess.run(
            [sys.executable, "-c", source],
            env={**os.environ, **settings, **environment},
            capture_output=True,
            text=True,
            timeout=300,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    return run
