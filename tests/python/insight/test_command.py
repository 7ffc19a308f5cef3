"""The `tegula` command."""

import os
import re
import subprocess
import sys

import pytest

import tegula as tg
from tegula import _selftest
from tegula.__main__ import main


@pytest.fixture
def tegula(tmp_path):
    def run(*arguments, **settings):
        environment = {**os.environ, "TEGULA_CACHE_DIR": str(tmp_path / "cache"), **settings}
        command = [sys.executable, "-m", "tegula", *arguments]
        return subprocess.run(command, env=environment, capture_output=True, text=True)

    return run


def test_info_says_what_was_found_and_what_is_missing(tegula):
    found = tegula("info", TEGULA_CUDA_DRIVER="/nowhere")
    assert found.returncode == 0
    for subject in ("CPU", r"C\+\+ compiler", "Kernel cache", "PyTorch"):
        assert re.search(rf"(?m)^{subject} +ok ", found.stdout)
    assert re.search(r"(?m)^GPU +optional .*driver", found.stdout)

    broken = tegula("info", CXX="/nowhere")
    assert broken.returncode == 1
    assert re.search(r"compiler +MISSING .*/nowhere", broken.stdout)


@pytest.mark.cuda
def test_info_lists_the_gpu(tegula):
    import cuda_device  # noqa: F401

    assert re.search(r"GPU +ok +sm_\d+ (.|\n)*NVRTC +ok", tegula("info").stdout)


def test_clearing_the_cache_removes_only_its_entries(tegula, fresh_process, tmp_path):
    code = "tg.exp(np.ones(3)); print(tg.stats().compiles)"
    assert fresh_process(code) == "1"
    (tmp_path / "cache" / "mine.txt").write_text("kept")
    size = sum(file.stat().st_size for file in tmp_path.glob("cache/tegula-*.*")) / 2**20
    assert f"cache: 2 entries, {size:.1f} MB of 2048 MB" in tegula("cache").stdout
    assert "cache: 0 entries, 0.0 MB" in tegula("cache", "clear").stdout
    assert (tmp_path / "cache" / "mine.txt").read_text() == "kept"
    assert fresh_process(code) == "1"


def test_an_unusable_cache_is_one_line(tegula, tmp_path):
    (tmp_path / "cache").mkdir()
    (tmp_path / "cache").chmod(0o777)
    done = tegula("cache", "clear")
    assert (done.returncode, len(done.stderr.splitlines())) == (1, 1)
    assert "can be written by other users" in done.stderr


def test_the_selftest_checks_and_times_each_family(monkeypatch, capsys):
    monkeypatch.setattr(_selftest, "_TIMED_BYTES", 2 << 20)
    assert main(["selftest", "cpu"]) == 0
    shares = re.findall(r"(?m)^  .* ok +(.*) of the ceiling$", capsys.readouterr().out)
    assert len(shares) == len(list(_selftest.families()))


@pytest.mark.cuda
def test_the_selftest_checks_each_gpu(capsys):
    import cuda_device  # noqa: F401

    assert main(["selftest", "cuda", "--no-timing"]) == 0
    assert re.search(r"\ncuda:0\n(  .* ok\n){19}", capsys.readouterr().out)


def test_the_selftest_fails_on_a_difference(monkeypatch, capsys):
    sound = next(_selftest.families())
    unsound = sound._replace(name="unsound", function=lambda x: x + tg.arange(x.shape[0])[:, None])
    monkeypatch.setattr(_selftest, "families", lambda: [unsound, sound])
    assert main(["selftest", "cpu", "--no-timing"]) == 1
    assert re.search(r"unsound +DIFFERS.*\n  elementwise +ok\n\n1 failed", capsys.readouterr().out)


def test_the_selftest_names_a_missing_driver(tegula):
    done = tegula("selftest", "cuda", TEGULA_CUDA_DRIVER="/nowhere")
    assert done.returncode == 1
    assert "cannot load the NVIDIA driver" in done.stderr
