"""Trains a small model whose custom layer is only a decorated PyTorch function."""

import copy
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

import tegula as tg

WIDTH, CLASSES, STEPS = 64, 4, 150


@tg.jit
def gated_norm(h: Tensor, gamma: Tensor, sharpness: Tensor) -> Tensor:
    gate, up = h.chunk(2, dim=-1)
    mixed = gate * torch.sigmoid(sharpness * gate) * up
    return functional.rms_norm(mixed, gamma.shape, gamma, 1e-6)


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layer: Callable[..., Tensor] = gated_norm
        self.first, self.last = nn.Linear(2, 2 * WIDTH), nn.Linear(WIDTH, CLASSES)
        self.gamma, self.sharpness = (nn.Parameter(torch.ones(WIDTH)) for _ in range(2))

    def forward(self, points: Tensor) -> Tensor:
        logits: Tensor = self.last(self.layer(self.first(points), self.gamma, self.sharpness))
        return logits


def train(model: Model, points: Tensor, labels: Tensor) -> list[float]:
    optimizer, losses = torch.optim.Adam(model.parameters(), 0.01), []
    for _ in range(STEPS):
        optimizer.zero_grad()
        loss = functional.cross_entropy(model(points), labels)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


torch.manual_seed(0)
# The arms of a spiral.
labels, radii = torch.arange(1024) % CLASSES, 0.2 + torch.rand(1024)
angles = 3 * radii + labels * (2 * torch.pi / CLASSES)
points = radii[:, None] * torch.stack([angles.cos(), angles.sin()], dim=1)

fused = Model()
eager = copy.deepcopy(fused)
eager.layer = gated_norm.__wrapped__

losses, expected = train(fused, points, labels), train(eager, points, labels)
torch.testing.assert_close(losses[:10], expected[:10], rtol=1e-4, atol=0)
accuracy = (fused(points).argmax(1) == labels).float().mean()
print(f"The loss fell from {losses[0]:.3f} to {losses[-1]:.3f}, and {accuracy:.0%} are right.")
print(f"In eager it fell to {expected[-1]:.3f}; the first ten steps match.")
