"""Run by torchrun: a patched model under DDP must get the gradients of the whole batch."""

import copy

import torch
from torch import distributed, nn

from tegula.torch import patch

distributed.init_process_group("gloo")
torch.manual_seed(0)
plain = nn.Sequential(nn.Linear(9, 32), nn.LayerNorm(32), nn.Linear(32, 32), nn.RMSNorm(32))
batch, target = torch.randn(8, 9), torch.randn(8, 32)
model = copy.deepcopy(plain)
assert patch(model) == ["1", "3"]
parallel = nn.parallel.DistributedDataParallel(model)
share = slice(distributed.get_rank(), None, distributed.get_world_size())
# DDP rebuilds its buckets after the first step.
for _ in range(2):
    nn.functional.mse_loss(plain(batch), target).backward()
    nn.functional.mse_loss(parallel(batch[share]), target[share]).backward()
for ours, theirs in zip(model.parameters(), plain.parameters(), strict=True):
    torch.testing.assert_close(ours.grad, theirs.grad)
print("The gradients match.", flush=True)
distributed.destroy_process_group()
