"""Run by torchrun: compiled models under DDP must get the gradients of the whole batch."""

import copy
import functools

import torch
from small_models import ConvNet, Transformer
from torch import distributed, nn

distributed.init_process_group("gloo")
torch.manual_seed(0)
share = slice(distributed.get_rank(), None, distributed.get_world_size())
# A batch norm would see only its own share.
for plain in (Transformer(), ConvNet(functools.partial(nn.GroupNorm, 2))):
    model, batch = copy.deepcopy(plain), plain.batch()
    parallel = nn.parallel.DistributedDataParallel(model)
    parallel = torch.compile(parallel, backend="tegula", options={"strict": True})
    # DDP rebuilds its buckets after the first step.
    for _ in range(2):
        plain(batch).backward()
        parallel(batch[share].contiguous()).backward()
    for ours, theirs in zip(model.parameters(), plain.parameters(), strict=True):
        torch.testing.assert_close(ours.grad, theirs.grad)
print("The gradients match.", flush=True)
distributed.destroy_process_group()
