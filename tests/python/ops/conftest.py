"""The targets that every op test runs on."""

import dataclasses

import numpy as np
import pytest

import tegula as tg
from cuda_device import ON_REAL_GPU
from gpu_calls import on_gpu


@dataclasses.dataclass(frozen=True)
class Cpu:
    """A target. Another needs only these members, and an entry in `TARGETS`."""

    isa: str | None = None
    is_simulated = False
    """Whether it runs so slowly that large cases must shrink."""

    def __str__(self):
        return f"cpu-{self.isa}" if self.isa else "cpu"

    def variants(self):
        """The ways in which this target generates arithmetic, for tests marked `every_isa`."""
        return [Cpu(isa) for isa in tg._core.supported_isas()]

    @property
    def repeats_another(self):
        """Whether a sibling variant already runs the calculator, which is the same for all."""
        return self.isa not in (None, tg._core.supported_isas()[-1])

    def call(self, function, arguments):
        """Runs compiled code on a dict of NumPy arrays and numbers, and waits for it.

        The results are NumPy arrays, and writes to the arguments show in them.
        """
        with pytest.MonkeyPatch.context() as patch:
            if self.isa:
                patch.setenv("TEGULA_ISA", self.isa)
            return function(arguments)


@dataclasses.dataclass(frozen=True)
class Cuda:
    repeats_another = True
    is_simulated = not ON_REAL_GPU

    def __str__(self):
        return "cuda"

    def variants(self):
        return [self]

    def call(self, function, arguments):
        # The target follows the arrays, so a case without any needs one.
        return on_gpu(function, {**arguments, "unused": np.zeros(1)})


TARGETS = [Cpu(), Cuda()]


def pytest_configure(config):
    config.addinivalue_line("markers", "every_isa: run on each instruction set of the target")
    config.addinivalue_line("markers", "every_product_unit: the same, and on the model of AMX")


def pytest_generate_tests(metafunc):
    if "target" not in metafunc.fixturenames:
        return
    targets = TARGETS
    has_products = metafunc.definition.get_closest_marker("every_product_unit")
    if has_products or metafunc.definition.get_closest_marker("every_isa"):
        targets = [variant for target in TARGETS for variant in target.variants()]
    if has_products:
        targets.append(Cpu("amx-model"))
    cases = [pytest.param(t, marks=[pytest.mark.cuda] * isinstance(t, Cuda)) for t in targets]
    metafunc.parametrize("target", cases, ids=str, indirect=True)


@pytest.fixture
def target(request):
    return request.param
