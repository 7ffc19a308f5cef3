"""The profiler's counts and formats. How long anything takes is not tested."""

import json
import threading

import numpy as np
import pytest

import tegula as tg
from gpu_calls import on_gpu

from . import hostile

X = np.ones((300, 2000), np.float32)


@tg.jit
def layer(x, w):
    return (x @ w).sum(-1)


def test_each_kernel_has_its_launches_bytes_and_operations():
    w = np.ones((2000, 50), np.float32)
    layer(X, w)
    with tg.profile() as outer:
        layer(X, w)
        with tg.profile() as inner:
            layer(X[:7], w)
    layer(X, w)

    product, total = sorted(outer.kernels)
    assert product.name.startswith("matmul (test_profile.py:")
    assert (product.launches, total.launches) == (2, 2)
    assert product.operations == 2 * 307 * 2000 * 50
    assert product.bytes == 4 * (307 * 2000 + 2 * w.size + 307 * 50)
    assert (total.operations, total.bytes) == (307 * 50, 4 * 307 * 51)
    assert product.share_of_ceiling > 0
    assert [row.launches for row in inner.kernels] == [1, 1]

    header, *lines = str(outer).splitlines()
    assert header.split()[-4:] == ["GB/s", "GFLOP/s", "ceiling", "kernel"]
    for line, row in zip(lines, outer.kernels, strict=True):
        rates = [f"{count / row.seconds * 1e-9:.1f}" for count in (row.bytes, row.operations)]
        assert line.split(maxsplit=6)[3:] == [*rates, f"{row.share_of_ceiling:.2f}", row.name]


def test_the_trace_has_a_lane_for_each_thread(tmp_path, threads):
    threads(3)
    double = tg.jit(hostile.function_in(tmp_path))
    with tg.profile() as profile:
        double(X)
        other = threading.Thread(target=double, args=(X[:1],))
        other.start()
        other.join()
    profile.write_trace(tmp_path / "trace.json")

    events = json.loads((tmp_path / "trace.json").read_bytes())["traceEvents"]
    spans = [event for event in events if event["ph"] == "X"]
    lanes = {event["tid"] for event in events if event["name"] == "thread_name"}
    assert len(lanes) == len(spans) == 4
    assert {span["tid"] for span in spans} == lanes > {other.native_id, threading.get_native_id()}
    assert {span["name"] for span in spans} == {f"mul ({hostile.SHOWN}:3)"}
    assert spans[-1]["ts"] > max(span["ts"] + span["dur"] for span in spans[:-1])
    assert hostile.SHOWN in profile.table()


def test_a_loaded_plan_has_only_times(tmp_path):
    tg.jit(lambda x: x * 2).compile(X).export(tmp_path)
    with tg.profile() as profile:
        tg.Plan.load(tmp_path)(X)
    ((_, launches, seconds, *counts),) = profile.kernels
    assert (launches, seconds > 0, counts) == (1, True, [0, 0, None])


@pytest.mark.cuda
def test_a_gpu_has_a_lane_of_its_own(tmp_path):
    with tg.profile() as profile:
        on_gpu(tg.jit(lambda x: x * 2), X[:2])
    (row,) = profile.kernels
    assert row.name.endswith("on cuda:0")
    assert (row.bytes, row.share_of_ceiling > 0) == (2 * X[:2].nbytes, True)
    profile.write_trace(tmp_path / "trace.json")
    assert json.loads((tmp_path / "trace.json").read_text())["traceEvents"][1]["args"] == {
        "name": "cuda:0"
    }


def test_mistakes_are_clear(tmp_path):
    with pytest.raises(ValueError, match="nothing is recorded"):
        tg.profile().table()
    with tg.profile() as profile:
        pass
    assert str(profile) == "no kernel was launched\n"
    with pytest.raises(tg.FileError, match="cannot write .*missing"):
        profile.write_trace(tmp_path / "missing" / "trace.json")
    with pytest.raises(TypeError, match="must be a path"):
        profile.write_trace(None)
