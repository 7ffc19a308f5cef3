"""Two processes with tensors on the device get what one process gets on the CPU."""

import copy
import os
from concurrent.futures import ProcessPoolExecutor

import pytest
import torch
import torch.distributed as dist
from torch import nn

from device.processes import CONTEXT, import_device

pytestmark = pytest.mark.skipif(
    os.environ.get("TEGULA_TEST_GPU") == "1", reason="NCCL needs a GPU for each process"
)


def _collectives(rank):
    def own():
        return (torch.arange(4.0) + 10 * rank).to("tegula")

    total, first, joined, part = own(), own(), own().new_empty(8), own()[:2]
    with torch.Stream():
        work = dist.all_reduce(total, async_op=True)
        assert work.get_future().wait()[0].device.type == "tegula"
    dist.broadcast(first, 0)
    dist.all_gather_into_tensor(joined, own())
    dist.reduce_scatter_tensor(part, own())
    assert total.tolist() == [10, 12, 14, 16] and first.tolist() == [0, 1, 2, 3]
    assert joined.tolist() == [0, 1, 2, 3, 10, 11, 12, 13]
    assert part.tolist() == total.tolist()[2 * rank :][:2]

    other, objects = torch.empty(4, device="tegula"), [None, None]
    for work in [dist.isend(own(), 1 - rank), dist.irecv(other, 1 - rank)]:
        work.wait()
    dist.all_gather_object(objects, rank)
    dist.barrier()
    assert other[0].item() == 10 - 10 * rank and objects == [0, 1]


def _gradients(rank):
    from torch.distributed.fsdp import fully_shard

    torch.manual_seed(0)
    model, x = nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 2)), torch.randn(2, 3, 4)
    whole, sharded = (copy.deepcopy(model).to("tegula") for _ in range(2))
    model(x).square().mean().backward()
    parallel = nn.parallel.DistributedDataParallel(whole, gradient_as_bucket_view=True)
    # After its first step, DDP rebuilds its buckets.
    for each in parallel, parallel, fully_shard(sharded):
        each.zero_grad()
        each(x[rank].to("tegula")).square().mean().backward()
    expected = [each.grad for each in model.parameters()]
    torch.testing.assert_close([each.grad.cpu() for each in whole.parameters()], expected)
    gathered = [each.grad.full_tensor().cpu() for each in sharded.parameters()]
    torch.testing.assert_close(gathered, expected)


def _join(rank, file):
    os.environ |= {"GLOO_SOCKET_IFNAME": "lo", "TEGULA_MEMORY": "host", "TEGULA_STRICT": "1"}
    import_device()
    torch.tegula.set_device(0)
    dist.init_process_group(store=dist.FileStore(file, 2), rank=rank, world_size=2)
    _collectives(rank)
    _gradients(rank)
    dist.destroy_process_group()


def test_collectives_ddp_and_fsdp(tmp_path):
    with ProcessPoolExecutor(2, CONTEXT) as pool:
        list(pool.map(_join, range(2), [str(tmp_path / "store")] * 2))
