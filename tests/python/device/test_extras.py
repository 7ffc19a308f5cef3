"""The extra operators give on the device what they give on the CPU."""

import pytest
import torch
from torch.utils._pytree import tree_map_only

from backend.checks import with_gradients
from extras.calls import ops, sample
from extras.cases import CASES


def on_host(tree):
    return tree_map_only(torch.Tensor, torch.Tensor.cpu, tree)


@pytest.fixture(autouse=True)
def without_fallbacks(option):
    option("strict", True)


@pytest.mark.parametrize("name", CASES)
def test_values_writes_and_gradients(name):
    def run(device):
        arguments = sample(name, device)
        if name in ("bmm_v2", "confusion_transpose", "dropout_seeded"):
            arguments[0].requires_grad_()
        return with_gradients(getattr(ops, name), arguments)

    torch.testing.assert_close(on_host(run("tegula")), run("cpu"))


@pytest.mark.parametrize(
    ("name", "count"),
    [("sub_sample", 12), ("random_choice_with_mask", 15), ("random_choice_with_mask", 0)],
)
def test_draws_take_their_key_from_the_generator(name, count):
    generator = torch.Generator("tegula")
    key = torch.randint(2**63 - 1, (), generator=generator.manual_seed(1), device="tegula")
    x, _, *options = sample(name)
    got = getattr(ops, name)(x.to("tegula"), count, *options, generator.manual_seed(1))
    expected = getattr(ops, name).keyed(x, count, *options, key=key.cpu())
    torch.testing.assert_close(on_host(got), expected)


def test_adam_is_seen_as_a_write_and_refuses_overlaps():
    var, m, v, *others = sample("apply_adam", "tegula")
    ops.apply_adam(var, m, v, *others)
    assert min(each._version for each in (var, m, v)) > 0
    with pytest.raises(ValueError, match="m overlaps v"):
        ops.apply_adam(var, m, m, *others)
