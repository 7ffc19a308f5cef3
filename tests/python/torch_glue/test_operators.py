"""`torch.ops.tegula`: schemas, fake tensors, autocast and torch.compile."""

from pathlib import Path

import pytest
import torch
import torch.utils.checkpoint
from torch._subclasses import FakeTensorMode

import tegula as tg
from tegula.torch._operator import OPERATORS

ops = torch.ops.tegula


def samples(device, grad=True):
    """A call of each operator."""

    def random(*shape):
        return torch.randn(shape, device=device, requires_grad=grad)

    x, z, d, row = random(3, 5, 37), random(3, 5, 37), random(37), random(3, 5, 1)
    image, c, group = random(3, 6, 5, 7), random(6), random(3, 3)
    scores, bias, mask = random(2, 3, 2, 5, 7), random(2, 5, 7), random(3, 5, 7)
    static = {"quant1_mode": "multiply", "quant1_scale": d, "quant1_zero_point": d}
    dual = {"quant1_mode": "dynamic", "quant2_mode": "dynamic", "quant2_scale": d}
    q, k, lse = random(2, 4, 3, 5), random(2, 2, 7, 5), random(2, 4, 3)
    table, target = random(6, 37), torch.randint(6, (3, 5), device=device)
    return {
        "attention": ((q, k, k), {"window": 2}),
        "attention_backward": ((q, q, k, k, q, lse), {"softcap": 2.0}),
        "linear_cross_entropy": ((x, table, target, c), {}),
        "linear_cross_entropy_backward": ((random(), x, table, target, random(3, 5)), {}),
        "rms_norm": ((x, d), {"outputs": [True, False]}),
        "add_rms_norm": ((x, z, d, d), {"outputs": [True] * 4}),
        "layer_norm": ((x, d, d), {"shape": [37]}),
        "add_layer_norm": ((x, z, d, d, d), {}),
        "deep_norm": ((x, z, d, d), {"alpha": 0.5}),
        "rms_norm_quant": ((x, d), static),
        "add_rms_norm_quant": ((x, z, d), dual),
        "add_layer_norm_quant": (
            (x, z, d),
            {"quant1_mode": "dynamic", "quant1_dtype": torch.uint8},
        ),
        "rms_norm_backward": ((z, x, row, d), {"outputs": [True, True, False]}),
        "add_rms_norm_backward": ((None, x, row, d), {"dy32": z}),
        "layer_norm_backward": ((z, x, row, row, d), {}),
        "add_layer_norm_backward": ((z, x, row, row, d), {"dsum": z}),
        "deep_norm_backward": ((z, x, z, row, row, d), {}),
        "group_norm": ((image, 3, c, c), {}),
        "group_norm_backward": ((image, image, group, group, 3, c), {}),
        "batch_norm_elemt": ((image, c, c, c, c), {}),
        "batch_norm_elemt_backward": ((image, image, c, c, c), {}),
        "batch_norm_backward": ((image, image, c, None, None, c, c), {"training": True}),
        "softmax": ((x,), {}),
        "softmax_backward": ((z, x), {}),
        "masked_softmax_with_rel_pos_bias": ((scores, bias, mask), {"scale": 0.4}),
        "masked_softmax_with_rel_pos_bias_backward": ((scores, scores, bias, mask), {}),
        "vector_norm": ((x, 2, [-1]), {}),
        "vector_norm_backward": ((row, x, 2, [-1]), {"keepdim": True}),
    }


def test_the_schemas_are_the_published_ones():
    """Saved graphs depend on these, so a line may be added but never changed."""
    schemas = [str(each._schema) for each in OPERATORS if each.namespace == "tegula"]
    assert sorted(schemas) == Path(__file__).with_name("schemas.txt").read_text().splitlines()


def test_importing_changes_nothing_else(fresh_process):
    code = """
        import sys
        assert "torch" not in sys.modules
        import torch
        before = torch.accelerator.current_accelerator()
        import tegula.torch
        print(torch.accelerator.current_accelerator() == before, "torch._dynamo" in sys.modules)
    """
    assert fresh_process(code) == "True False"


@pytest.mark.parametrize("name", tg._core.nn)
def test_opcheck(name, device):
    args, kwargs = samples(device, grad=not name.endswith("_backward"))[name]
    report = torch.library.opcheck(getattr(ops, name).default, args, kwargs)
    assert set(report.values()) == {"SUCCESS"}


@pytest.mark.parametrize(
    ("name", "destination", "dtype"),
    [("softmax", "out", torch.float32), ("rms_norm_quant", "out_q1", torch.int8)],
)
def test_opcheck_with_a_destination(name, destination, dtype, device):
    args, kwargs = samples(device, grad=False)[name]
    kwargs[destination] = torch.zeros_like(args[0], dtype=dtype)
    report = torch.library.opcheck(getattr(ops, name).out, args, kwargs)
    assert set(report.values()) == {"SUCCESS"}


@pytest.mark.parametrize("compiled", [False, True])
def test_in_place(compiled, device):
    def step(x, z, d):
        return ops.add_rms_norm(x, z, d, out_y=x, out_sum=z)

    (x, z, d, _), _ = samples(device, grad=False)["add_rms_norm"]
    expected = tg.nn.add_rms_norm(x, z, d)
    run = torch.compile(step, fullgraph=True, backend="aot_eager") if compiled else step
    y, total, rstd, y32 = run(x, z, d)
    assert y.shape == total.shape == y32.shape == (0,)
    torch.testing.assert_close((x, z, rstd), expected[:3], rtol=0, atol=0)


def test_results_do_not_share_memory():
    args, kwargs = samples("cpu", grad=False)["add_rms_norm"]
    assert len({each.data_ptr() for each in ops.add_rms_norm(*args, **kwargs)}) == 4


def test_quantisers_are_flattened():
    (x, d), _ = samples("cpu", grad=False)["rms_norm"]
    pairs = [
        (
            {"quant1_mode": "divide", "quant1_scale": d, "quant1_zero_point": -d}
            | {"quant2_mode": "dynamic", "quant2_scale": d, "quant2_dtype": torch.uint8},
            (tg.nn.Static(d, -d), tg.nn.Dynamic(d, dtype=tg.hifloat8)),
        ),
        (
            {"quant1_mode": "multiply", "quant1_scale": d, "quant1_dtype": torch.float8_e5m2},
            tg.nn.Static(d, div_mode=False, dtype=tg.float8_e5m2),
        ),
    ]
    for flat, quant in pairs:
        expected = tg.nn.rms_norm_quant(x, d, quant=quant)
        for got, field in zip(ops.rms_norm_quant(x, d, **flat), expected, strict=True):
            field = torch.empty(0, dtype=torch.bool) if field is None else field
            torch.testing.assert_close(got, field, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"gamma": torch.ones(36)}, "gamma"),
        ({"x": torch.ones(2, 37, dtype=torch.float64)}, "float64"),
        ({"x": torch.ones(2, 37, dtype=torch.complex64)}, "complex64"),
        ({"eps": -1.0}, "eps"),
        ({"outputs": [True]}, r"outputs must have one item for each of \(q1, "),
        ({"outputs": [False] * 7}, "outputs"),
        ({"quant1_mode": "static"}, "quant1_mode must be one of"),
        ({"quant1_mode": "divide"}, "quant1_scale is needed"),
        ({"quant1_zero_point": torch.ones(1)}, "quant1_zero_point must be None"),
        ({"quant2_scale": torch.ones(1)}, "quant2_mode is None"),
        ({"quant1_dtype": torch.int32}, "int32"),
    ],
)
def test_fake_tensors_raise_as_real_ones_do(change, message):
    arguments = {"x": torch.ones(2, 37), "gamma": torch.ones(37), "quant1_mode": "dynamic"} | change
    with pytest.raises(tg.Error, match=message) as real:
        ops.rms_norm_quant(**arguments)
    with FakeTensorMode(allow_non_fake_inputs=True) as mode:
        arguments["x"] = mode.from_tensor(arguments["x"])
        with pytest.raises(real.type, match=message):
            ops.rms_norm_quant(**arguments)


def test_meta_tensors():
    x = torch.empty(1 << 40, 37, device="meta", dtype=torch.float16)
    y, rstd = ops.rms_norm(x, x[0])
    assert (y.shape, y.dtype, y.device) == (x.shape, x.dtype, x.device)
    assert (rstd.shape, rstd.dtype) == ((1 << 40, 1), torch.float32)
    with pytest.raises(tg.InvalidValueError, match="'gamma' is on cpu"):
        ops.rms_norm(x, torch.ones(37))


def test_one_graph_serves_all_sizes(device):
    def block(x, z, gamma):
        y, total, _, _ = ops.add_rms_norm(x, z, gamma, outputs=[True, True, False, False])
        y = ops.layer_norm(y, shape=y.shape[1:])[0] + ops.softmax(total)
        return ops.vector_norm(y, 2, 1).sum()

    compiled = torch.compile(block, fullgraph=True, dynamic=True, backend="aot_eager")
    for turn, shape in enumerate([(3, 37), (11, 37), (4, 9)]):
        inputs = [
            torch.randn(s, device=device, requires_grad=True) for s in (shape, shape, shape[1])
        ]
        with torch.compiler.set_stance("fail_on_recompile" if turn else "default"):
            got = torch.autograd.grad(compiled(*inputs), inputs)
        torch.testing.assert_close(got, torch.autograd.grad(block(*inputs), inputs))


def test_sizes_that_depend_on_data():
    def chosen(x, gamma):
        return ops.rms_norm(x[x[:, 0] > 0], gamma)[0]

    x, gamma = torch.randn(9, 37), torch.randn(37)
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        compiled = torch.compile(chosen, fullgraph=True, backend="aot_eager")
        for rows in (x, -x.abs()):
            assert torch.equal(compiled(rows, gamma), chosen(rows, gamma))


def test_tg_nn_runs_between_graphs():
    def block(x, gamma):
        return tg.nn.rms_norm(x * 2, gamma).y.sin().sum()

    inputs, _ = samples("cpu")["rms_norm"]
    got = torch.autograd.grad(torch.compile(block, backend="aot_eager")(*inputs), inputs)
    torch.testing.assert_close(got, torch.autograd.grad(block(*inputs), inputs))


def test_an_operator_inlines_into_a_jit_function():
    @tg.jit
    def fused(x, gamma):
        return OPERATORS[ops.rms_norm.default].function(x * 2, gamma, outputs=[True, False])[0] + 1

    (x, gamma), _ = samples("cpu", grad=False)["rms_norm"]
    assert len(fused.compile(x, gamma).kernels) == 1
    assert torch.equal(fused(x, gamma), ops.rms_norm(x * 2, gamma)[0] + 1)


def test_autocast_widens_only_what_would_be_refused(device):
    (x, z, d, _), _ = samples(device)["deep_norm"]
    low, low_d = x.bfloat16(), d.bfloat16()
    with pytest.raises(tg.Error):
        ops.deep_norm(low, z, low_d)
    with torch.autocast(device, torch.bfloat16):
        mixed = ops.deep_norm(low, z, low_d)[0]
        kept = ops.rms_norm(low, d)[0]
        added = ops.add_rms_norm(low, z, low_d)[0]
    assert torch.equal(mixed, ops.deep_norm(low.float(), z, low_d.float())[0])
    assert torch.equal(added, ops.add_rms_norm(low, z, low_d.float())[0])
    torch.testing.assert_close(kept, ops.rms_norm(low, d)[0], rtol=0, atol=0)
    mixed.backward(torch.randn_like(mixed))
    assert all(each.grad.dtype == torch.float32 and each.grad.any() for each in (x, z, d))


def test_inference_mode_and_checkpointing():
    x, gamma = inputs = samples("cpu")["rms_norm"][0]
    y = ops.rms_norm(x, gamma)[0]
    with torch.inference_mode():
        assert torch.equal(ops.rms_norm(x, gamma)[0], y)
    again = torch.utils.checkpoint.checkpoint(ops.rms_norm, x, gamma, use_reentrant=False)[0]
    got, expected = (torch.autograd.grad(each, inputs, x) for each in (again, y))
    torch.testing.assert_close(got, expected, rtol=0, atol=0)
