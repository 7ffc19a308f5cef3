"""`tegula.torch.patch`."""

import copy
import pickle
from pathlib import Path

import pytest
import torch
from torch import nn
from transformers import AutoModelForCausalLM, AutoTokenizer, LlamaConfig
from transformers.models.gemma.modeling_gemma import GemmaRMSNorm
from transformers.models.llama.modeling_llama import LlamaRMSNorm
from transformers.models.qwen2.modeling_qwen2 import Qwen2RMSNorm

import tegula as tg
from tegula.torch import patch

from .processes import run_on_two_processes

WIDTH = 32


def pair(module):
    """The module, with weights that tell the forms apart, and a patched copy."""
    for parameter in module.parameters():
        nn.init.normal_(parameter)
    patched = copy.deepcopy(module)
    assert patch(patched) == [""]
    return module, patched


def launches(module, *args):
    before = tg.stats().launches
    return module(*args), tg.stats().launches - before


NORMS = [
    lambda: nn.LayerNorm(WIDTH),
    lambda: nn.LayerNorm((6, WIDTH), eps=0.1, elementwise_affine=False),
    lambda: nn.GroupNorm(3, 6),
    lambda: nn.RMSNorm(WIDTH),
    lambda: nn.RMSNorm(WIDTH, eps=0.1, elementwise_affine=False),
    lambda: LlamaRMSNorm(WIDTH, eps=0.1),
    lambda: Qwen2RMSNorm(WIDTH),
    lambda: GemmaRMSNorm(WIDTH),
]


@pytest.mark.parametrize("make", NORMS)
def test_each_form_keeps_its_values_and_gradients(make, device):
    plain, patched = pair(make().to(device))
    x = torch.randn(2, 6, WIDTH, device=device, requires_grad=True)
    y, count = launches(patched, x)
    assert count == 1
    expected, dy = plain(x), torch.randn_like(x)
    torch.testing.assert_close(y, expected)
    torch.testing.assert_close(
        torch.autograd.grad(y, [x, *patched.parameters()], dy),
        torch.autograd.grad(expected, [x, *plain.parameters()], dy),
    )


def test_the_default_eps_of_a_half_precision_rms_norm():
    plain, patched = pair(nn.RMSNorm(WIDTH, dtype=torch.bfloat16))
    x = torch.randn(2, 6, WIDTH, dtype=torch.bfloat16) * 1e-3
    y, count = launches(patched, x)
    assert count == 1
    torch.testing.assert_close(y, plain(x))


def test_the_model_keeps_its_state():
    shared = LlamaRMSNorm(WIDTH)
    model = nn.Sequential(shared, nn.LayerNorm(WIDTH), nn.Tanh(), shared)
    calls = []
    hook = shared.register_forward_hook(lambda module, args, y: calls.append(module))
    state, parameters = copy.deepcopy(model.state_dict()), list(model.parameters())
    generator = torch.get_rng_state()

    assert patch(model) == ["0", "1"]
    assert patch(model) == []
    assert torch.equal(torch.get_rng_state(), generator)
    assert model[0] is model[3] is shared
    assert isinstance(shared, LlamaRMSNorm)
    assert "FusedLayerNorm" in repr(model)
    assert all(a is b for a, b in zip(model.parameters(), parameters, strict=True))
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)
    x = torch.randn(2, 6, WIDTH)
    y = model(x)
    assert calls == [shared, shared]

    hook.remove()
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert twin[0] is twin[3] is not shared
        again, count = launches(twin, x)
        assert count == 3
        assert torch.equal(again, y)
        nn.init.zeros_(twin[0].weight)
        assert not twin(x).any()
    assert torch.equal(model(x), y)


class Written(nn.Module):
    """An RMS norm under another name, with `change` applied to its result."""

    def __init__(self, change=lambda module, y, x: y):
        super().__init__()
        self.weight, self.eps, self.change = nn.Parameter(torch.ones(WIDTH)), 1e-6, change

    def forward(self, x):
        h = x.float()
        y = h / torch.sqrt((h**2).mean(-1, keepdim=True) + self.eps) * self.weight
        return self.change(self, y.to(x.dtype), x)


class Gated(LlamaRMSNorm):
    def forward(self, x, gate=None):
        return super().forward(x if gate is None else x * gate)


class ChannelsFirst(nn.LayerNorm):
    def forward(self, x):
        return super().forward(x.transpose(1, -1)).transpose(1, -1)


class Renamed(nn.LayerNorm):
    pass


def test_forms_are_found_by_behaviour():
    wrapped = nn.LayerNorm(WIDTH)
    wrapped.forward = lambda x: x
    others = [
        Written(lambda module, y, x: y * 1.001),
        Written(lambda module, y, x: y.clamp(-1e4, 1e4)),
        Written(lambda module, y, x: y.float()),
        Written(lambda module, y, x: y.detach()),
        Written(lambda module, y, x: y * 2 if module.training else y),
        Written(lambda module, y, x: y if x.ndim < 6 else x),
        Written(lambda module, y, x: x * (x.pow(2).mean(1, keepdim=True) + module.eps).rsqrt()),
        Gated(WIDTH),
        ChannelsFirst(WIDTH),
        wrapped,
        nn.utils.parametrizations.weight_norm(nn.LayerNorm(WIDTH)),
        nn.PReLU(WIDTH),
        nn.LazyBatchNorm1d(),
    ]
    assert patch(nn.ModuleList([Written(), Renamed(WIDTH), *others])) == ["0", "1"]
    with pytest.raises(tg.InvalidTypeError, match="needs a torch.nn.Module"):
        patch(others)


GAIN = 1.0


@pytest.mark.parametrize(
    "name, value",
    [
        ("gain", 3.0),
        ("gain", torch.full((WIDTH,), 2.0)),
        ("shift", 0.5),
        ("change", lambda module, y, x: -y),
        ("eps", torch.linspace(1, 2, WIDTH)),
    ],
)
def test_a_setting_that_changes_later_takes_effect(name, value):
    module = Written(lambda module, y, x: y * module.gain + getattr(module, "shift", 0))
    module.gain = 1.0
    plain, patched = pair(module)
    x = torch.randn(2, 6, WIDTH)
    before, count = launches(patched, x)
    assert count == 1
    for each in (plain, patched):
        setattr(each, name, value)
    assert not torch.allclose(plain(x), before)
    for each in (patched, copy.deepcopy(patched)):
        assert torch.equal(each(x), plain(x))


def test_settings_that_could_change_unseen_prevent_the_swap():
    gains = [1.0]
    configured = Written(lambda module, y, x: y * module.gains[0])
    configured.gains = gains
    others = [Written(lambda module, y, x: y * GAIN), Written(lambda module, y, x: y * gains[0])]
    assert patch(nn.ModuleList([configured, *others])) == []


@pytest.mark.parametrize("make", NORMS)
def test_other_calls_run_the_modules_own_forward(make):
    def assert_unchanged(x):
        y, count = launches(patched, x)
        expected = plain(x)
        assert (count, y.stride()) == (0, expected.stride())
        torch.testing.assert_close(y, expected, rtol=0, atol=0)

    plain, patched = pair(make())
    x = torch.randn(2, 6, WIDTH)
    with torch.autocast("cpu"):
        assert_unchanged(x.bfloat16())
        assert launches(patched, x)[1] == 1
    if plain.weight is not None:
        assert_unchanged(x.bfloat16())
    if not isinstance(plain, nn.LayerNorm):
        assert_unchanged(x.mT.contiguous().mT)
    with pytest.raises(RuntimeError):
        patched(x[:, :5, :5].contiguous())
    tangents = [torch.func.jvp(module, (x,), (x,))[1] for module in (patched, plain)]
    assert torch.equal(*tangents)
    plain.double(), patched.double()
    assert_unchanged(x.double())
    assert patched.to("meta")(x.double().to("meta")).shape == x.shape


def test_a_model_on_the_meta_device_is_patched_for_later():
    with torch.device("meta"), torch.inference_mode():
        model = GemmaRMSNorm(WIDTH)
        assert patch(model) == [""]
    plain, x = GemmaRMSNorm(WIDTH), torch.randn(2, 6, WIDTH)
    model.load_state_dict(plain.state_dict(), assign=True)
    y, count = launches(model, x)
    assert count == 1
    torch.testing.assert_close(y, plain(x))


def test_a_patched_model_compiles_whole():
    plain = nn.Sequential(*(make() for make in NORMS), Written())
    model = copy.deepcopy(plain)
    assert len(patch(model)) == len(plain)
    x = torch.randn(2, 6, WIDTH)
    y, count = launches(torch.compile(model, fullgraph=True, backend="aot_eager"), x)
    assert count == len(plain)
    torch.testing.assert_close(y, plain(x))


def test_training_follows_the_unpatched_loss(device):
    sizes = {"hidden_size": WIDTH, "intermediate_size": 48, "vocab_size": 50}
    config = LlamaConfig(**sizes, num_hidden_layers=2, num_attention_heads=2)
    plain = AutoModelForCausalLM.from_config(config).to(device)
    patched = copy.deepcopy(plain)
    assert len(patch(patched)) == 5
    tokens = torch.randint(50, (4, 13), device=device)

    def losses(model):
        optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
        for _ in range(20):
            loss = model(tokens, labels=tokens).loss
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            yield loss.item()

    expected = list(losses(plain))
    assert expected[-1] < 0.75 * expected[0]
    assert list(losses(patched)) == pytest.approx(expected, rel=1e-4)


def test_a_language_model_writes_the_same_text(device):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    try:
        tokenizer = AutoTokenizer.from_pretrained(name)
        model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).to(device)
    except OSError as error:
        pytest.skip(f"{name} cannot be downloaded: {error}")
    prompt = tokenizer("The roof was covered in clay tiles, and", return_tensors="pt").to(device)

    def generate():
        return model.generate(**prompt, min_new_tokens=20, max_new_tokens=20, do_sample=False)

    expected = generate()
    assert len(patch(model)) == 61
    tokens, count = launches(generate)
    assert count == 61 * 20
    assert tokenizer.decode(tokens[0]) == tokenizer.decode(expected[0])


def test_two_processes_get_the_gradients_of_one():
    output = run_on_two_processes(Path(__file__).with_name("data_parallel.py"))
    assert output.count("The gradients match.") == 2
