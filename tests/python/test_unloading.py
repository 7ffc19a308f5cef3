"""A kernel stays loaded for as long as something holds it, and no longer."""

import gc
import os
import re
from pathlib import Path

import numpy as np
import pytest

import cuda_device
import tegula as tg
from cuda_device import to_device, to_host
from test_cuda_runtime import FakeCuPy, driver_calls, fake_cupy, mock_setting, run_fresh

__all__ = ["fake_cupy"]
X = np.arange(6, dtype=np.float32)


def libraries():
    gc.collect()
    return set(re.findall(r"tegula-[0-9a-f]{64}", Path("/proc/self/maps").read_text()))


def shifted(by):
    return tg.jit(lambda x: x + by)


def test_a_kernel_goes_with_its_last_holder():
    before, descriptors = libraries(), len(os.listdir("/proc/self/fd"))
    first, second = shifted(0.8125), shifted(0.8125)
    first(X)
    plan = second.compile(X)
    assert len(libraries() - before) == 1
    assert len(os.listdir("/proc/self/fd")) == descriptors
    del first, second
    np.testing.assert_array_equal(plan(X), X + 0.8125)
    del plan
    assert libraries() <= before
    with tg.no_compile():
        np.testing.assert_array_equal(shifted(0.8125)(X), X + 0.8125)


def test_so_does_an_exports(tmp_path):
    shifted(0.8125).compile(X).export(tmp_path)
    before = libraries()
    first, second = tg.Plan.load(tmp_path), tg.Plan.load(tmp_path)
    assert len(libraries() - before) == 1
    del first
    np.testing.assert_array_equal(second(X)[0], X + 0.8125)
    del second
    assert libraries() <= before


@pytest.mark.cuda
@pytest.mark.skipif(cuda_device.ON_REAL_GPU, reason="needs the mock driver")
class TestOnTheGpu:
    """The mock aborts if a module is unloaded that a launch or a graph may still need."""

    @pytest.fixture
    def added_modules(self):
        def count():
            gc.collect()
            return cuda_device.driver().tegula_mock_live_modules()

        count()
        tg.synchronize()
        before = count()
        return lambda: count() - before

    def test_synchronize_unloads_dropped_kernels_and_exports(self, added_modules, tmp_path):
        x, held = to_device(X), shifted(0.8125)
        held.compile(x).export(tmp_path)
        for function in (held, shifted(0.6875), tg.Plan.load(tmp_path)):
            function(x)
        del function
        assert added_modules() == 3
        tg.synchronize()
        assert added_modules() == 1
        np.testing.assert_array_equal(to_host(held(x)), X + 0.8125)

    def test_later_work_on_each_stream_unloads_without_waiting(
        self, added_modules, fake_cupy, monkeypatch
    ):
        x, dropped = fake_cupy.asarray(X), shifted(0.8125)

        def launch_new_functions(stream):
            monkeypatch.setattr(FakeCuPy, "STREAM", stream)
            for _ in range(3):
                shifted(0.6875)(x)
            return added_modules()

        with driver_calls() as calls:
            for stream in (5, 6):
                monkeypatch.setattr(FakeCuPy, "STREAM", stream)
                dropped(x)
            del dropped
            assert added_modules() == 1
            assert launch_new_functions(5) == 2
            with mock_setting("events_are_late", 1):
                assert launch_new_functions(6) == 2
            assert launch_new_functions(6) == 1
        assert not any("Synchronize" in call.name for call in calls)

    def test_a_dropped_kernels_fault_is_still_raised(self, added_modules):
        x = to_device(X)
        others = [tg.jit(lambda x, i=i: tg.check(x[0] >= 0, f"other {i}")) for i in range(2)]
        others[0](x)
        tg.jit(lambda x: tg.check(x[0] > 0, "the dropped one"))(x)
        added_modules()
        others[1].compile(x)
        with pytest.raises(tg.Error, match="the dropped one"):
            tg.synchronize()
        for i, other in enumerate(others):
            other(to_device(X - 1))
            with pytest.raises(tg.Error, match=f"other {i}"):
                tg.synchronize()

    def test_a_captured_kernel_stays_but_is_not_loaded_twice(self):
        code = """
            cupy = sys.modules["cupy"] = FakeCuPy()
            x = cupy.asarray(X)
            for _ in range(3):
                with mock_setting("capturing_stream", cupy.STREAM):
                    tg.jit(lambda x: x + 1)(x)
                gc.collect()
                tg.synchronize()
                print(cuda_device.driver().tegula_mock_live_modules())
        """
        assert run_fresh(code).split() == ["1"] * 3
