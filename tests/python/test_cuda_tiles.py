"""Tile programs and matmuls on CUDA: fragments, pipelines and barriers, and the code they make."""

import math
import re

import ml_dtypes
import numpy as np
import pytest
import torch

import tegula as tg
from cuda_assembly import NO_SPILLS, assemble
from fuzz.arrays import numpy_dtype
from gpu_calls import on_gpu

pytestmark = pytest.mark.cuda


def attention(q, k, v, scale, causal=False, rows=64):
    d = q.shape[2]
    tg.check(k.shape[1] == v.shape[1], "k and v differ in length")
    out = tg.empty(q.shape, dtype=q.dtype)
    for h, i in tg.parallel(q.shape[:2], step=(1, rows)):
        qt = tg.view(q[h], (rows, d), (i, 0))
        top, total, acc = tg.full((rows, 1), -math.inf), tg.zeros((rows, 1)), tg.zeros((rows, d))
        for j in tg.loop(0, i + rows if causal else k.shape[1], 64):
            kt, vt = tg.view(k[h], (64, d), (j, 0)), tg.view(v[h], (64, d), (j, 0))
            s = tg.matmul(qt, kt, trans_b=True, out_dtype=tg.float32) * scale
            if causal:
                s = tg.where(tg.arange(rows)[:, None] + i >= tg.arange(64) + j, s, -math.inf)
            new_top = tg.maximum(top, tg.amax(s, dim=-1, keepdim=True))
            p, decay = tg.exp(s - new_top), tg.exp(top - new_top)
            total[...] = total * decay + tg.sum(p, dim=-1, keepdim=True)
            acc[...] = tg.matmul(tg.cast(p, v.dtype), vt, acc=acc * decay, out_dtype=tg.float32)
            top[...] = new_top
        tg.assemble_(out[h], tg.cast(acc / total, q.dtype), (i, 0))
    return out


def tiled_matmul(a, b, rows=128, columns=128, depth=64):
    out = tg.empty((a.shape[0], b.shape[1]), dtype=a.dtype)
    for i, j in tg.parallel(out.shape, step=(rows, columns)):
        acc = tg.zeros((rows, columns))
        for k in tg.loop(0, a.shape[1], depth):
            left, right = tg.view(a, (rows, depth), (i, k)), tg.view(b, (depth, columns), (k, j))
            acc[...] = tg.matmul(left, right, acc=acc, out_dtype=tg.float32)
        tg.assemble_(out, tg.cast(tg.relu(acc), a.dtype), (i, j))
    return out


def among_nans(data, shift=0):
    """`data`, contiguous, `shift` elements past an aligned address, with NaN on both sides."""
    memory = np.full(data.size + 256, 77 if data.dtype.kind in "iu" else np.nan, data.dtype)
    start = 64 + -memory.ctypes.data % 64 // data.itemsize + shift
    placed = memory[start : start + data.size].reshape(data.shape)
    placed[...] = data
    return placed


def normal(seed, shape, dtype):
    return among_nans(np.random.default_rng(seed).standard_normal(shape).astype(numpy_dtype(dtype)))


def small_integers(seed, shape, dtype):
    """Every order of summation gives the same result for these."""
    low, high = {"int8": (-128, 128), "uint8": (0, 256)}.get(dtype, (-3, 4))
    return among_nans(
        np.random.default_rng(seed).integers(low, high, shape).astype(numpy_dtype(dtype))
    )


def wide(array):
    return array.astype(np.float64)


def check_exactly(function, arguments, expected):
    np.testing.assert_array_equal(wide(on_gpu(function, *arguments)), expected)
    on_gpu(function.verify, *arguments)


def source_of(function, *arguments):
    (kernel,) = on_gpu(function.compile, *arguments).kernels
    return kernel.source


class TestCode:
    @pytest.mark.parametrize(
        ("dtype", "d", "causal", "architecture"),
        [
            ("bfloat16", 64, False, "sm_90"),
            ("float16", 80, False, "sm_80"),
            ("bfloat16", 128, False, "sm_90"),
            ("float16", 128, True, "sm_86"),
        ],
    )
    def test_attention_stays_in_registers(self, dtype, d, causal, architecture):
        q, k, v = (np.zeros((2, 100, d), numpy_dtype(dtype)) for _ in range(3))
        plan = tg.jit(attention).compile(q, k, v, 0.1, causal, target=f"cuda:{architecture}")
        (kernel,) = plan.kernels
        ptx, report = assemble(kernel.source, architecture)
        for instruction in ("mma.sync", "ldmatrix", "cp.async.cg"):
            assert instruction in ptx
        assert NO_SPILLS in report
        assert "scratch" not in kernel.source
        assert "held<" in kernel.source, "the probabilities go through memory"
        loop = kernel.source[kernel.source.index("for (int64_t i2") :]
        assert loop.count("sync_block") == 1
        assert loop.count("copy_tile") == 2, "the queries are copied again and again"

    def test_a_tiled_matmul_runs_its_copies_ahead(self):
        a, b = np.zeros((2, 512, 512), ml_dtypes.bfloat16)
        (kernel,) = tg.jit(tiled_matmul).compile(a, b, target="cuda:sm_90").kernels
        ptx, report = assemble(kernel.source, "sm_90")
        assert re.search(r"cp\.async\.wait_group [1-9]", ptx)
        assert NO_SPILLS in report

    def test_float32_stays_off_the_tensor_cores(self):
        a, b = np.zeros((2, 512, 512), np.float32)
        function = tg.jit(lambda a, b: tg.relu(a @ b))
        # It runs where there is no cuBLASLt.
        kernel = function.compile(a, b, target="cuda:sm_90").kernels[0]
        ptx, report = assemble(kernel.source, "sm_90")
        assert "fma.rn.f32" in ptx
        assert "mma" not in ptx
        assert "tf32" not in ptx
        assert NO_SPILLS in report


@pytest.mark.parametrize(
    ("dtype", "d", "causal", "rows", "lengths"),
    [
        ("bfloat16", 128, False, 64, [1, 63, 200]),
        ("float16", 80, True, 128, [1, 129, 300]),
        ("float32", 20, True, 24, [1, 70]),
    ],
)
def test_attention_matches_pytorch(dtype, d, causal, rows, lengths):
    function = tg.jit(attention)
    for length in lengths:
        q, k, v = (normal(seed, (2, length, d), dtype) for seed in range(3))
        result = on_gpu(function, q, k, v, d**-0.5, causal, rows)
        expected = torch.nn.functional.scaled_dot_product_attention(
            *(torch.from_numpy(wide(x)) for x in (q, k, v)), is_causal=causal
        )
        # The probabilities and the result are each rounded once.
        rounding = max(float(ml_dtypes.finfo(q.dtype).eps), 1e-6)
        np.testing.assert_allclose(
            wide(result), expected, rtol=0, atol=rounding * abs(wide(v)).max()
        )
    shifted = on_gpu(function, *(among_nans(x, 1) for x in (q, k, v)), d**-0.5, causal, rows)
    assert shifted.tobytes() == result.tobytes()
    on_gpu(function.verify, *(x[:1, :70].copy() for x in (q, k, v)), d**-0.5, causal, rows)


@pytest.mark.parametrize(
    ("left", "right", "transposed"),
    [
        ("float16", "float16", "a"),
        ("bfloat16", "bfloat16", "b"),
        ("float32", "float32", "ab"),
        ("float64", "float64", ""),
        ("int8", "uint8", "a"),
        ("uint8", "int8", "b"),
    ],
)
def test_every_dtype_and_orientation_on_ragged_sizes(left, right, transposed):
    sums = {"int8": tg.int32, "uint8": tg.int32, "float64": tg.float64}.get(left, tg.float32)
    function = tg.jit(lambda a, b: tg.matmul(a, b, out_dtype=sums), dynamic=True)
    for m, n, k in [(144, 80, 336), (131, 67, 201), (2, 3, 5), (5, 7, 0)]:
        a = (
            small_integers(0, (k, m), left).T
            if "a" in transposed
            else small_integers(0, (m, k), left)
        )
        b = (
            small_integers(1, (n, k), right).T
            if "b" in transposed
            else small_integers(1, (k, n), right)
        )
        np.testing.assert_array_equal(on_gpu(function, a, b), wide(a) @ wide(b))


def test_a_sum_has_the_same_bits_however_its_tile_is_laid_out():
    a, b = normal(0, (70, 200), "float16"), normal(1, (200, 90), "float16")
    whole = on_gpu(tg.jit(lambda a, b: tg.relu(a @ b)), a, b)
    for tile in [(16, 24, 16), (48, 300, 96)]:
        assert on_gpu(tg.jit(tiled_matmul), a, b, *tile).tobytes() == whole.tobytes()


def test_sums_outside_the_valid_box_keep_their_values():
    @tg.jit
    def shrinking(a, b):
        out = tg.empty((40, 40), dtype=tg.float32)
        for _ in tg.parallel(1):
            acc = tg.full((40, 40), 5.0)
            for j in tg.loop(0, 40, 13):
                left, right = tg.view(a, (40, 24), (j, 0)), tg.view(b, (24, 40), (0, j))
                acc[...] = tg.matmul(left, right, acc=acc, out_dtype=tg.float32)
            out[...] = acc - tg.amax(acc, dim=-1, keepdim=True)
        return out

    a, b = small_integers(0, (40, 24), "float16"), small_integers(1, (24, 40), "float16")
    expected = np.full((40, 40), 5.0)
    for j in range(0, 40, 13):
        expected[: 40 - j, : 40 - j] += wide(a[j:]) @ wide(b[:, j:])
    assert "true>(warps" in source_of(shrinking, a, b)
    check_exactly(shrinking, (a, b), expected - expected.max(-1, keepdims=True))


def test_what_does_not_fit_fragments_goes_through_memory():
    @tg.jit
    def mixed(a, b, totals):
        out = tg.empty((a.shape[0], 32), dtype=tg.float32)
        for i in tg.parallel(a.shape[0], 32):
            s = tg.matmul(tg.view(a, (32, 16), (i, 0)), b, out_dtype=tg.float32)
            t = tg.matmul(tg.view(a, (32, 16), (i, 0)), -b, out_dtype=tg.float32)
            row_totals = tg.view(totals, (32,), (i,))
            row_totals += tg.sum(t, dim=-1)
            tg.assemble_(out, s + tg.amax(s, dim=0, keepdim=True) + row_totals[:, None], (i, 0))
        return out

    a, b = small_integers(0, (32, 16), "bfloat16"), small_integers(1, (16, 32), "bfloat16")
    s = wide(a) @ wide(b)
    arguments = (a, b, np.ones(32, np.float32))
    check_exactly(mixed, arguments, s + s.max(0) + 1 - s.sum(-1, keepdims=True))


def test_sizes_that_are_remainders():
    function = tg.jit(lambda a, b: a[: a.shape[0] % 16, : b.shape[0] % 32] @ b[: b.shape[0] % 32])
    a, b = small_integers(0, (43, 40), "float16"), small_integers(1, (41, 8), "float16")
    check_exactly(function, (a, b), wide(a[:11, :9]) @ wide(b[:9]))


def test_a_window_that_is_empty_wherever_it_lies():
    @tg.jit
    def nothing(a, b, at):
        out = tg.zeros((16, 16))
        for _ in tg.parallel(1):
            right = tg.view(b[:, :0], (16, 16), (0, at[0]))
            out[...] = tg.matmul(a[:16], right, out_dtype=tg.float32)
        return out

    a, b = (small_integers(seed, (16, 16), "float16") for seed in range(2))
    check_exactly(nothing, (a, b, np.array([0])), np.zeros((16, 16)))


def test_operands_that_do_not_fit_shared_memory_are_spilled():
    @tg.jit
    def many(a, b):
        out = tg.empty((128, 128), dtype=tg.float32)
        for _ in tg.parallel(1):
            acc = tg.zeros((128, 128))
            for i in range(4):
                acc = tg.matmul(a[i, :128, :128], b[i, :128, :128], acc=acc, out_dtype=tg.float32)
            out[...] = acc
        return out

    a, b = (small_integers(seed, (4, 128, 128), "float16") for seed in range(2))
    assert "scratch" in source_of(many, a, b)
    np.testing.assert_array_equal(on_gpu(many, a, b), (wide(a) @ wide(b)).sum(0))


class TestPipelines:
    @staticmethod
    def sum_of_products(a, b, count, pages=None, below=None):
        out = tg.empty((16, 16), dtype=tg.float32)
        for _ in tg.parallel(1):
            acc = tg.zeros((16, 16))
            for j in tg.loop(count[0]):
                with tg.when(j < (1000 if below is None else below[0])):
                    left = a[j if pages is None else pages[j]][:16]
                    acc[...] = tg.matmul(left, b[:32], acc=acc, out_dtype=tg.float32)
            out[...] = acc
        return out

    A = small_integers(0, (6, 16, 32), "float16")
    B = small_integers(1, (32, 16), "float16")

    def test_any_number_of_iterations(self):
        function = tg.jit(self.sum_of_products)
        assert "ahead" in source_of(function, self.A, self.B, np.array([0]))
        for count in (-2, 0, 1, 2, 3, 6):
            expected = (wide(self.A[: max(count, 0)]) @ wide(self.B)).sum(0)
            np.testing.assert_array_equal(
                on_gpu(function, self.A, self.B, np.array([count])), expected
            )

    def test_no_copy_runs_ahead_of_the_check_or_condition_that_guards_it(self):
        function = tg.jit(self.sum_of_products)
        result = on_gpu(function, self.A, self.B, np.array([900]), None, np.array([5]))
        np.testing.assert_array_equal(result, (wide(self.A[:5]) @ wide(self.B)).sum(0))
        with pytest.raises(IndexError):
            on_gpu(function, self.A, self.B, np.array([900]))

    def test_an_address_from_inside_the_loop(self):
        function, pages = tg.jit(self.sum_of_products), np.array([4, 0, 4, 5])
        expected = (wide(self.A[pages]) @ wide(self.B)).sum(0)
        check_exactly(function, (self.A, self.B, np.array([4]), pages), expected)


def test_a_computed_operand_is_staged_once_and_a_blocked_one_in_packs():
    @tg.jit
    def repeated(a, blocked):
        out = tg.empty((32, 64), dtype=tg.float32)
        for _ in tg.parallel(1):
            left, acc = a[:32] * 2, tg.zeros((32, 64))
            for j in tg.loop(3):
                right = tg.view(tg.from_blocked(blocked, (48, 64)), (16, 64), (16 * j, 0))
                acc[...] = tg.matmul(left, right, acc=acc, out_dtype=tg.float32)
            out[...] = acc
        return out

    a, b = small_integers(0, (32, 16), "float16"), small_integers(1, (48, 64), "float16")
    arguments = (a, tg.to_blocked(b))
    source = source_of(repeated, *arguments)
    loop = source[source.index("for (int64_t i0") :]
    assert loop.count("load_pack") == loop.count("store_pack(kept") == 1
    check_exactly(repeated, arguments, 2 * wide(a) @ wide(b).reshape(3, 16, 64).sum(0))


def test_state_that_other_threads_wrote_in_the_last_iteration():
    @tg.jit
    def churn(x, count):
        out = tg.empty(x.shape, dtype=x.dtype)
        for i in tg.parallel(x.shape[0]):
            state = tg.zeros((x.shape[1],), dtype=x.dtype)
            for j in tg.loop(count[i]):
                with tg.when(j % 3 != 1):
                    state[1:] = state[:-1] + x[i, 1:]
                state[:300] += state[-1]
            out[i] = state
        return out

    x, count = small_integers(0, (3, 3000), "int32"), np.array([5, 0, 4])
    check_exactly(churn, (x, count), churn(x, count))


def test_float_atomics_keep_their_order_for_verify():
    @tg.jit
    def column_sums(x):
        out = tg.zeros((x.shape[1],), dtype=x.dtype)
        for i in tg.parallel(x.shape[0]):
            tg.atomic_(out, x[i], (0,))
            tg.atomic_(out, x[i, 100:], (0,))
        return out

    on_gpu(column_sums.verify, normal(0, (9, 700), "float32"))
