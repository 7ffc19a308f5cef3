"""The ways in which checkpoints store weights, each with the lines that a user unpacks it by."""

from collections.abc import Callable
from typing import NamedTuple

import ml_dtypes
import numpy as np

AWQ_SHIFTS = np.array([0, 4, 1, 5, 2, 6, 3, 7], np.int32) * 4


class Packing(NamedTuple):
    code: str
    """The weights, [k, n] in `x.dtype`, from `q`, the scales `s` and the zero points `z`."""
    stored: Callable
    """From k, n and the number of groups: the shape and the dtype of each of those. A dtype of None
    is that of `x`."""
    values: Callable
    """The weights before they are scaled, [k, n], and the scales, [groups, n], by NumPy."""


def nibbles(words, shifts):
    return (words[..., None].astype(np.int64) >> shifts) & 15


def pairs(q):
    return nibbles(q, np.array([0, 4])).reshape(len(q), -1).T


def spread(each_group, k):
    return each_group.repeat(k // len(each_group), 0)


def gptq(q, s, z):
    codes = nibbles(q, np.arange(8) * 4).transpose(0, 2, 1).reshape(-1, q.shape[1])
    return codes - spread(z, len(codes)), s


def awq(q, s, z):
    codes, zeros = (nibbles(words, AWQ_SHIFTS).reshape(len(words), -1) for words in (q, z))
    return codes - spread(zeros, len(codes)), s


def halves(q, s):
    """As in GGUF's Q4_0: a group's low nibbles, and then its high ones."""
    return np.concatenate([q & 15, q >> 4], -1).reshape(len(q), -1).T.astype(int) - 8, s.T


def powers_of_two(s):
    return 2.0 ** (s.T.astype(int) % 8 - 4)


BY_GROUP = "s, dtype=x.dtype, block_size={g}).T"
MX_SCALES = "tg.bitcast(s % 8 + 123, tg.float8_e8m0).float()"
UNPACK_AWQ = "((%s[..., None] >> shifts) & 15).reshape({k} // {g}, -1, {n})"

PACKINGS = {
    "int8": Packing(
        "tg.dequantize(q, " + BY_GROUP,
        lambda k, n, groups: {"q": ((n, k), "int8"), "s": ((n, groups), None)},
        lambda q, s: (q.T, s.T),
    ),
    "int8 in rows": Packing(
        "(q.reshape({k} // {g}, {g}, {n}).to(x.dtype) * s[:, None]).reshape({k}, {n})",
        lambda k, n, groups: {"q": ((k, n), "int8"), "s": ((groups, n), None)},
        lambda q, s: (q, s),
    ),
    "int4": Packing(
        "tg.dequantize(tg.bitcast(q, tg.int4), " + BY_GROUP,
        lambda k, n, groups: {"q": ((n, k // 2), "uint8"), "s": ((n, groups), None)},
        lambda q, s: ((pairs(q) ^ 8) - 8, s.T),
    ),
    "uint4": Packing(
        "tg.dequantize(tg.bitcast(q, tg.uint4), s, zero_point=z, dtype=x.dtype, block_size={g}).T",
        lambda k, n, groups: {
            "q": ((n, k // 2), "uint8"),
            "s": ((n, groups), None),
            "z": ((n, groups), "int8"),
        },
        lambda q, s, z: (pairs(q) - spread(z.T, 2 * q.shape[1]), s.T),
    ),
    "GPTQ": Packing(
        "((((q[:, None] >> (tg.arange(8, dtype=tg.int32) * 4)[:, None]) & 15)"
        ".reshape({k} // {g}, {g}, {n}) - z[:, None]).to(x.dtype) * s[:, None]).reshape({k}, {n})",
        lambda k, n, groups: {
            "q": ((k // 8, n), "int32"),
            "s": ((groups, n), None),
            "z": ((groups, n), "int8"),
        },
        gptq,
    ),
    "AWQ": Packing(
        f"(({UNPACK_AWQ % 'q'} - {UNPACK_AWQ % 'z'}).to(x.dtype) * s[:, None])"
        ".reshape({k}, {n})",
        lambda k, n, groups: {
            "q": ((k, n // 8), "int32"),
            "s": ((groups, n), None),
            "z": ((groups, n // 8), "int32"),
        },
        awq,
    ),
    "halves": Packing(
        "((tg.cat([q & 15, q >> 4], -1).to(x.dtype) - 8) * s[..., None]).reshape({n}, {k}).T",
        lambda k, n, groups: {
            "q": ((n, groups, k // groups // 2), "uint8"),
            "s": ((n, groups), None),
        },
        halves,
    ),
    "fp8": Packing(
        "tg.dequantize(tg.bitcast(q & 0xF7, tg.float8_e4m3fn), " + BY_GROUP,
        lambda k, n, groups: {"q": ((n, k), "uint8"), "s": ((n, groups), None)},
        lambda q, s: ((q & 0xF7).view(ml_dtypes.float8_e4m3fn).T, s.T),
    ),
    "MXFP4": Packing(
        f"tg.dequantize(tg.bitcast(q, tg.float4_e2m1), {MX_SCALES}" + BY_GROUP[1:],
        lambda k, n, groups: {"q": ((n, k // 2), "uint8"), "s": ((n, groups), "uint8")},
        lambda q, s: (pairs(q).astype(np.uint8).view(ml_dtypes.float4_e2m1fn), powers_of_two(s)),
    ),
}
