"""Models that change nothing but their device follow the CPU's loss, with no fallback."""

import copy
import io

import pytest
import torch
from torch import nn

from backend import small_models
from backend.checks import norm_error
from device.calls import no_new_kernels

pytestmark = pytest.mark.usefixtures("strict")
STEPS = 8


class Llama(nn.Module):
    def __init__(self):
        super().__init__()
        self.model = small_models.llama()

    def forward(self, tokens):
        return self.model(tokens, labels=tokens).loss

    @staticmethod
    def batch(step):
        return torch.randint(small_models.VOCABULARY, (3, 12 + step))


class ConvNet(small_models.ConvNet):
    @staticmethod
    def batch(step):
        return torch.randn(5 + step, 3, 12, 10)


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.head = nn.LSTM(6, 12, num_layers=2), nn.Linear(12, 6)

    def forward(self, series):
        return nn.functional.mse_loss(self.head(self.lstm(series[:-1])[0]), series[1:])

    @staticmethod
    def batch(step):
        return torch.randn(7 + step, 3, 6)


def trainer(model, device):
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)

    def step(batch):
        optimizer.zero_grad()
        loss = model(batch.to(device))
        loss.backward()
        optimizer.step()
        schedule.step()
        return loss.item()

    return step


def test_a_move_keeps_the_parameters_and_so_their_ties():
    model = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 3))
    weight = model[1].weight = model[0].weight
    model(torch.ones(3)).sum().backward()
    for device in "tegula", "cpu":
        model.to(device)
        assert model[0].weight is model[1].weight is weight
        assert weight.device.type == weight.grad.device.type == device


@pytest.mark.parametrize("kind", [Llama, ConvNet, Recurrent])
def test_training(kind):
    """The batches grow and the learning rate falls, yet only the first steps compile."""
    model = kind()
    ours = copy.deepcopy(model).to("tegula")
    batches = [kind.batch(step) for step in range(STEPS)]
    expected = list(map(trainer(model, "cpu"), batches))

    step = trainer(ours, "tegula")
    losses = list(map(step, batches[:2]))
    with no_new_kernels():
        losses += map(step, batches[2:])
    assert losses == pytest.approx(expected, rel=1e-4)

    file = io.BytesIO()
    torch.save(ours.state_dict(), file)
    file.seek(0)
    state = torch.load(file, map_location="cpu")
    torch.testing.assert_close(state, model.state_dict(), rtol=1e-3, atol=1e-4)


def test_a_group_norm_of_halves_keeps_its_statistics_in_float32():
    norm = nn.GroupNorm(2, 8)
    assert norm_error(norm.to("tegula"), lambda x: norm(x.to("tegula"))) < 1e-4
