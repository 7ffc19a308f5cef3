"""Holds a stream's worker back, so that tests can tell what waits without timing anything."""

import contextlib
import ctypes
import os
import threading

import pytest
import torch

from tegula.torch.device import _shim

needs_workers = pytest.mark.skipif(
    os.environ.get("TEGULA_TEST_GPU") == "1", reason="a GPU's streams have no workers"
)
_LIBC = ctypes.CDLL(None)


@contextlib.contextmanager
def stalled(stream):
    """The stream does nothing until the block ends, and has then done all.

    An operator's first call may wait for the stream, so make that beforehand.
    """
    semaphore = (ctypes.c_int64 * 8)()
    _LIBC.sem_init(semaphore, 0, 0)
    with stream:
        _shim.call("tegula_enqueue", _LIBC.sem_wait, semaphore)
    # A call that waits for the stream then fails its test, and does not hang it.
    rescue = threading.Timer(60, _LIBC.sem_post, [semaphore])
    rescue.start()
    try:
        yield stream
        assert not stream.query(), "something waited for the stream"
    finally:
        rescue.cancel()
        _LIBC.sem_post(semaphore)
        torch.tegula.synchronize()


def delayed(stream, microseconds=20_000):
    """For tests of a call that must wait, and would see unfinished work if it did not."""
    with stream:
        _shim.call("tegula_enqueue", _LIBC.usleep, ctypes.c_void_p(microseconds))
    return stream
