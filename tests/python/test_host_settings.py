"""Tegula follows the host's count of threads, and none of its floating-point settings."""

import ctypes
import platform
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest
import torch

import tegula as tg


@contextmanager
def flushing():
    assert torch.set_flush_denormal(True)
    yield
    assert np.float32(1e-30) * np.float32(1e-10) == 0, "the caller lost its setting"


@contextmanager
def rounding_upward():
    libm = ctypes.CDLL("libm.so.6")
    upward = {"x86_64": 0x800, "aarch64": 0x400000}[platform.machine()]
    assert libm.fesetround(upward) == 0
    yield
    assert libm.fegetround() == upward, "the caller lost its setting"


@pytest.mark.parametrize("setting", [flushing, rounding_upward])
def test_floating_point_settings_change_no_result(setting):
    x = np.linspace(1, 3, 7, dtype=np.float32)
    tiny, scales = np.float32(1e-40), [1e-310, 2e-310, 0.0, 0.7]

    def function(x, scale):
        wide = tg.cast(x, tg.float64) * (scale / 3 if scale > 0 else 1)
        return x * 0.7, x * tiny, x * 1e-41, wide

    def results():
        with setting():
            jitted = tg.jit(function)
            ways = [way(x, 0.7) for way in (jitted, jitted.reference)]
            return ways, [jitted(x, scale)[3] for scale in scales]

    # The settings end with the thread.
    with ThreadPoolExecutor(1) as thread:
        ways, scaled = thread.submit(results).result()
    wide = [x.astype(np.float64) * (scale / 3 if scale > 0 else 1) for scale in scales]
    np.testing.assert_array_equal(scaled, wide)
    for way in ways:
        np.testing.assert_array_equal(way[:3], [x * 0.7, x * tiny, x * 1e-41])


def test_a_new_thread_has_pytorchs_count(fresh_process):
    code = """
        import threading, torch
        for count in (1, 3):
            torch.set_num_threads(count)
            thread = threading.Thread(target=lambda: print(tg.get_num_threads()))
            thread.start()
            thread.join()
    """
    assert fresh_process(code, OMP_NUM_THREADS="2").split() == ["1", "3"]
