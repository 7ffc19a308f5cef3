"""`tegula.torch.export`: whole models, with their weights and their state."""

import ctypes
import runpy
import shutil
import subprocess
import threading
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
import transformers
from torch import nn
from torch.export import Dim

import tegula as tg
import tegula.torch
from c_api import call, library, plan_export
from cuda_device import SHIM_DIR

from . import small_models
from .checks import check_close, downloaded

ROOT = Path(__file__).parents[3]
EXAMPLE = runpy.run_path(str(ROOT / "examples/cpp/export_smollm2.py"))


class Tally(nn.Module):
    """Has tied weights, state that starts as zeros, and state that does not."""

    def __init__(self):
        super().__init__()
        self.table, self.head = nn.Embedding(11, 64), nn.Linear(64, 11)
        self.head.weight = self.table.weight
        self.register_buffer("seen", torch.zeros(40, dtype=torch.int64))
        self.register_buffer("count", torch.tensor(2))

    def forward(self, ids, scales=None, doubles=False):
        self.seen.index_copy_(0, self.count + torch.arange(ids.shape[0]), ids)
        self.count += ids.shape[0]
        scores = self.head(self.table(ids) * scales["row"]) * (2 if doubles else 1)
        return {"scores": scores, "more": (self.seen, None)}


@pytest.fixture(scope="module")
def tally(tmp_path_factory):
    folder, model = tmp_path_factory.mktemp("tally"), Tally()
    kwargs = {"doubles": True, "scales": {"row": torch.ones(64)}}
    shapes = {"ids": {0: Dim("n", max=9)}, "scales": {"row": None}, "doubles": None}
    tegula.torch.export(model, (torch.tensor([1, 2, 3]),), folder, shapes, kwargs=kwargs)
    return model, folder


ROW = np.linspace(0, 1, 64, dtype=np.float32)


def weights_in(folder):
    (path,) = Path(folder).glob("*.safetensors")
    return path


def test_names_weights_and_state(tally):
    model, folder = tally
    plan, other = tg.Plan.load(folder), tg.Plan.load(folder)
    assert (plan.argument_names, plan.result_names) == (["ids", "scales.row"], ["scores", "more.0"])
    stored = safetensors.torch.load_file(weights_in(folder))
    assert sorted(stored) == ["count", "head.bias", "table.weight"] and model.count == 2
    assert torch.equal(stored["table.weight"], model.table.weight)

    scores, first = plan(np.array([7]), ROW)
    expected = model.head(model.table.weight[7:8] * torch.tensor(ROW)) * 2
    check_close(torch.tensor(scores), expected.detach())
    _, second = plan(**{"scales.row": ROW, "ids": np.array([4, 5])})
    assert first[:6].tolist() == [0, 0, 7, 0, 0, 0] and second[:6].tolist() == [0, 0, 7, 4, 5, 0]
    plan.reset_state()
    for each in (plan, other):
        assert each(np.array([9]), ROW)[1][:4].tolist() == [0, 0, 9, 0]


def test_calls_that_do_not_fit(tally):
    plan = tg.Plan.load(tally[1])
    with pytest.raises(tg.InvalidValueError, match=r"size 0 of argument 0"):
        plan(np.zeros(10, np.int64), ROW)
    with pytest.raises(tg.InvalidValueError, match="argument 1"):
        plan(np.array([1]), ROW[1:])
    with pytest.raises(tg.InvalidValueError, match="takes 2 run-time arguments"):
        plan(np.array([1]))
    with pytest.raises(tg.InvalidTypeError, match=r"takes \(ids, scales.row\)"):
        plan(np.array([1]), row=ROW)
    assert plan(np.array([3]), ROW)[1][:4].tolist() == [0, 0, 3, 0]


def test_threads_take_turns_with_the_state(tally):
    plan = tg.Plan.load(tally[1])

    def add_nine():
        for _ in range(9):
            plan(np.array([1]), ROW)

    threads = [threading.Thread(target=add_nine) for _ in range(4)]
    for action in (threading.Thread.start, threading.Thread.join):
        list(map(action, threads))
    assert plan(np.array([1]), ROW)[1].sum() == 37


def test_from_c(tally):
    plan = plan_export(tally[1], np.array([7, 8]), ROW)
    scores, seen = np.zeros((2, 11), np.float32), np.zeros(40, np.int64)
    for ids in ([7, 8], [1, 2]):
        plan.run(np.array(ids), ROW, scores, seen)
    assert seen[:7].tolist() == [0, 0, 7, 8, 1, 2, 0]
    assert np.array_equal(scores, tg.Plan.load(tally[1])(np.array([1, 2]), ROW)[0])

    exported = ctypes.c_void_p()
    call("export_load", bytes(tally[1]), ctypes.byref(exported))
    names = []
    for function in (library().tegula_export_argument_name, library().tegula_export_result_name):
        function.restype = ctypes.c_char_p
        names += [function(exported, ctypes.c_size_t(index)) for index in range(3)]
    call("export_reset_state", exported)
    library().tegula_export_destroy(exported)
    assert names == [b"ids", b"scales.row", None, b"scores", b"more.0", None]


def test_a_loaded_plan_needs_its_files_no_more_and_can_be_exported_again(tally, tmp_path):
    folder = shutil.copytree(tally[1], tmp_path / "copy")
    plan, original = tg.Plan.load(folder), weights_in(folder).read_bytes()
    before = plan(np.array([3]), ROW)[0]
    weights_in(folder).write_bytes(bytes(len(original)))
    assert np.array_equal(plan(np.array([3]), ROW)[0], before)
    plan.export(folder)
    assert weights_in(folder).read_bytes() == original


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:-1], "should have"),
        (lambda data: data + b"\n", "should have"),
        (lambda data: data[:-1] + bytes([data[-1] ^ 1]), "checksum is wrong"),
        (lambda data: data.replace(b"[11,64]", b"[64,11]"), "does not list the plan's tensors"),
        (None, "cannot read weights-"),
    ],
)
def test_damaged_weights_are_refused(tally, tmp_path, damage, message):
    path = weights_in(shutil.copytree(tally[1], tmp_path / "copy"))
    path.write_bytes(damage(path.read_bytes())) if damage else path.unlink()
    with pytest.raises(tg.FileError, match=message):
        tg.Plan.load(path.parent)


class Unusual(nn.Module):
    def forward(self, x):
        first = torch.linalg.det(x)
        return first, x[x > 0]


def test_a_failed_export_lists_each_op_and_leaves_the_earlier_one(tally, tmp_path, fresh_process):
    folder = shutil.copytree(tally[1], tmp_path / "copy")
    (folder / "notes.safetensors").write_text("mine")
    before = {path.name: path.read_bytes() for path in folder.iterdir()}
    with pytest.raises(tg.CompileError) as caught:
        tegula.torch.export(Unusual(), (torch.ones(3, 3),), folder)
    line = Unusual.forward.__code__.co_firstlineno
    assert f"test_export.py:{line + 1}: aten._linalg_det" in str(caught.value)
    assert f"test_export.py:{line + 2}: aten.index" in str(caught.value)

    tegula.torch.export(nn.Linear(600, 600), (torch.ones(1, 600),), tmp_path / "large")
    code = f"""
        import resource, signal
        plan = tg.Plan.load({str(tmp_path / "large")!r})
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (10**6, 10**6))
        try:
            plan.export({str(folder)!r})
        except tg.FileError as error:
            print(error)
    """
    assert "cannot write the weights: File too large" in fresh_process(code)
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == before

    tg.Plan.load(tmp_path / "large").export(folder)
    assert before.keys() & {path.name for path in folder.iterdir()} == {
        "plan.tegula",
        "notes.safetensors",
    }


def rounded(weight, quantize):
    """By the manual's formulas."""
    groups = weight.reshape(len(weight), -1, 32 if quantize == "int4" else weight.shape[1])
    largest = groups.gather(-1, groups.abs().argmax(-1, keepdim=True))
    scale, most = (largest / -8, 7) if quantize == "int4" else (largest.abs() / 127, 127)
    return ((groups / scale).round().clamp(max=most) * scale).nan_to_num().reshape(weight.shape)


@torch.no_grad()
@pytest.mark.parametrize("quantize", ["int8", "int4"])
def test_quantised_weights(quantize, tmp_path):
    table, head = nn.Embedding(99, 64), nn.Linear(64, 99)
    head.weight = table.weight
    transposed = transformers.pytorch_utils.Conv1D(40, 64)
    model, ids = nn.Sequential(table, transposed, nn.Linear(40, 64), head), torch.tensor([3, 98, 5])
    table.weight[5] = 0
    tegula.torch.export(model, (ids,), tmp_path, quantize=quantize)
    table.weight.copy_(rounded(table.weight, quantize))
    transposed.weight.copy_(rounded(transposed.weight.T, quantize).T)
    model[2].weight.copy_(rounded(model[2].weight, "int8"))
    plan = tg.Plan.load(tmp_path)
    check_close(plan(ids)[0], model(ids))
    assert "float32[99, 64]" not in plan.explain()
    codes = safetensors.torch.load_file(weights_in(tmp_path))["0.weight.codes"]
    assert codes.nbytes == 99 * (32 if quantize == "int4" else 64)


class Varied(nn.Module):
    def forward(self, x, pairs, end):
        n = end.item()
        torch._check(n >= 0)
        torch._check(n <= x.shape[0])
        chosen = torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))
        x.mul_(2)
        literal = torch.tensor([1.0, 2.0, 3.0])
        y = chosen * literal + pairs[::2] / x.shape[0] ** 0.5
        return y, chosen[:n].sum(0), torch.rand(3), pairs.shape[0]


def test_sizes_branches_writes_and_draws(tmp_path):
    rows = Dim("rows")
    example = torch.ones(4, 3), torch.ones(8, 3), torch.tensor(2)
    tegula.torch.export(Varied(), example, tmp_path, ({0: rows}, {0: 2 * rows}, None))
    plan, draws = tg.Plan.load(tmp_path), []
    for count, shift in ((2, 5), (7, -5)):
        x, pairs, end = torch.randn(count, 3) + shift, torch.randn(2 * count, 3), torch.tensor(1)
        theirs = x.clone()
        (*actual, drawn, length), expected = plan(x, pairs, end), Varied()(theirs, pairs, end)
        torch.testing.assert_close((*actual, x, length), (*expected[:2], theirs, expected[3]))
        draws.append(drawn)
    assert not torch.equal(*draws)
    with pytest.raises(tg.InvalidValueError):
        plan(torch.ones(4, 3), torch.ones(9, 3), torch.tensor(2))


@torch.no_grad()
def test_minilm_at_other_sizes(tmp_path):
    model = downloaded(transformers.AutoModel, "sentence-transformers/all-MiniLM-L6-v2")
    ids, sizes = torch.ones(2, 12, dtype=torch.int64), {0: Dim.DYNAMIC, 1: Dim.DYNAMIC}
    kwargs = {"attention_mask": torch.ones_like(ids)}
    tegula.torch.export(model, (ids,), tmp_path, (sizes, sizes), kwargs=kwargs)
    plan = tg.Plan.load(tmp_path)
    assert plan.result_names == ["last_hidden_state", "pooler_output"]
    for shape in ((1, 1), (1, 16), (3, 70)):
        ids = torch.randint(1000, 20000, shape)
        mask = (torch.arange(shape[1]) < torch.tensor([[70], [5], [65]])[: shape[0]]).long()
        for actual, wanted in zip(plan(ids, mask), model(ids, mask).values(), strict=True):
            check_close(actual, wanted)


@torch.no_grad()
def test_a_resnet_at_other_sizes(tmp_path):
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[16, 32], depths=[1, 1])
    model = transformers.ResNetForImageClassification(config).eval()
    sizes = dict.fromkeys((0, 2, 3), Dim.DYNAMIC)
    tegula.torch.export(model, (torch.ones(2, 3, 64, 48),), tmp_path, (sizes,))
    plan = tg.Plan.load(tmp_path)
    for shape in ((1, 3, 33, 91), (3, 3, 50, 50)):
        images = torch.randn(shape)
        check_close(plan(images)[0], model(images).logits)


@torch.no_grad()
def test_a_language_model_generates_in_a_process_with_no_python(tmp_path):
    model, prompt = small_models.llama().eval(), [3, 1, 4, 1, 5]
    for weight in model.parameters():
        weight.normal_(std=0.5)
    lengths = {"min_new_tokens": 30, "max_new_tokens": 30, "eos_token_id": None}
    expected = model.generate(torch.tensor([prompt]), do_sample=False, **lengths)[0].tolist()
    EXAMPLE["export"](model, tmp_path, slots=600)
    letters = [chr(65 + token) for token in range(small_models.VOCABULARY)]
    (tmp_path / "vocabulary.bin").write_text("".join("\1" + each for each in letters))
    command = [SHIM_DIR.parent / "cpp/generate", tmp_path, "30", *map(str, prompt)]
    nothing = {"PATH": "/nowhere", "CXX": "/nowhere", "TEGULA_CACHE_DIR": "/dev/null/cache"}
    printed = subprocess.run(
        command, env=nothing, capture_output=True, text=True, check=True
    ).stdout
    assert printed.split()[0] == "".join(letters[token] for token in expected)
