"""PyTorch's products by quantised weights on the CPU."""

import torch

import tegula as tg
from tegula import Tensor, _core
from tegula.torch.lowering.operands import aten, convert, widened
from tegula.torch.lowering.products import accumulated
from tegula.torch.lowering.table import UnsupportedError, lowers

# By PyTorch's instruction set, how many outputs it packs together, and whether a byte then has one
# from each half of them. Otherwise, and in a last short block, it has two neighbours.
_INT4_BLOCKS = {"AVX512": (64, True), "AVX2": (32, True), "DEFAULT": (32, False)}


@lowers(aten._weight_int8pack_mm.default)
def int8_product(x: Tensor, codes: Tensor, scales: Tensor) -> Tensor:
    return convert(accumulated(x, convert(codes, x.dtype).T) * widened(scales), x.dtype)


def _codes_of(packed: Tensor, block: int, by_halves: bool) -> Tensor:
    """[k, outputs], from the bytes of whole blocks."""
    depth = 2 * packed.shape[1]
    pairs = tg.reshape(packed, (packed.shape[0] // block, depth, block // 2))
    shifts = tg.arange(2, dtype=tg.int32) * 4
    wide = convert(pairs, tg.int32)
    codes = wide[:, :, None] >> shifts[:, None] if by_halves else wide[..., None] >> shifts
    blocks = tg.transpose(tg.reshape(codes & 15, (*pairs.shape[:2], block)), 0, 1)
    columns: Tensor = tg.reshape(blocks, (depth, packed.shape[0]))
    return columns


def unpacked_int4(packed: Tensor) -> list[tuple[slice, Tensor]]:
    """For each run of outputs that is packed alike, their codes, as [k, outputs]."""
    layout = _INT4_BLOCKS.get(torch.backends.cpu.get_cpu_capability())
    if layout is None or not _core.is_tracing_for_cpu():
        raise UnsupportedError("its weights are packed for another processor")
    outputs = int(packed.shape[0])
    whole = outputs - outputs % layout[0]
    runs = (slice(0, whole), *layout), (slice(whole, outputs), outputs - whole, False)
    return [
        (run, _codes_of(packed[run], block, by_halves))
        for run, block, by_halves in runs
        if run.start < run.stop
    ]


def by_int4_codes(x: Tensor, codes: Tensor, group: int, scales_and_zeros: Tensor) -> Tensor:
    """In f32. `codes` are [k, outputs]."""
    depth, outputs = codes.shape
    steps = tg.reshape(convert(codes, tg.int32) - 8, (depth // group, group, outputs))
    factors = widened(scales_and_zeros[:, None])
    weights = convert(steps, tg.float32) * factors[..., 0] + factors[..., 1]
    return accumulated(widened(x), tg.reshape(weights, (depth, outputs)))


@lowers(aten._weight_int4pack_mm_for_cpu.default)
def int4_product(x: Tensor, packed: Tensor, group: int, scales_and_zeros: Tensor) -> Tensor:
    parts = [
        by_int4_codes(x, codes, group, scales_and_zeros[:, run])
        for run, codes in unpacked_int4(packed)
    ]
    return convert(tg.cat(parts, 1), x.dtype)
