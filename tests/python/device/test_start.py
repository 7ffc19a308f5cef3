"""Importing the device: its build, what it refuses, and the options that it starts with."""

import contextlib
import ctypes
import io
import os
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.distributed as dist

import tegula as tg
from device.processes import import_device, in_new_process
from tegula import _core


def assert_refused(error, message):
    with pytest.raises(error, match=message):
        import_device()
    assert not hasattr(torch, "tegula")
    assert "tegula" not in str(torch.accelerator.current_accelerator())


@in_new_process(TEGULA_MEMORY="host")
def test_only_the_device_takes_over_the_accelerator_and_a_cached_build_is_silent():
    assert "tegula.torch" in sys.modules
    assert "tegula" not in str(torch.accelerator.current_accelerator())
    torch.manual_seed(123)
    with contextlib.redirect_stderr(io.StringIO()) as said:
        import_device()
    assert said.getvalue() == ""
    assert torch.accelerator.current_accelerator() == torch.device("tegula")
    assert torch.tegula.initial_seed() == 123


@in_new_process()
def test_an_import_after_a_backward_pass_is_refused_and_harms_nothing():
    x = torch.ones(2, requires_grad=True)
    x.sum().backward()
    assert_refused(ImportError, "before the first backward pass")
    assert_refused(ImportError, "before the first backward pass")
    (2 * x).sum().backward()
    assert x.grad.tolist() == [3, 3]


@in_new_process(TEGULA_MEMORY="host", GLOO_SOCKET_IFNAME="lo")
def test_libraries_find_no_accelerator_until_the_device_is_used():
    import_device()
    torch.ones(2, requires_grad=True).sum().backward()
    dist.init_process_group(store=dist.HashStore(), rank=0, world_size=1)
    dist.all_reduce(torch.ones(2))
    assert torch.tegula.is_available() and not torch.accelerator.is_available()
    assert torch.accelerator.current_accelerator(check_available=True) is None
    torch.empty(1, device="tegula")
    assert torch.accelerator.is_available()


@in_new_process(TEGULA_REPLACE_CUDA="")
def test_taking_the_place_of_cuda_needs_consent():
    torch.cuda.device_count = lambda: 1
    assert_refused(ImportError, "Set TEGULA_REPLACE_CUDA=1")
    os.environ["TEGULA_REPLACE_CUDA"] = "1"
    import_device()


@in_new_process()
def test_an_old_pytorch_is_refused():
    torch.__version__ = "2.10.0+cpu"
    assert_refused(ImportError, r"needs PyTorch 2.11 or later, but this is 2.10.0\+cpu")


@in_new_process()
def test_another_device_is_named():
    torch.utils.rename_privateuse1_backend("other")
    assert_refused(ImportError, "'other' has taken it")


@in_new_process(CXX="/no/such/compiler")
def test_a_missing_compiler_is_named():
    assert_refused(tg.CompileError, "CXX is '/no/such/compiler'")


@in_new_process(TEGULA_STRICT="maybe")
def test_a_bad_variable_is_named_and_the_import_can_be_tried_again():
    assert_refused(tg.InvalidValueError, "TEGULA_STRICT must be True or False, but it is 'maybe'")
    os.environ.update(TEGULA_STRICT="On", TEGULA_DYNAMIC_SHAPES="0", TEGULA_MEMORY_LIMIT_MB="64")
    import_device()
    names = ("strict", "dynamic_shapes", "memory_limit_mb")
    assert [torch.tegula.get_option(name) for name in names] == [True, False, 64]


@in_new_process(TEGULA_MEMORY="cuda", TEGULA_CUDA_DRIVER="/no/such/driver.so")
def test_gpu_memory_without_a_driver_is_an_error_until_another_is_chosen():
    import_device()
    with pytest.raises(RuntimeError, match="'memory' is 'cuda', but cannot load the NVIDIA driver"):
        torch.empty(1, device="tegula")
    torch.tegula.set_option("memory", "auto")
    assert torch.tegula.memory_kind() == "host"
    with pytest.raises(RuntimeError, match="already on host memory"):
        torch.tegula.set_option("memory", "cuda")
    assert torch.tegula.get_option("memory") == "auto"


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("fast", True, "unknown option 'fast': the options are dynamic_shapes, machine"),
        (None, True, "unknown option None"),
        ("strict", 1, "'strict' must be True or False, but it is 1"),
        ("memory", "disk", "'auto', 'host' or 'cuda', but it is 'disk'"),
        ("memory_limit_mb", -1, "whole number"),
        ("memory_limit_mb", True, "whole number"),
        ("memory_limit_mb", 2**64, "whole number"),
    ],
)
def test_bad_options_are_refused(name, value, message):
    with pytest.raises(ValueError, match=message):
        torch.tegula.set_option(name, value)


@pytest.fixture
def build(tmp_path, monkeypatch):
    """Builds a library of two units, through a compiler that logs its runs."""
    folder = tmp_path / "a folder; $(of) 'odd' näme"
    folder.mkdir()
    log, compiler = tmp_path / "log", tmp_path / "compiler"
    compiler.write_text('#!/bin/sh\necho "$@" >>"$COMPILER_LOG"\nexec g++ "$@"\n')
    compiler.chmod(0o700)
    monkeypatch.setenv("CXX", str(compiler))
    monkeypatch.setenv("COMPILER_LOG", str(log))
    monkeypatch.setenv("TEGULA_CACHE_DIR", str(folder / "cache"))
    (folder / "first.cpp").write_text("int part();")
    (folder / "second.cpp").write_text('extern "C" int answer() { return 2 * part(); }')

    def run(value):
        part = folder / f"part{value}.cpp"
        if not part.exists():
            part.write_text(f"int part() {{ return {value}; }}")
        units = [([folder / "first.cpp", folder / "second.cpp"], "same"), ([part], str(value))]
        handle = _core.load_native_library("the sample", units, ["-O0"], [], [], lambda: None)
        return ctypes.CDLL("sample", handle=handle).answer()

    run.compiles = lambda: log.read_text().split().count("-O0")
    run.folder = folder
    return run


def test_only_a_changed_unit_is_built_again(build):
    assert (build(1), build.compiles()) == (2, 2)
    assert (build(1), build.compiles()) == (2, 2)
    assert (build(4), build.compiles()) == (8, 3)
    for entry in build.folder.glob("cache/*.bin"):
        entry.unlink()  # the loaded ones must stay as they are
        entry.write_bytes(b"damaged")
    assert (build(5), build.compiles()) == (10, 5)


def test_builders_that_start_together_share_one_build(build):
    (build.folder / "part3.cpp").write_text("int part() { return 3; }")
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(build, [3] * 4)) == [6] * 4
    assert build.compiles() == 2


def test_a_failed_build_shows_what_the_compiler_said(build):
    with pytest.raises(tg.CompileError, match=r"(?s)cannot build the sample.*undeclared_name"):
        build("undeclared_name")
