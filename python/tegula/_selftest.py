"""`tegula selftest`: each family of kernels against the calculator, on this machine's hardware."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

import tegula as tg
from tegula import _core

BF16, FP8 = ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn
# The size of a timed call's first argument or result. It is more than a cache holds.
_TIMED_BYTES = 128 << 20
_TIMED_CALLS = 5


class Family(NamedTuple):
    """The calculator can take only a small call. In the timed one the first argument is repeated
    along dim 0, so the result must be too, bit for bit."""

    name: str
    function: Callable[..., tg.Tensor]
    arguments: Sequence[Any]
    most_repeats: int = 1 << 30


def _norm_and_quantize(x: tg.Tensor, gamma: tg.Tensor) -> tg.Tensor:
    h = x.to(tg.float32)
    y = h * tg.rsqrt(tg.mean(h * h, -1, keepdim=True) + 1e-6) * gamma
    steps = y * (127 / tg.amax(y.abs(), -1, keepdim=True))
    return tg.cast(steps, tg.int8, rounding="nearest_even", saturate=True)


def _four_bit_product(packed: tg.Tensor, x: tg.Tensor) -> tg.Tensor:
    product: tg.Tensor = (x @ tg.bitcast(packed, tg.int4).to(x.dtype).T).T
    return product


def _tile_product(a: tg.Tensor, b: tg.Tensor) -> tg.Tensor:
    out: tg.Tensor = tg.empty((a.shape[0], b.shape[1]), dtype=tg.float32)
    for i, j in tg.parallel(out.shape, step=(64, 64)):
        sums = tg.zeros((64, 64), dtype=tg.float32)
        for k in tg.loop(0, a.shape[1], 64):
            left, right = tg.view(a, (64, 64), (i, k)), tg.view(b, (64, 64), (k, j))
            sums[...] = tg.matmul(left, right, acc=sums, out_dtype=tg.float32)
        tg.assemble_(out, sums, (i, j))
    return out


def families() -> Iterator[Family]:
    rng = np.random.default_rng(0)

    def normal(dtype: Any, *shape: int) -> Any:
        return rng.standard_normal(shape, np.float32).astype(dtype)

    def signs(dtype: Any, *shape: int) -> Any:
        """Their sums are exact in any order, a library's too."""
        return rng.integers(-1, 2, shape).astype(dtype)

    def linear(x: tg.Tensor, w: tg.Tensor, bias: tg.Tensor) -> tg.Tensor:
        return tg.relu(tg.matmul(x, w.T, bias=bias))

    def scaled(x: tg.Tensor, w: tg.Tensor, scale: tg.Tensor) -> tg.Tensor:
        return tg.matmul(x, w.T, scale=scale, out_dtype=tg.bfloat16, allow_tf32=True)

    rows = normal(BF16, 8, 4096)
    yield Family("elementwise", lambda x: x * 0.5 + x.abs(), [rows])
    yield Family("fp8 casts", lambda x: tg.cast(x, tg.float8_e4m3fn).to(x.dtype), [rows])
    yield Family("norm and quantise", _norm_and_quantize, [rows, normal(BF16, 4096)])
    yield Family("softmax", lambda x: tg.softmax(x, -1), [rows])
    yield Family("short rows", lambda x: tg.softmax(x, -1), [normal(np.float32, 333, 50)])
    yield Family("few long rows", lambda x: tg.softmax(x, -1), [normal(BF16, 1, 151936)], 8)
    yield Family("column sums", lambda x: x.sum(1), [normal(BF16, 1, 2048, 72)])
    yield Family("transposes", lambda x: x.mT + 1, [normal(BF16, 1, 200, 264)])
    yield Family("scans", lambda x: x.cumsum(-1), [normal(np.float32, 4, 4096)])
    yield Family("top-k", lambda x: tg.topk(x, 8)[1], [normal(BF16, 64, 256)])
    yield Family("sorts", lambda x: tg.sort(x, -1)[1], [normal(np.float32, 8, 1000)], 256)
    look_up = [rng.integers(0, 999, 50), normal(BF16, 999, 768)]
    yield Family("gathers", lambda ids, table: table.index_select(0, ids), look_up)
    one_row = signs(BF16, 1, 2048)
    yield Family("one-row products", lambda w, x: (x @ w.T).T, [signs(BF16, 64, 2048), one_row])
    packed = rng.integers(0, 256, (64, 1024), np.uint8)
    yield Family("4-bit weights", _four_bit_product, [packed, one_row])
    for name, dtype in [("f32", np.float32), ("bf16", BF16)]:
        operands = [signs(dtype, 8, 1024), signs(dtype, 512, 1024), signs(dtype, 512)]
        yield Family(f"{name} products", linear, operands, 512)
    operands = [signs(np.int8, 8, 1024), signs(np.int8, 512, 1024)]
    yield Family("int8 products", lambda x, w: x @ w.T, operands, 512)
    operands = [signs(FP8, 8, 1024), signs(FP8, 512, 1024), np.array(0.5, np.float32)]
    yield Family("fp8 products", scaled, operands, 512)
    yield Family("tile loops", _tile_product, [signs(BF16, 64, 256), signs(BF16, 256, 256)], 512)


def _check(family: Family, gpu: int | None, is_timed: bool) -> float | None:
    """Raises on a difference. Gives the share of the ceiling."""

    def placed(arrays: Sequence[Any]) -> list[Any]:
        return [each if gpu is None else _core.to_gpu(each, gpu) for each in arrays]

    def fetched(result: Any) -> Any:
        tg.synchronize()
        return result if gpu is None else _core.to_numpy(result)

    function, (first, *others) = tg.jit(family.function), family.arguments
    small = placed(family.arguments)
    function.verify(*small)
    expected = fetched(function(*small))
    wanted = _TIMED_BYTES // max(first.nbytes, expected.nbytes)
    repeats = min(wanted, family.most_repeats) if is_timed else 2
    # A new result for each call would have its page faults timed.
    into = tg.jit(lambda out, *arguments: out.__setitem__(..., function(*arguments)))
    empty = np.zeros((repeats * len(expected), *expected.shape[1:]), expected.dtype)
    large = placed([empty, np.concatenate([first] * repeats), *others])
    into(*large)
    found = fetched(large[0])
    if (found.reshape(repeats, -1).view(np.uint8) != expected.reshape(-1).view(np.uint8)).any():
        raise tg.VerifyError(f"a call of {repeats} times the size gives other bits")
    if not is_timed:
        return None
    with tg.profile() as profile:
        for _ in range(_TIMED_CALLS):
            into(*large)
    kernels = profile.kernels
    at_the_ceiling = sum(each.seconds * (each.share_of_ceiling or 0) for each in kernels)
    return at_the_ceiling / sum(each.seconds for each in kernels)


def run(gpus: Sequence[int | None], is_timed: bool) -> int:
    """None stands for the CPU. Prints a line for each family, and gives the number that failed."""
    failures = 0
    for gpu in gpus:
        print(f"\n{'cpu' if gpu is None else f'cuda:{gpu}'}")
        for family in families():
            try:
                share = _check(family, gpu, is_timed)
                verdict = "ok" if share is None else f"ok    {share:.2f} of the ceiling"
            except tg.Error as error:
                failures += 1
                verdict = f"{'DIFFERS' if isinstance(error, tg.VerifyError) else 'FAILED'}: {error}"
            print(f"  {family.name:<20}{verdict}", flush=True)
    return failures
