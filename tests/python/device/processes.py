"""Tests that need a process in which the device has not been imported."""

import functools
import importlib
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor

# Its processes are forked from one that has PyTorch loaded, which saves seconds on each.
CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(["pytest", "torch", "tegula.torch"])


def _run(module, name, environment, arguments):
    os.environ.update(environment)
    try:
        getattr(importlib.import_module(module), name).__wrapped__(**arguments)
    except Exception:
        raise
    except BaseException as failure:  # pytest's own, which cannot be pickled
        raise AssertionError(str(failure)) from failure


def in_new_process(**environment):
    """The test's module must not import the device, and its arguments must be picklable."""

    def decorate(test):
        @functools.wraps(test)
        def run(**arguments):
            with ProcessPoolExecutor(1, CONTEXT) as pool:
                pool.submit(_run, test.__module__, test.__name__, environment, arguments).result()

        return run

    return decorate


def import_device():
    importlib.import_module("tegula.torch.device")
