"""Workloads whose data do not lie in plain rows, as a user would first write them."""

import statistics
from collections.abc import Callable, Iterable, Sequence
from types import ModuleType
from typing import Any

import torch
from torch.nn import functional

import selection
import tegula as tg
from harness import print_table, ratio
from peers import Data, Shape, Tensor, Workload, compare, header

GROUPS = 32
F32, BF16 = Data(torch.float32), Data(torch.bfloat16)


def shared(
    title: str, function: Callable[..., Any], arguments: Callable[[Shape, Data], list[Tensor]]
) -> Workload:
    """`function` takes the library first. Its results lie as its arguments do, as PyTorch's do."""
    ours = tg.jit(lambda *given: function(tg, *given), order="keep")
    return Workload(title, ours, [lambda *given: function(torch, *given)], arguments)


def one(shape: Shape, data: Data) -> list[Tensor]:
    return data(shape)


def image(shape: Shape, data: Data) -> list[Tensor]:
    return data(shape, shape[1:2], shape[1:2])


def channels_last(shape: Shape, data: Data) -> list[Tensor]:
    x, *parameters = image(shape, data)
    return [x.contiguous(memory_format=torch.channels_last), *parameters]


@tg.jit(order="keep")
def group_norm_silu(x: tg.Tensor, gamma: tg.Tensor, beta: tg.Tensor) -> tg.Tensor:
    y: tg.Tensor = tg.nn.group_norm(x, GROUPS, gamma, beta, outputs={"y"}).y
    return tg.silu(y)


@tg.jit(order="keep")
def batch_norm(x: tg.Tensor, gamma: tg.Tensor, beta: tg.Tensor) -> tg.Tensor:
    h = tg.cast(x, tg.float32)
    deviation = h - tg.mean(h, (0, 2, 3), keepdim=True)
    rstd = tg.rsqrt(tg.mean(deviation * deviation, (0, 2, 3), keepdim=True) + 1e-5)
    return tg.cast(deviation * rstd * gamma[:, None, None] + beta[:, None, None], x.dtype)


def torch_batch_norm(x: Tensor, gamma: Tensor, beta: Tensor) -> Tensor:
    return functional.batch_norm(x, None, None, gamma, beta, training=True)


def upsample(x: Tensor) -> Tensor:
    size = [2 * side for side in x.shape[2:]] if x.shape[2] == x.shape[3] else [512, 768]
    return functional.interpolate(x, size, mode="bilinear")


def rope(lib: ModuleType, x: Any, table: Any, positions: Any) -> Any:
    (a, b), (cos, sin) = x.chunk(2, -1), table.index_select(0, positions)[:, None].chunk(2, -1)
    return lib.cat([a * cos - b * sin, b * cos + a * sin], -1)


def hadamard(lib: ModuleType, x: Any) -> Any:
    for stage in range(7):
        y = x.reshape(x.shape[0], -1, 2, 1 << stage)
        x = lib.stack([y[:, :, 0] + y[:, :, 1], y[:, :, 0] - y[:, :, 1]], 2).reshape(x.shape)
    return x


def rows_and_ids(shape: Shape, data: Data) -> list[Tensor]:
    """`shape` is the rows of the table, the number of ids, and the width."""
    rows, count, width = shape
    return [*data((rows, width)), torch.randint(rows, (count,))]


GROUP_NORM = Workload(
    "Group norm + SiLU, channels-last",
    group_norm_silu,
    [lambda x, gamma, beta: functional.silu(functional.group_norm(x, GROUPS, gamma, beta))],
    channels_last,
)
BATCH_NORM = Workload("Batch norm", batch_norm, [torch_batch_norm], image)
BATCH_NORM_LAST = BATCH_NORM._replace(title="Batch norm, channels-last", arguments=channels_last)
INDEX_ADD = shared(
    "`index_add`",
    lambda _, table, ids, rows: table.index_add(0, ids, rows),
    lambda shape, data: [*rows_and_ids(shape, data), *data(shape[1:])],
)
UPSAMPLE = Workload(
    "Bilinear upsampling",
    torch.compile(upsample, backend="tegula", dynamic=False),
    [upsample],
    one,
    # In f64 the coordinates would round otherwise, and that is most of the error.
    lambda given, result: torch.testing.assert_close(result, upsample(*given), rtol=0, atol=1e-3),
)
ROPE = shared(
    "RoPE with its look-up",
    rope,
    lambda shape, data: [*data(shape), *rows_and_ids((8192, shape[0], shape[2]), data)],
)
GATHER = shared(
    "Gather along rows",
    lambda _, x, ids: x.gather(1, ids),
    lambda shape, data: [*data(shape), torch.randint(shape[1], shape)],
)
EMBEDDING = shared("Embedding", lambda _, table, ids: table.index_select(0, ids), rows_and_ids)
GELU = Workload("`gelu`", tg.jit(lambda x: tg.gelu(x)), [functional.gelu], one)
SOFTMAX_BACKWARD = Workload(
    "`softmax_backward`",
    tg.nn.softmax_backward,
    [lambda dy, y: torch.ops.aten._softmax_backward_data(dy, y, -1, y.dtype)],
    lambda shape, data: [*data(shape), data(shape)[0].softmax(-1)],
)
IMAGES = [(32, 64, 56, 56), (17, 200, 14, 15)]

Case = tuple[Workload, Sequence[Shape], Sequence[Data]]
CASES: dict[str, Case] = {
    "group_norm_last": (GROUP_NORM, [(2, 320, 64, 64), (7, 512, 31, 33)], [F32, BF16]),
    "batch_norm_last": (BATCH_NORM_LAST, IMAGES, [F32, BF16]),
    "batch_norm": (BATCH_NORM, IMAGES, [F32, BF16]),
    "top_50": (selection.top(50), [(1, 151936), (16, 50257)], [F32]),
    "index_add": (INDEX_ADD, [(8192, 4096, 768), (20011, 200003, 50)], [F32]),
    "upsample": (UPSAMPLE, [(8, 64, 64, 64), (4, 3, 300, 451)], [F32]),
    "rope_look_up": (ROPE, [(512, 32, 128), (2051, 12, 80)], [F32]),
    "hadamard": (shared("Hadamard", hadamard, one), [(4096, 128)], [F32]),
    "scan": (shared("`cumsum`", lambda _, x: x.cumsum(1), one), [(1024, 4096), (40009, 50)], [F32]),
    "gather": (GATHER, [(2048, 1000)], [F32]),
    "embedding": (EMBEDDING, [(50257, 4096, 768)], [F32]),
    "gelu": (GELU, [(1031, 3072)], [F32, BF16]),
    "softmax_backward": (SOFTMAX_BACKWARD, [(4099, 1000), (32768, 128)], [F32]),
    "long_rows": (
        shared("Softmax of long rows", lambda lib, x: lib.softmax(x, 1), one),
        [(1, 4194304), (3, 1000003)],
        [F32],
    ),
    "softmax_columns": (
        shared("Softmax of columns", lambda lib, x: lib.softmax(x, 0), one),
        [(2048, 2048)],
        [F32],
    ),
    "column_sums": (shared("Column sum", lambda _, x: x.sum(0), one), [(200003, 40)], [F32]),
}


def table(cases: Iterable[Case], device: str = "cpu", title: str = "Other layouts") -> None:
    rows, speed_ups = [], []
    for workload, shapes, kinds in cases:
        for shape in shapes:
            for data in kinds:
                times = compare(workload, shape, data._replace(device=device))
                speed_ups.append(times.speed_up)
                case = f"{'x'.join(map(str, shape))}{', bf16' * (data == BF16)}"
                rows.append([workload.title, case, *times.cells()])
    print_table(f"{title}, f32 unless stated", ["Workload", "Shape", *header(device)], rows)
    mean, lowest = ratio(statistics.geometric_mean(speed_ups)), ratio(min(speed_ups))
    print(f"\nOf {len(rows)} cases, the geometric mean is {mean} and the lowest {lowest}.")


def layouts() -> None:
    table(CASES.values())
