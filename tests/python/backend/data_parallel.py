"""Run by torchrun: compiled models spread over two processes must get the gradients of one."""

import copy
import functools

import torch
from small_models import ConvNet, Transformer, llama
from torch import distributed, nn
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, init_device_mesh, parallel

import tegula.torch

distributed.init_process_group("gloo")
mesh = init_device_mesh("cpu", (distributed.get_world_size(),))
torch.manual_seed(0)
share = slice(distributed.get_rank(), None, distributed.get_world_size())


def compiled(model):
    return torch.compile(model, backend="tegula", options={"strict": True})


def check(plain, model, loss, loss_of_share):
    # DDP rebuilds its buckets after the first step.
    for _ in range(2):
        loss().backward()
        loss_of_share().backward()
    for ours, theirs in zip(model.parameters(), plain.parameters(), strict=True):
        whole = ours.grad.full_tensor() if isinstance(ours.grad, DTensor) else ours.grad
        torch.testing.assert_close(whole, theirs.grad)
    report = tegula.torch.report(clear=True)
    assert {"forward", "backward"} <= {graph.role for graph in report.graphs}
    return report


def check_shares(plain, spread):
    model, batch = copy.deepcopy(plain), plain.batch()
    run = compiled(spread(model))
    check(plain, model, lambda: plain(batch), lambda: run(batch[share].contiguous()))


def sharded(model):
    fully_shard(model.layer, mesh=mesh)
    return fully_shard(model, mesh=mesh)


def check_tensor_parallel():
    plain, tokens = llama(), torch.randint(50, (2, 6))
    model, styles = copy.deepcopy(plain), {}
    for name in "self_attn.q self_attn.k self_attn.v mlp.gate mlp.up".split():
        styles[f"{name}_proj"] = parallel.ColwiseParallel()
    for name in ("self_attn.o", "mlp.down"):
        styles[f"{name}_proj"] = parallel.RowwiseParallel()
    for layer in model.model.layers:
        parallel.parallelize_module(layer, mesh, styles)

    def loss_of(run):
        return lambda: run(tokens, use_cache=False).logits.square().mean()

    report = check(plain, model, loss_of(plain), loss_of(compiled(model)))
    assert any("all_reduce" in call.op for call in report.library_calls)


# A batch norm would see only its own share.
for each in (Transformer(), ConvNet(functools.partial(nn.GroupNorm, 2))):
    check_shares(each, nn.parallel.DistributedDataParallel)
check_shares(Transformer(), sharded)
check_tensor_parallel()
print("The gradients match.", flush=True)
distributed.destroy_process_group()
