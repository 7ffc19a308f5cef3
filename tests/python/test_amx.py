"""Which products run on AMX. Their values are tested with all others, on its model."""

import re
import subprocess

import numpy as np
import pytest
import torch

import tegula as tg
from tegula._core import supported_isas
from tegula.torch.lowering import attention

XEON = "cpu:sapphirerapids"
HAS_AMX = "amx" in supported_isas()


@tg.jit
def linear(x, weight):
    return x @ weight.T


def ones(dtype, *shapes):
    return [torch.ones(shape, dtype=dtype) for shape in shapes]


def schedules(function, arguments, target=XEON):
    return [step.schedule for step in function.compile(*arguments, target=target).steps(*arguments)]


def instructions(plan, folder):
    plan.export(folder)
    (library,) = folder.glob("*.so")
    listing = subprocess.run(["objdump", "-d", library], capture_output=True, text=True, check=True)
    return listing.stdout


CASES = {
    "bf16": (linear, ones(torch.bfloat16, (100, 256), (96, 256)), "tdpbf16ps"),
    "int8": (linear, ones(torch.int8, (100, 256), (96, 256)), "tdpbssd"),
    "attention": (
        tg.jit(attention.attention),
        ones(torch.bfloat16, *[(1, 2, 200, 64)] * 3),
        "tdpbf16ps",
    ),
    "convolution": (
        tg.jit(lambda x, w: tg.conv(x, w, padding=1)),
        ones(torch.bfloat16, (2, 32, 9, 9), (48, 32, 3, 3)),
        "tdpbf16ps",
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_a_named_xeon_gets_tile_instructions(name, tmp_path):
    function, arguments, product = CASES[name]
    assert sum("on AMX" in schedule for schedule in schedules(function, arguments)) == 1
    assert not any("AMX" in each for each in schedules(function, arguments, "cpu:zen4"))
    found = set(
        re.findall(
            r"\b(?:tile|tdp|ldtile)\w+",
            instructions(function.compile(*arguments, target=XEON), tmp_path),
        )
    )
    assert found == {
        "ldtilecfg",
        "tilezero",
        "tileloadd",
        "tileloaddt1",
        product,
        "tilestored",
        "tilerelease",
    }


def test_f16_takes_a_processor_that_has_it(tmp_path):
    arguments = ones(torch.float16, (100, 256), (96, 256))
    assert "AMX" not in schedules(linear, arguments)[0]
    listing = instructions(linear.compile(*arguments, target="cpu:graniterapids"), tmp_path)
    # The assembler of binutils 2.40 gives these bytes for tdpfp16ps %tmm7, %tmm5, %tmm3.
    assert "c4 e2 43 5c dd" in listing


@pytest.mark.parametrize(
    ("dtype", "rows", "depth"),
    [(torch.float32, 100, 256), (torch.bfloat16, 4, 256), (torch.bfloat16, 100, 3)],
)
def test_vectors_keep_what_the_unit_would_do_no_faster(dtype, rows, depth):
    fixed = tg.jit(linear.__wrapped__, dynamic=False)
    assert "AMX" not in schedules(fixed, ones(dtype, (rows, depth), (96, depth)))[0]


def test_an_export_names_only_the_features_that_it_needs(tmp_path):
    x, weight = ones(torch.bfloat16, (20, 64), (32, 64))
    linear.compile(x, weight, target=XEON).export(tmp_path)
    manifest = (tmp_path / "plan.tegula").read_text()
    assert set(re.findall(r"amx-\w+", manifest)) == {"amx-bf16", "amx-tile"}
    if HAS_AMX:
        assert (tg.Plan.load(tmp_path)(x, weight)[0] == 64).all()
    else:
        with pytest.raises(tg.DeviceError, match="need amx-bf16, amx-tile"):
            tg.Plan.load(tmp_path)


def test_subnormal_bf16_counts_as_zero(monkeypatch):
    monkeypatch.setenv("TEGULA_ISA", "amx" if HAS_AMX else "amx-model")
    x, weight = (
        torch.full((32, 32), 2.0**-130).bfloat16(),
        torch.full((32, 32), 2.0**100).bfloat16(),
    )
    function = tg.jit(linear.__wrapped__)
    assert (function(x, weight) == 0).all()
    function.verify(x, weight)


@pytest.mark.parametrize("unit", [supported_isas()[-1], "amx-model"])
def test_bits_depend_neither_on_the_threads_nor_on_tuning(unit, monkeypatch, threads):
    monkeypatch.setenv("TEGULA_ISA", unit)
    rng = np.random.default_rng(0)
    x, weight = (torch.from_numpy(rng.standard_normal((n, 600))).bfloat16() for n in (290, 1030))

    def wide_sums(x, weight):
        return tg.matmul(x, weight.T, out_dtype=tg.float32)

    expected = tg.jit(wide_sums, tune=True)(x, weight)
    for count in (1, 3):
        threads(count)
        assert torch.equal(tg.jit(wide_sums)(x, weight), expected)
