"""What the benchmarks' workloads come to on an H100: grids, spills, loads and library steps."""

import re
import sys
from pathlib import Path

import pytest
import torch
import transformers
from torch.utils._pytree import tree_map

import tegula as tg
import tegula.torch.backend
from cuda_assembly import assemble
from tegula import _core
from tegula.torch.lowering.attention import attention
from tegula.torch.lowering.products import addmm, int_mm, scaled_mm
from tegula.torch.lowering.table import LOWERINGS

sys.path.append(str(Path(__file__).parents[2] / "benchmarks"))
import gpu
import layouts
import models
import quantized_weights
from attention import tile_attention
from peers import Data
from products import tile_matmul

pytestmark = pytest.mark.cuda

MULTIPROCESSORS = 132
BF16, F32, FP8 = torch.bfloat16, torch.float32, torch.float8_e4m3fn


class Unfilled(Data):
    def __call__(self, *shapes):
        return [empty(*shape, dtype=self.dtype) for shape in shapes]


def empty(*shape, dtype=BF16):
    return torch.empty(shape, dtype=dtype)


def as_if_on_gpu(x):
    """Some lowerings choose their tiles by it."""
    return _core.Placeholder(x.dtype, x.shape, x.stride(), 0)


def steps_of(function, *arguments):
    """With the bytes of the widest load of each kernel's aligned path."""
    function = function if isinstance(function, tg.Function) else tg.jit(function, dynamic=False)
    plan = function.compile(*tree_map(as_if_on_gpu, arguments), target="cuda:sm_90")
    steps = plan.steps(*arguments)
    assert not any(step.spill_bytes for step in steps)
    return steps, [widest_load(kernel.source) for kernel in plan.kernels]


def widest_load(source):
    aligned = re.sub(r"(?m)^ *.* \? (sweeps\d+\(true\)) : .*", r"\1;", source)
    ptx = assemble(aligned, "sm_90")[0]
    if "cp.async.cg" in ptx:
        return 16
    loads = re.findall(r"ld\.global(?:\.nc)?(?:\.v(\d))?\.[a-z](\d+)", ptx)
    return max((int(count or 1) * int(bits) // 8 for count, bits in loads), default=0)


def upsample(x):
    size = [2 * side for side in x.shape[2:]]
    return LOWERINGS[torch.ops.aten.upsample_bilinear2d.default].function(x, size, False)


def decode(q, k, v):
    return attention(q, k, v)[0]


def cases():
    """Those that the benchmarks give to `torch.compile` are here as their lowerings."""
    lowered = {"upsample": upsample, "one_query": decode}
    rows = {name: (*case, [layouts.BF16]) for name, case in gpu.ROWS.items()}
    for name, (workload, shapes, kinds) in (rows | gpu.LAYOUTS | gpu.DECODING).items():
        for shape in shapes:
            for kind in kinds:
                label = f"{name}-{'x'.join(map(str, shape))}-{str(kind.dtype)[6:]}"
                function = lowered.get(name, workload.ours)
                yield pytest.param(label, function, workload.arguments, shape, kind.dtype, id=label)


# A block reads such a row in less time than a second launch takes.
SHORT_OF_DATA = ("few_norms",)
# No 16 bytes of these are aligned, or else their elements are picked one by one.
NARROW = ("softmax-2003x50257", "top_50-16x50257", "long_rows-3x1000003", "upsample", "hadamard")


@pytest.mark.parametrize(("label", "function", "make", "shape", "dtype"), list(cases()))
def test_a_workload_fills_the_gpu_with_wide_loads_and_no_spills(
    label, function, make, shape, dtype
):
    steps, loads = steps_of(function, *make(shape, Unfilled(dtype)))
    if label.startswith(SHORT_OF_DATA):
        assert [step.blocks for step in steps] == [shape[0]]
        return
    if label.startswith("upsample"):
        # The others work out the coordinates of one row and one column.
        steps = steps[-1:]
    assert steps[0].blocks >= MULTIPROCESSORS
    # A smaller grid only joins the partial results of the step before it.
    small = [n for n, step in enumerate(steps) if step.blocks < MULTIPROCESSORS]
    assert len(small) <= (len(steps) + 1) // 2, steps
    assert label.startswith(NARROW) or loads[0] == 16


@pytest.mark.parametrize("shape", [(8, 151936), (1, 1 << 22), (2048, 2048)])
@pytest.mark.parametrize("dim", [0, 1])
def test_scans_fill_the_gpu(shape, dim):
    steps, _ = steps_of(lambda x: x.cumsum(dim), empty(*shape, dtype=F32))
    assert min(steps[0].blocks, steps[-1].blocks) >= MULTIPROCESSORS


def linear(x, weight, bias):
    return tg.gelu(addmm(bias, x, weight.T))


def linear_fp8(x, weight, bias, a_scale, b_scale):
    return tg.gelu(scaled_mm(x, weight.T, a_scale, b_scale, bias, None, BF16))


@pytest.mark.parametrize("rows", [1, 4, 16, 128, 4096])
@pytest.mark.parametrize("dtype", [BF16, FP8])
def test_a_linear_layer_streams_few_rows_and_gives_the_library_more(rows, dtype):
    operands = [empty(rows, 4096, dtype=dtype), empty(4096, 4096, dtype=dtype), empty(4096)]
    scales = [empty(dtype=F32), empty(dtype=F32)] * (dtype == FP8)
    (product, activation), loads = steps_of(linear_fp8 if scales else linear, *operands, *scales)
    assert activation.kind == "kernel"
    if rows <= 4:
        assert "stream" in product.schedule
        assert product.blocks >= MULTIPROCESSORS
        assert loads[0] == 16
    else:
        assert product.kind == "library"
        assert "plus a bias into bfloat16" in product.schedule
        assert ("with scales" in product.schedule) == bool(scales)


@pytest.mark.parametrize(
    ("function", "shapes", "dtype"),
    [
        (lambda a, b: tg.softmax(a @ b.mT * 0.1, -1), [(4, 12, 512, 64)] * 2, BF16),
        (lambda a, b: int_mm(a, b.T) * 0.5, [(512, 4096), (1024, 4096)], torch.int8),
        (lambda a, b: tg.relu(a).T @ (b + 1), [(32768, 128)] * 2, F32),
    ],
)
def test_a_large_product_is_a_library_step_whatever_is_around_it(function, shapes, dtype):
    steps, _ = steps_of(function, *(empty(*shape, dtype=dtype) for shape in shapes))
    assert [step.kind for step in steps].count("library") == 1


QUANTISED = {
    "plain": (lambda x, w: x @ w, [empty(4096, 4096)]),
    "int4": (
        quantized_weights.int4_linear,
        [empty(4096, 2048, dtype=torch.uint8), empty(4096, 32)],
    ),
    "gptq": (
        quantized_weights.gptq_linear,
        [empty(512, 4096, dtype=torch.int32), empty(32, 4096, dtype=torch.int32), empty(32, 4096)],
    ),
    "int8": (quantized_weights.scaled_linear, [empty(4096, 4096, dtype=torch.int8), empty(4096)]),
}


@pytest.mark.parametrize("name", QUANTISED)
def test_one_row_decodes_its_weights_in_a_stream(name):
    function, weights = QUANTISED[name]
    steps, loads = steps_of(function, empty(1, 4096), *weights)
    assert "stream" in steps[0].schedule
    assert steps[0].blocks >= MULTIPROCESSORS
    assert loads[0] == 16


@pytest.mark.parametrize("name", ["int4", "gptq", "int8"])
def test_more_rows_split_the_depth_and_many_go_to_the_library(name):
    function, weights = QUANTISED[name]
    first = steps_of(function, empty(16, 4096), *weights)[0][0]
    assert "depth split" in first.schedule
    assert first.blocks >= MULTIPROCESSORS
    assert steps_of(function, empty(512, 4096), *weights)[0][-1].kind == "library"


@pytest.mark.parametrize("step", models.STEPS)
def test_a_llama_streams_when_it_decodes_and_otherwise_calls_the_library(step, monkeypatch):
    """The plans that `torch.compile` makes on the CPU, compiled for the GPU."""
    backend, made = sys.modules["tegula.torch.backend"], []
    compile_together = backend.compile_together
    monkeypatch.setattr(
        backend, "compile_together", lambda x: made.extend(x) or compile_together(x)
    )
    sizes = {"hidden_size": 1024, "intermediate_size": 2048, "num_attention_heads": 16}
    config = transformers.LlamaConfig(vocab_size=2048, num_hidden_layers=1, **sizes)
    model = transformers.LlamaForCausalLM(config).bfloat16().eval()
    torch.compiler.reset()
    run = torch.compile(model, backend="tegula", dynamic=False, options={"libraries": False})
    models.STEPS[step](model, run)()

    steps = []
    for plan in made:
        fakes = [node.meta["val"] for node in plan.tensors]
        given = [torch.empty_strided(x.shape, x.stride(), dtype=x.dtype) for x in fakes]
        given.insert(0, empty(dtype=torch.int64))
        steps += plan.function.compile(*map(as_if_on_gpu, given), target="cuda:sm_90").steps(*given)
    # Seven products in the layer, and the head. The backward has two for each.
    calls = {"prefill": 8, "decode": 0, "training": 24}[step]
    assert [each.kind for each in steps].count("library") == calls
    assert calls or any("stream" in x.schedule and x.blocks >= MULTIPROCESSORS for x in steps)
    # CUDA's sine and cosine keep 32 bytes on the stack, for huge angles.
    assert [each.spill_bytes for each in steps if each.spill_bytes] == [32]


def test_the_tile_benchmarks_fill_the_gpu():
    square, heads = empty(4096, 4096), empty(128, 4096, 128)
    attend = tg.jit(lambda q, k, v: tile_attention(q, k, v, False))
    for function, *arguments in [(tile_matmul, square, square), (attend, heads, heads, heads)]:
        (step,), (load,) = steps_of(function, *arguments)
        assert step.blocks >= MULTIPROCESSORS
        assert load == 16


def test_an_optimiser_step_shares_one_launch():
    def update(weights, slopes, moments):
        for weight, slope, moment in zip(weights, slopes, moments, strict=True):
            moment[...] = 0.9 * moment + 0.1 * slope
            weight[...] = weight - 0.01 * moment

    shapes = [(768, 768), (768,), (3072, 768), (50,)] * 5
    lists = [[empty(*shape, dtype=F32) for shape in shapes] for _ in range(3)]
    (step,), (load,) = steps_of(update, *lists)
    assert step.blocks >= MULTIPROCESSORS
    assert load == 16


@pytest.mark.parametrize(
    ("source", "result", "instruction"),
    [
        (BF16, FP8, "cvt.rn.satfinite.e4m3x2.f32"),
        (FP8, BF16, "cvt.rn.f16x2.e4m3x2"),
        (F32, BF16, "cvt.rn.bf16"),
    ],
)
def test_casts_are_the_hardwares(source, result, instruction):
    plan = tg.jit(lambda x: x.to(result)).compile(empty(4096, dtype=source), target="cuda:sm_90")
    assert instruction in assemble(plan.kernels[0].source, "sm_90")[0]
