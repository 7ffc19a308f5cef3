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
    """[blocks, k, block], from the bytes of whole blocks."""
    depth = 2 * packed.shape[1]
    pairs = tg.reshape(packed, (packed.shape[0] // block, depth, block // 2))
    shifts = tg.arange(2, dtype=tg.int32) * 4
    wide = convert(pairs, tg.int32)
    codes = wide[:, :, None] >> shifts[:, None] if by_halves else wide[..., None] >> shifts
    blocks: Tensor = tg.reshape(codes & 15, (*pairs.shape[:2], block))
    return blocks


@lowers(aten._weight_int4pack_mm_for_cpu.default)
def int4_product(x: Tensor, packed: Tensor, group: int, scales_and_zeros: Tensor) -> Tensor:
    layout = _INT4_BLOCKS.get(torch.backends.cpu.get_cpu_capability())
    if layout is None or not _core.is_tracing_for_cpu():
        raise UnsupportedError("its weights are packed for another processor")
    (block, by_halves), outputs, depth = layout, int(packed.shape[0]), x.shape[1]
    whole = outputs - outputs % block

    def product(first: int, end: int, block: int, by_halves: bool) -> Tensor:
        codes = tg.transpose(_codes_of(packed[first:end], block, by_halves), 0, 1)
        steps = tg.reshape(codes - 8, (depth // group, group, end - first))
        factors = widened(scales_and_zeros[:, None, first:end])
        weights = convert(steps, tg.float32) * factors[..., 0] + factors[..., 1]
        return accumulated(widened(x), tg.reshape(weights, (depth, end - first)))

    spans = (0, whole, block, by_halves), (whole, outputs, outputs - whole, False)
    return convert(tg.cat([product(*span) for span in spans if span[0] < span[1]], 1), x.dtype)
