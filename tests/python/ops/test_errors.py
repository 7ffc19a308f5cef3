"""Bad input raises a `tg.Error` of the fitting built-in class, which names the op."""

import re

import numpy as np
import pytest

from .harness import check_error, check_twins

ARGUMENTS = {
    "x": np.ones((3, 4), np.float32),
    "k": np.ones((3, 4), np.int32),
    "m": np.ones((3, 4), bool),
    "e": np.ones((3, 0), np.float32),
    "s": np.array(1, np.float32),
}

# The error must name the outermost op.
BAD_CALLS = {
    TypeError: """
        tg.neg(m) | tg.abs(m) | tg.ceil(m) | tg.relu(m) | tg.sub(m, m) | tg.pow(m, m)
        tg.bitwise_not(x) | tg.bitwise_and(x, k) | tg.bitwise_or(k, 1.0) | tg.gcd(x, x)
        tg.bitwise_left_shift(m, m) | tg.bitwise_right_shift(x, 1) | tg.ceil_div(x, 2)
        tg.round(k, 1) | tg.round(x, 1.5) | tg.leaky_relu(k) | tg.silu(k) | tg.gelu(k)
        tg.prelu(k, 0.5) | tg.add(k, k, alpha=0.5) | tg.add(k, k, alpha=1.0) | tg.add(x, x, 2)
        tg.add(x) | tg.add(x, 'one') | tg.add(x, None) | tg.exp([1.0]) | tg.exp(x, base=2)
        tg.exp(x, precision=1) | tg.mean(k) | tg.var(k) | tg.softmax(k, 0) | tg.sum(x, 0.0)
        tg.sum(x, 0, axis=0) | tg.sum(x, dtype='float32') | tg.argmax(x, (0, 1))
        tg.max_with_index(x, 0, index_offset=0.5) | tg.merge_argmax(x, x, x, x)
        tg.where(k, x, x) | tg.where(m, x, x, packed=True) | tg.masked_fill(x, k, 0)
        tg.pack_mask(k) | tg.unpack_mask(k, 32) | tg.cast(x, None) | tg.bitcast(x, 4)
        tg.zeros(2.0) | tg.full((2,), x) | tg.reshape(x, (6.0, 2)) | tg.triu(x, 0.5)
        tg.cat(x) | tg.cat([k, k.to(tg.uint32)]) | tg.copy_(1, x) | tg.view(x, (1, 1), (0, s))
    """,
    ValueError: """
        tg.add(x, x.T) | tg.where(m, x, x[:2]) | tg.eq(x, e) | tg.clamp(x) | tg.prelu(x, x[0, :3])
        tg.prelu(x, x) | tg.exp(x, precision='low') | tg.gelu(x, 'sigmoid')
        tg.cast(x, tg.int8, rounding='up') | tg.bitcast(x[:, :3], tg.float64)
        tg.bitcast(s, tg.int8) | tg.combine([]) | tg.combine([x, x[0]]) | tg.combine([x], 'mean')
        tg.pack_mask(m[0, 0]) | tg.unpack_mask(k.to(tg.uint8), 24) | tg.sum(x, (0, -2))
        tg.amax(e, 1) | tg.amin(e) | tg.argmax(e, 1) | tg.min_with_index(e, 1) | tg.max(e)
        tg.zeros(-1) | tg.ones((1,) * 9) | tg.empty(2**40, 2**40) | tg.zeros(2, valid_shape=(3,))
        tg.full((2,), 1, valid_shape=(1, 1)) | tg.arange(0, 5, 0) | tg.arange(5, 0) | tg.arange(-1)
        tg.arange(0, 1, -0.5) | tg.arange(0, inf) | tg.arange(nan) | tg.arange(-(2**63), 2**63 - 1)
        tg.reshape(x, (5, -1)) | tg.reshape(x, (-1, -1)) | tg.reshape(x, (-3, -4))
        tg.reshape(e, (0, -1)) | tg.reshape(x.T, (12,), alias=True) | tg.flatten(x, 1, 0)
        tg.permute(x, (0,)) | tg.permute(x, (1, 1)) | tg.unsqueeze(tg.ones((1,) * 8), 0)
        tg.expand(x, (4,)) | tg.expand(x, (6, 4)) | tg.expand(x, (-1, 3, 4)) | tg.flip(x, (0, 0))
        tg.block_broadcast(x, -1) | tg.repeat_interleave(x, -1) | tg.repeat_interleave(x, 2**62, 1)
        tg.cat([]) | tg.cat([x, x.T]) | tg.cat([s, s]) | tg.stack([]) | tg.stack([x, x[:2]])
        tg.pad(x, (1,)) | tg.pad(x, (-1, 0)) | tg.pad(x, (1,) * 6) | tg.pad(x, (2**63 - 1,) * 2)
        tg.triu(x[0]) | tg.split(x, 0) | tg.split(x, [1, 1]) | tg.split(s, 1) | tg.chunk(x, 0)
        tg.view(x, (2,), (0,)) | tg.view(x, (2, 2), (-1, 0)) | tg.view(x, (2, -2), (0, 0))
        tg.copy_(x[0], x) | tg.copy_(x[:1], x) | tg.copy_(x, x.T) | tg.copy_(x.reshape(12), 0)
        tg.copy_(x.flatten()[1:], 0)
    """,
    IndexError: """
        tg.sum(x, 2) | tg.amax(x, -3) | tg.argmax(s, 1) | tg.softmax(x, 2) | tg.permute(x, (0, 2))
        tg.transpose(x, 0, 2) | tg.unsqueeze(x, 3) | tg.squeeze(x, 2) | tg.flatten(x, 0, 2)
        tg.flip(x, 2) | tg.cat([x], 2) | tg.stack([x], -4) | tg.split(x, 1, 2) | tg.chunk(x, 1, 2)
        tg.repeat_interleave(x, 2, 2)
    """,
    OverflowError: """
        tg.add(x, 2**64) | tg.add(k, k, alpha=2**31) | tg.full((2,), 2**63) | tg.arange(2**63)
        tg.masked_fill(k, m, 2**31) | tg.fill_pad(k, -(2**31) - 1)
    """,
}

BAD_SYNTAX = [
    ("x[3]", IndexError, "index"),
    ("x[0, -5]", IndexError, "index"),
    ("x[0, 0, 0]", IndexError, "index"),
    ("x[..., ...]", IndexError, "index"),
    ("e[:, 0]", IndexError, "index"),
    ("x[::0]", ValueError, "index"),
    ("x[1.0]", TypeError, "index"),
    ("x[:1.0]", TypeError, "index"),
    ("x[True]", TypeError, "index"),
    ("x[s]", TypeError, "index"),
    ("x[m]", TypeError, "index"),
    ("x[[0, 1.0]]", TypeError, "index"),
    ("x[0] = x; x", ValueError, "copy_"),
    ("k += x; k", TypeError, "add"),
    ("k /= 2; k", TypeError, "div"),
    ("m *= 2; m", TypeError, "mul"),
    ("s += x; s", ValueError, "add"),
    ("x + [1]", TypeError, "add"),
    ("-m", TypeError, "neg"),
    ("~x", TypeError, "bitwise_not"),
    ("x[0].mT", ValueError, "mT"),
    ("x.size(2)", IndexError, "size"),
    ("x.to('cuda')", TypeError, "cast"),
    ("x.view(12)", TypeError, "view"),
    ("bool(s)", RuntimeError, "bool"),
    ("float(s)", RuntimeError, "item"),
]


def all_cases():
    for error, table in BAD_CALLS.items():
        for code in re.split(r" \| |\n\s*", table.strip()):
            yield code, error, re.match(r"tg\.(\w+)", code)[1]
    yield from BAD_SYNTAX


@pytest.mark.parametrize(("code", "error", "op"), list(all_cases()))
def test_bad_input(target, code, error, op):
    check_error(target, code, error, op, ARGUMENTS)
    check_error(target, code, error, op, ARGUMENTS, dynamic=True)


@pytest.mark.parametrize("from_data", [False, True])
@pytest.mark.parametrize(
    ("code", "good", "bad", "op"),
    [
        ("tg.sum(tg.ones((n,)))", 2, -1, "ones"),
        ("tg.ones((n, n))[-1, -1]", 2, 2**32, "ones"),
        ("x.reshape((n, 4))[-1]", 3, 2, "reshape"),
        ("x.reshape((n, 4))[-1]", 3, 2**62 + 3, "reshape"),
        ("x[0].expand((n, 4))[-1]", 3, 2**62, "expand"),
        ("tg.repeat_interleave(x, n, 1)[0, -1]", 2, 2**62 + 1, "repeat_interleave"),
        ("tg.arange(0, 6, n).sum()", 2, 0, "arange"),
        ("tg.amax(x[:n], 0)", 2, 0, "amax"),
        ("(x[:n] + x[:2]).sum(0)", 2, 3, "add"),
    ],
)
def test_run_time_integers_are_checked_on_every_call(target, code, good, bad, op, from_data):
    def arguments(n):
        return {"x": ARGUMENTS["x"], "n": np.array(n) if from_data else n}

    check_twins(target, [code], arguments(good))
    check_error(target, code, ValueError, op, arguments(bad))
