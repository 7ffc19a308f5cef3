"""The C API. tests/python/nn has the operators' arithmetic, so most of this is about the wiring."""

import re
import runpy
import subprocess
from ctypes import byref, c_int64, c_size_t, c_void_p
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import tegula as tg
from c_api import (
    OPERATORS,
    CError,
    DataType,
    Tensor,
    call,
    data_type,
    describe,
    plan_export,
    plan_operator,
    quantizer,
)
from cuda_device import ON_REAL_GPU, to_device, to_host
from test_cuda_runtime import driver_calls

ROOT = Path(__file__).parents[2]
FUNCTIONS = runpy.run_path(str(ROOT / "tests/exports/functions.py"))
RNG = np.random.default_rng(0)


def random(*shape):
    return RNG.uniform(0.5, 2, shape).astype(np.float32)


def rms_norm(x, gamma, eps=1e-6):
    x = x.astype(np.float64)
    return x / np.sqrt(np.mean(x * x, -1, keepdims=True) + eps) * gamma


def arguments_for(name):
    """A different value for every parameter, so that no two can be swapped unnoticed."""
    data, parameter, statistic = (2, 4, 6), (6,), (2, 4, 1)
    if "group" in name or "batch" in name:
        parameter, statistic = (4,), (2, 2) if "group" in name else (4,)
    if "masked" in name:
        data, parameter = (2, 3, 4, 6), (3, 4, 6)
    shapes = dict.fromkeys("x x1 x2 gx y dy dy32 sum dsum".split(), data)
    shapes |= dict.fromkeys("gamma beta bias".split(), parameter) | {"mask": (2, 4, 6)}
    others = {"eps": 0.125, "alpha": 0.75, "scale": 1.5, "groups": 2, "dim": 1, "ord": 3.0}
    others |= {"shape_values": (6,), "dim_values": (0, 2), "dtype": tg.float32}
    if "attention" in name:
        shapes = dict.fromkeys("q y dy".split(), (2, 4, 3, 6)) | dict.fromkeys("kv", (2, 2, 5, 6))
        shapes |= {"mask": (3, 5), "lse": (2, 4, 3)}
        others |= {"window": 2, "softcap": 9.0}
    if "entropy" in name:
        shapes |= {"weight": (5, 6), "bias": (5,), "lse": (2, 4), "dloss": (2, 4)}
        others |= {"ignore_index": 3, "reduction": "none"}
    given = {}
    for kind, each in OPERATORS[name]:
        if kind in ("TegulaInput", "TegulaOptional"):
            given[each] = random(*shapes.get(each, statistic))
        elif kind == "bool":
            given[each] = True
        elif each in others and kind != "TegulaResult":
            given[each.removesuffix("_values")] = others[each]
    if "entropy" in name:
        given["target"] = RNG.integers(5, size=(2, 4))
    if name == "vector_norm_backward":
        given["dy"] = random(1, 4, 1)
    return given


def test_the_header_has_every_operator():
    declared = re.findall(
        r"(?m)^(?:Results|Tensor) (\w+)\(", (ROOT / "include/tegula/nn.h").read_text()
    )
    assert list(OPERATORS) == declared


@pytest.mark.parametrize("name", OPERATORS)
def test_each_operator_gives_the_bits_of_tg_nn(name):
    given = arguments_for(name)
    in_python, in_c = {}, {}
    scale, zero_point, smooth = random(6) / 20, random(6), random(6)
    if name.endswith("_quant"):
        static = tg.nn.Static(scale, zero_point, dtype=tg.float8_e5m2)
        in_python["quant"] = (static, tg.nn.Dynamic(smooth))
        in_c["quant1"] = quantizer("DIVIDE", scale, zero_point, "float8_e5m2")
        in_c["quant2"] = quantizer("DYNAMIC", smooth)
    elif name == "rms_norm_backward":
        in_python["quant"] = tg.nn.Static(1 / scale, zero_point, div_mode=False)
        in_c["quant"] = quantizer("MULTIPLY", in_python["quant"].scale, zero_point)
    fields = [field for kind, field in OPERATORS[name] if kind == "TegulaResult"]
    absent = {"scale1", "sum"} if name == "rms_norm_quant" else {"scale1"}
    wanted = [field for field in fields if field not in absent]
    operator = getattr(tg.nn, name)
    results = tg.jit(lambda given, more: operator(**given, **more, outputs=set(wanted))).reference(
        given, in_python
    )
    expected = results._asdict() if len(fields) > 1 else {fields[0]: results}
    assert list(expected) == fields
    got = {field: np.zeros_like(expected[field]) for field in wanted}
    plan_operator(name, **given, **in_c, **got).run()
    # Where a kernel calls exp or pow, only another kernel has its bits.
    if any(word in name for word in ("softmax", "vector", "attention", "entropy")):
        out = {field: expected[field] for field in wanted}
        operator(**given, out=out if len(fields) > 1 else results)
    for field in wanted:
        assert got[field].tobytes() == expected[field].tobytes(), field


@pytest.mark.parametrize("on_gpu", [False, True])
def test_a_plan_runs_in_place_and_on_other_data(on_gpu):
    move, back = (to_device, to_host) if on_gpu else (np.copy, np.asarray)
    values = [(random(5, 300), random(5, 300), random(300)) for _ in range(2)]
    first, second = ([move(array) for array in arrays] for arrays in values)
    x1, x2, gamma = first
    plan = plan_operator("add_rms_norm", x1=x1, x2=x2, gamma=gamma, eps=1e-6, y=x1, sum=x2)
    plan.run(on_gpu=on_gpu)
    plan.run(*second, *second[:2], on_gpu=on_gpu)
    for (y, total, _), (x1, x2, gamma) in zip((first, second), values, strict=True):
        np.testing.assert_array_equal(back(total), x1 + x2)
        np.testing.assert_allclose(back(y), rms_norm(x1 + x2, gamma), rtol=1e-6)


def test_strides_offsets_and_empty_tensors():
    x, gamma, y = random(40, 10), random(40).astype(ml_dtypes.bfloat16), random(5, 80)
    x, y = x.astype(gamma.dtype).T[::-2], y.astype(gamma.dtype)[:, ::2]
    shifted = describe(gamma, data=gamma.ctypes.data - 10, byte_offset=10, strides=None)
    plan_operator("rms_norm", x=x, gamma=shifted, y=y).run()
    expected = rms_norm(x, gamma.astype(float), 0)
    np.testing.assert_allclose(y.astype(float), expected, rtol=2**-8)

    nothing, dgamma = describe(random(0, 6), data=None), random(6)
    rstd = describe(random(0, 1), data=None)
    given = {"dy": nothing, "x": nothing, "rstd": rstd, "gamma": random(6)}
    plan_operator("rms_norm_backward", **given, dgamma=dgamma).run()
    assert not dgamma.any()


def test_hifloat8_has_a_code():
    x, gamma, one = np.ones((1, 6), np.float32), np.float32([0, 1, 2, -1, 4, 1.5]), np.float32([1])
    codes = np.zeros((1, 6), np.uint8)
    quant, q1 = (
        quantizer("DIVIDE", one, dtype="hifloat8"),
        describe(codes, dtype=data_type("hifloat8")),
    )
    plan_operator("rms_norm_quant", x=x, gamma=gamma, quant1=quant, q1=q1).run()
    assert codes.tolist() == [[0x00, 0x08, 0x10, 0x88, 0x20, 0x0C]]


X, GAMMA, Y = random(3, 6), random(6), random(3, 6)


def sizes(*values):
    return (c_int64 * len(values))(*values)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"x": None}, r"VALUE \[rms_norm\] x must not be null"),
        ({"y": None}, "VALUE .* all the results are null"),
        ({"x": describe(X, data=None)}, "VALUE .* x has null data"),
        ({"x": describe(X, shape=None)}, "VALUE .* x has a null shape"),
        ({"x": describe(X, ndim=-1)}, "VALUE .* x has -1 dims"),
        ({"x": describe(X, ndim=9)}, "VALUE .* x has 9 dims"),
        ({"x": describe(X, shape=sizes(-3, 6))}, "VALUE .* x has the negative size -3"),
        ({"x": describe(X, shape=sizes(2**62, 6))}, "VALUE .* x .* do not fit an address space"),
        ({"x": describe(X, strides=sizes(-(2**63), 1))}, "VALUE .* x .* an address space"),
        ({"x": describe(X, dtype=DataType(5, 64, 1))}, r"TYPE .* x has the dtype \{5, 64, 1\}"),
        ({"x": describe(X, dtype=DataType(2, 32, 4))}, r"TYPE .* x has the dtype \{2, 32, 4\}"),
        ({"x": describe(X, device=(4, 0))}, "VALUE .* x is on device 0 of type 4"),
        ({"y": describe(Y, device=(2, 0))}, "VALUE .* y is on cuda:0, but x is on cpu"),
        ({"x": X.astype(np.int32)}, r"TYPE \[rms_norm\] x must be float32"),
        ({"gamma": random(5)}, "VALUE .*gamma"),
        ({"y": random(2, 6)}, r"VALUE .*'y'.* must have shape \[3, 6\]"),
        ({"y": describe(Y, strides=sizes(0, 1))}, "VALUE .*'y'.* overlap each other"),
        ({"y": X[::-1]}, "VALUE .*'y'.* partly overlaps x"),
        ({"eps": float("nan")}, "VALUE .* eps must not be negative or NaN$"),
    ],
)
def test_planning_names_the_bad_argument(changes, message):
    with pytest.raises(CError, match=message):
        plan_operator("rms_norm", **{"x": X, "gamma": GAMMA, "y": Y} | changes)


@pytest.mark.parametrize(
    ("name", "more", "message"),
    [
        ("rms_norm_quant", {}, "quant1 must not be null"),
        ("rms_norm_quant", {"quant1": quantizer(0)}, "quant1 has the unknown mode 0"),
        ("rms_norm_quant", {"quant1": quantizer("DIVIDE")}, "quant1.scale must not be null"),
        ("rms_norm_quant", {"quant1": quantizer("DYNAMIC", None, GAMMA)}, "zero_point must be"),
        ("layer_norm", {"shape_count": 1}, "shape_values must not be null"),
        ("layer_norm", {"shape_count": 2**63}, r"shape has \d+ items"),
    ],
)
def test_malformed_quantizers_and_lists(name, more, message):
    with pytest.raises(CError, match=message):
        plan_operator(name, x=X, gamma=GAMMA, y=Y, **more)


def test_running_checks_before_it_writes():
    dy, x, rstd, dgamma = random(3000, 6), random(3000, 6), random(3000, 1), np.zeros(6, np.float32)
    plan = plan_operator("rms_norm_backward", dy=dy, x=x, rstd=rstd, gamma=GAMMA, dgamma=dgamma)
    for tensors, message in [
        ((dy, x), r"takes 5 tensors \(dy, x, rstd, gamma, dgamma\), got 2"),
        ((dy, None, rstd, GAMMA, dgamma), "x must not be null"),
        ((dy, x[1:], rstd, GAMMA, dgamma), r"x was planned as float32\[3000, 6\].*got .*2999"),
        ((dy, x[::-1], rstd, GAMMA, dgamma), r"x was planned .* got .* strides \[-6, 1\]"),
        ((dy, x, rstd, dgamma, dgamma), "dgamma and gamma must not overlap"),
    ]:
        with pytest.raises(CError, match=message):
            plan.run(*tensors)
    size = plan.workspace_bytes
    for address, offered, message in [
        (None, size, f"must have {size} bytes, got null"),
        (Y.ctypes.data, 8, f"must have {size} bytes, got 8"),
        (x.ctypes.data + 8, size, "the workspace overlaps x"),
    ]:
        with pytest.raises(CError, match=message):
            call("run", plan.handle, None, c_size_t(0), c_void_p(address), c_size_t(offered), None)
    assert not dgamma.any()
    plan.run()
    np.testing.assert_allclose(dgamma, (dy.astype(float) * x * rstd).sum(0), rtol=1e-5)


def test_null_handles_are_errors():
    out, zero = byref(c_void_p()), c_size_t(0)
    for name, *arguments in [
        ("run", None, None, zero, None, zero, None),
        ("export_load", None, out),
        ("export_load", b"folder", None),
        ("export_plan", None, None, zero, out, out),
        ("plan_result_count", None, out),
        ("plan_result", None, zero, byref(Tensor()), out),
        ("softmax_plan", describe(X), c_int64(0), describe(Y), None, out),
        ("softmax_plan", describe(X), c_int64(0), describe(Y), out, None),
    ]:
        with pytest.raises(CError, match="ERROR_VALUE .* must not be null"):
            call(name, *arguments)


@pytest.fixture(scope="module")
def every_step(tmp_path_factory):
    folder = tmp_path_factory.mktemp("export")
    function = tg.jit(FUNCTIONS["every_step"], dynamic=True)
    function.compile(*FUNCTIONS["arguments"]()).export(folder)
    return folder


def test_an_export_describes_its_results_and_fills_them(every_step):
    x, counts, picks, *scalars = FUNCTIONS["arguments"](7, 2, (5, 6, 1))
    plan = plan_export(every_step, x, counts, picks, *scalars)
    float32, int64 = (2, 32), (0, 64)
    described = [(float32, (3,), -1), (int64, (-1,), -1), (float32, (7,), 0), (int64, (), -1)]
    assert list(plan.results()) == described
    picked, room, number = np.zeros(3, np.float32), np.full(10, -1), np.array(0)
    counted = describe(room, strides=None)
    plan.run(x, counts, picks, picked, counted, x, number)
    assert picked.tolist() == [31.5, 37.5, 7.5]
    assert (counted[0].shape[0], room[:3].tolist(), number) == (2, [0, 1, -1], 9)

    with pytest.raises(CError, match=r"MEMORY .* result 1 has room for \[2\], but needs \[5\]"):
        plan.run(x, np.array([5]), picks, picked, counted, x, number)
    assert counted[0].shape[0] == 5
    for tensors, message in [
        ((), "takes 7 tensors .* got null"),
        ((x, counts, picks, picked, room, x, number), "result 1 .* strides must be null"),
        ((x, counts, picks, picked, counted, x.copy(), number), "result 2 is argument 0 again"),
        ((x, counts, picks, x[:3], counted, x, number), "result 0 and argument 0 must not overlap"),
        ((x, counts, picks + 9, picked, counted, x, number), "INDEX .* index 14 is out of range"),
    ]:
        with pytest.raises(CError, match=message):
            plan.run(*tensors)


def test_results_with_a_dim_order_have_strides(tmp_path):
    x, count = np.asfortranarray(random(4, 3)), np.array(2)
    function = tg.jit(lambda x, count: (x + 1, x[:count] * 2), order="keep")
    function.compile(x, count).export(tmp_path)
    plan, described = plan_export(tmp_path, x, count), Tensor()
    call("plan_result", plan.handle, c_size_t(0), byref(described), byref(c_int64()))
    assert described.strides[:2] == [1, 4]

    whole, room = np.zeros_like(x), np.zeros((4, 3), np.float32)
    counted = describe(room, strides=(c_int64 * 2)(2**62, -1))
    plan.run(x, count, whole, counted)
    np.testing.assert_array_equal(whole, x + 1)
    assert (counted[0].shape[:2], counted[0].strides[:2]) == ([2, 3], [1, 2])
    np.testing.assert_array_equal(room.ravel()[:6], (x[:2] * 2).ravel("F"))
    with pytest.raises(CError, match=r"result 0 was planned as .* strides \[1, 4\]"):
        plan.run(x, count, whole.copy("C"), counted)
    with pytest.raises(CError, match="strides must be an array for the run to fill in"):
        plan.run(x, count, whole, describe(room, strides=None))


def test_a_temporary_whose_size_comes_from_data_needs_no_workspace(tmp_path):
    count, total = np.array([50_001]), np.array(0)
    middle = tg.jit(lambda count: tg.cumsum(tg.arange(count[0]), 0)[count[0] // 2])
    middle.compile(count).export(tmp_path)
    plan = plan_export(tmp_path, count)
    assert plan.workspace_bytes < 8 * count[0]
    plan.run(count, total)
    assert total == sum(range(25_001))


def test_scratch_follows_a_block_of_run_time_size_that_is_joined_to_its_rows(tmp_path):
    x = random(15, 303, 1024).transpose(2, 0, 1)
    centred = tg.jit(lambda x: (x.mean(1) - x.mean(1).mean(0)).T)
    centred.compile(x).export(tmp_path)
    assert plan_export(tmp_path, x).workspace_bytes < x.nbytes
    means = x.mean(1, np.float64)
    np.testing.assert_allclose(centred(x), (means - means.mean(0)).T, atol=1e-5)


@pytest.mark.skipif(ON_REAL_GPU, reason="needs the mock driver")
def test_a_gpu_run_only_launches_on_the_callers_stream(tmp_path):
    x = random(3000, 6)
    on_gpu, y = to_device(x), to_device(np.zeros_like(x))
    tg.jit(lambda x: x - tg.amax(x, 0)).compile(on_gpu).export(tmp_path)
    plan = plan_export(tmp_path, on_gpu)
    assert plan.workspace_bytes > 0
    with driver_calls() as calls:
        plan.run(on_gpu, y, on_gpu=True, stream=77)
    assert {call.stream for call in calls if call.name == "cuLaunchKernel"} == {77}
    assert not [call for call in calls if "Async" in call.name or "Module" in call.name]
    np.testing.assert_array_equal(to_host(y), x - x.max(0))


def test_a_bad_export_or_call_is_an_error(every_step, tmp_path):
    with pytest.raises(CError, match="ERROR_FILE .* cannot read plan.tegula"):
        plan_export(tmp_path)
    with pytest.raises(CError, match="ERROR_VALUE .* argument 3 must be a float, got an integer"):
        plan_export(every_step, *FUNCTIONS["arguments"]()[:3], 3, 2)


def test_4_bit_tensors_count_elements_or_pairs(tmp_path):
    import torch

    pairs = torch.zeros((1, 2), dtype=torch.uint8).view(torch.float4_e2m1fn_x2)
    tg.jit(lambda x: tg.cast(tg.cast(x, tg.float32)[:, :3], tg.int4)).compile(pairs).export(
        tmp_path
    )
    # 1, 2, 3 and 4, with the even element in the low half.
    codes = np.uint8([[0x42, 0x65], [0x42, 0x65]])
    for lanes, width in [(1, 4), (2, 2)]:
        x = describe(codes, dtype=DataType(17, 4, lanes), shape=sizes(2, width), strides=None)
        plan, y = plan_export(tmp_path, x), np.zeros((2, 2), np.uint8)
        assert list(plan.results()) == [((0, 4), (2, 3), -1)]
        plan.run(x, describe(y, dtype=DataType(0, 4, 1), shape=sizes(2, 3), strides=sizes(4, 1)))
        assert y.tolist() == [[0x21, 0x03]] * 2


@pytest.mark.parametrize("language", ["c99", "c++11"])
@pytest.mark.parametrize("is_dlpack_first", [True, False])
def test_the_header_coexists_with_dlpacks(language, is_dlpack_first):
    import torch

    headers = ["tegula/c_api.h", f"{torch.__path__[0]}/include/ATen/dlpack.h"]
    same = [f"offsetof(DLTensor, {f}) == offsetof(TegulaTensor, {f})" for f, _ in Tensor._fields_]
    codes = {"FLOAT8_E4M3FN": "Float8_e4m3fn", "FLOAT8_E5M2": "Float8_e5m2", "BFLOAT": "Bfloat"}
    same += [f"(int)TEGULA_{ours} == (int)kDL{theirs}" for ours, theirs in codes.items()]
    source = "".join(
        f'#include "{header}"\n' for header in headers[:: -1 if is_dlpack_first else 1]
    )
    source += f"typedef char agree[{' && '.join(same)} ? 1 : -1];\n"
    if is_dlpack_first:
        source += "TegulaInput without_a_cast(const DLTensor* tensor) { return tensor; }\n"
    flags = ["-x", language[:-2], f"-std={language}", "-Wall", "-pedantic", "-Werror"]
    command = ["cc", *flags, "-fsyntax-only", "-I", ROOT / "include", "-"]
    done = subprocess.run(command, input=source, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
