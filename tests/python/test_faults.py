"""Crowds, kills, interrupts, damage and exhaustion. The C++ tests have the cache's own faults."""

import os
import shlex
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
import torch

import tegula as tg

CALL = "print(tg.jit(lambda x: (x * 3).sum())(np.arange(5.0)))"


@pytest.fixture
def start(tmp_path):
    """As `fresh_process`, but it does not wait. Each process leads a group of its own."""
    started = []

    def run(code, **settings):
        environment = {"TEGULA_CACHE_DIR": str(tmp_path / "cache"), "TEGULA_ISA": "generic"}
        command = [sys.executable, "-c", f"import numpy as np, tegula as tg\n{code}"]
        options = {"stdout": subprocess.PIPE, "text": True, "start_new_session": True}
        started.append(
            subprocess.Popen(command, env=os.environ | environment | settings, **options)
        )
        return started[-1]

    yield run
    for process in started:
        process.kill()


@pytest.fixture
def stalling_compiler(tmp_path):
    """The setting for a compiler that writes half a library once, and then hangs; and a wait."""
    script = tmp_path / "compiler"
    script.write_text("""#!/bin/sh
g++ "$@" || exit
for word; do case $word in *.so) library=$word;; esac; done
if [ -n "$library" ] && [ ! -e "$0.stalled" ]; then
  truncate -s 5000 "$library" && touch "$0.stalled" && exec sleep 600
fi
""")
    script.chmod(0o700)

    def wait(process):
        while not script.with_suffix(".stalled").exists():
            assert process.poll() is None
            time.sleep(0.01)

    return {"CXX": shlex.quote(str(script))}, wait


def test_sixteen_processes_compile_into_one_empty_cache(start, fresh_process):
    processes = [start(CALL) for _ in range(16)]
    assert [process.communicate()[0] for process in processes] == ["30.0\n"] * 16
    assert fresh_process(f"with tg.no_compile(): {CALL}") == "30.0"


def test_a_process_killed_in_a_compile_leaves_nothing_that_is_loaded(start, stalling_compiler):
    compiler, wait = stalling_compiler
    victim = start(CALL, **compiler)
    wait(victim)
    os.killpg(victim.pid, signal.SIGKILL)
    victim.wait()
    assert start(f"{CALL}; print(tg.stats().compiles)", **compiler).communicate()[0] == "30.0\n1\n"


@pytest.mark.parametrize("send", [os.killpg, os.kill], ids=["terminal", "notebook"])
def test_ctrl_c_stops_a_compile_and_the_next_call_works(start, stalling_compiler, tmp_path, send):
    compiler, wait = stalling_compiler
    code = f"""
import signal
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    {CALL}
except KeyboardInterrupt as error:
    print("interrupted", error.__context__)
{CALL}
"""
    process = start(code, **compiler)
    wait(process)
    send(process.pid, signal.SIGINT)
    assert process.communicate(timeout=120)[0] == "interrupted None\n30.0\n"
    assert not list(tmp_path.glob("cache/tegula-work/*"))


def double(batch):
    return tg.mul(torch.stack(batch), 2)


def test_data_loader_workers_run_kernels_after_threaded_work(threads):
    threads(2)
    rows = torch.arange(8 * 200_000.0).view(8, -1)
    expected = tg.mul(rows, 2)
    options = {"num_workers": 2, "multiprocessing_context": "fork", "timeout": 120}
    loader = torch.utils.data.DataLoader(rows, batch_size=2, collate_fn=double, **options)
    assert torch.equal(torch.cat(list(loader)), expected)


@pytest.mark.parametrize("framework", [np.asarray, torch.as_tensor])
@pytest.mark.parametrize("is_result", [True, False])
def test_a_failed_allocation_is_an_error_and_the_function_still_works(framework, is_result):
    @tg.jit
    def function(x, count: tg.Size):
        wide = tg.cumsum(x.expand(count, 2), 0)
        return wide if is_result else wide[count - 1 :] + wide[:1]

    x = framework(np.ones((1, 2)))
    with pytest.raises(tg.OutOfMemoryError):
        function(x, 2**50)
    assert function(x, 3)[-1].tolist() == [3.0 + (not is_result)] * 2


def test_a_matmul_reaches_past_two_to_the_31():
    # Untouched zero pages cost no memory.
    tall = np.zeros((2**15 + 3, 2**16), np.int8)
    tall[-1, -2:], tall[0, 0] = (3, 4), 5
    product = tg.matmul(tall, np.full((2**16, 1), 2, np.int8))[:, 0]
    assert (product[0], product[-1], np.count_nonzero(product)) == (10, 14, 2)


def test_a_hundred_thousand_calls_take_no_more_memory(fresh_process):
    code = """
        @tg.jit
        def function(x, divisor, options):
            return {"scaled": x / x.amax(0) * options["scale"], "rest": 7 // divisor}, x.shape[0]

        def peak_after(count):
            for turn in range(count):
                try:
                    function(np.ones((turn % 9 + 1, 70)), np.array([turn % 10]), {"scale": 0.5})
                except ZeroDivisionError:
                    pass
            return int(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0])

        before = peak_after(2000)
        print(peak_after(100_000) - before)
    """
    # In KB: less than the smallest allocation for one call in ten.
    assert int(fresh_process(code)) < 200


def test_too_many_ops_dims_or_levels_are_refused():
    def endless(x):
        while True:
            x = tg.erf(x.softmax(0))

    def nested(x, depth=17):
        for _ in tg.loop(2) if depth else ():
            nested(x, depth - 1)

    with pytest.raises(ValueError, match=r"1000000 primitive(.|\n)*tg.loop(.|\n)*test_faults.py"):
        tg.jit(endless)(np.ones(2))
    with pytest.raises(ValueError, match="nested only 16 deep"):
        tg.jit(nested)(np.ones(2))
    with pytest.raises(ValueError, match="9 dims"):
        tg.exp(np.ones([1] * 9))
    with pytest.raises(ValueError, match="9 dims"):
        tg.jit(lambda x: x[None])(np.ones([1] * 8))
