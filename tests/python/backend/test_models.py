"""Whole models against eager, with `strict` on."""

import copy
from pathlib import Path

import pytest
import torch
import transformers

import tegula as tg
import tegula.torch
from torch_glue.processes import run_on_two_processes

from . import small_models
from .checks import check_close, compiled, downloaded, plan_counts


def check_generation(model, prompt):
    def generate(count):
        lengths = {"min_new_tokens": count, "max_new_tokens": count}
        options = {"return_dict_in_generate": True, "output_logits": True, "do_sample": False}
        return model.generate(prompt, attention_mask=torch.ones_like(prompt), **lengths, **options)

    expected = generate(70)
    model.forward = compiled(model.forward, dynamic=None)
    generate(4)
    graphs, before = len(tegula.torch.report().graphs), tg.stats()
    actual = generate(70)
    assert torch.equal(actual.sequences, expected.sequences)
    check_close(torch.cat(actual.logits), torch.cat(expected.logits))
    assert tg.stats()[:2] == before[:2]
    assert plan_counts(tegula.torch.report()) == [1] * graphs


def test_a_llama_writes_the_same_text():
    check_generation(small_models.llama().eval(), torch.randint(small_models.VOCABULARY, (1, 5)))


def test_distilgpt2_writes_the_same_text():
    model = downloaded(transformers.AutoModelForCausalLM, "distilbert/distilgpt2")
    check_generation(model, torch.tensor([[464, 9753, 373, 5017, 287]]))


@torch.no_grad()
def test_distilbert_with_padding():
    model = downloaded(transformers.AutoModel, "distilbert/distilbert-base-uncased")
    tokens = torch.randint(1000, 20000, (2, 11))
    mask = (torch.arange(11) < torch.tensor([[11], [6]])).long()
    check_close(compiled(model)(tokens, mask)[0], model(tokens, mask)[0])
    assert plan_counts(tegula.torch.report()) == [1]


@torch.no_grad()
def test_resnet_50():
    model = downloaded(transformers.AutoModelForImageClassification, "microsoft/resnet-50")
    images = torch.randn(2, 3, 64, 64)
    check_close(compiled(model)(images).logits, model(images).logits)
    (call,) = tegula.torch.report().library_calls
    assert (call.op, call.times) == ("aten.convolution.default", 53)


def check_training(plain, loss_of, **options):
    model = copy.deepcopy(plain)
    callers = {plain: plain, model: compiled(model, **options)}
    optimizers = {each: torch.optim.SGD(each.parameters(), lr=0.1) for each in callers}
    for _ in range(3):
        losses = []
        for each, caller in callers.items():
            optimizers[each].zero_grad()
            losses.append(loss_of(caller))
            losses[-1].backward()
            optimizers[each].step()
        torch.testing.assert_close(*losses)
        torch.testing.assert_close(*([p.grad for p in each.parameters()] for each in callers))
        torch.testing.assert_close(model.state_dict(), plain.state_dict())


def test_a_language_model_trains_with_the_gradients_of_eager():
    tokens = torch.randint(small_models.VOCABULARY, (2, 9))
    check_training(small_models.gpt2(), lambda m: m(tokens, labels=tokens).loss, fullgraph=False)


@pytest.mark.parametrize("libraries", [True, False])
def test_a_conv_net_trains_with_the_gradients_of_eager(libraries):
    images = small_models.ConvNet.batch()
    check_training(small_models.ConvNet(), lambda model: model(images), libraries=libraries)


def test_two_processes_get_the_gradients_of_one():
    output = run_on_two_processes(Path(__file__).with_name("data_parallel.py"))
    assert output.count("The gradients match.") == 2
