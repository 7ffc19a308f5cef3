"""Philox4x32 and `uniform` on Python's integers, written from their definitions."""

import math

import numpy as np

from .numbers import finfo, round_to

WORD = 2**32


def philox(key, counter, rounds):
    k0, k1 = key % WORD, key // WORD % WORD
    c0, c1, c2, c3 = (counter // WORD**i % WORD for i in range(4))
    for _ in range(rounds):
        p, q = 0xD2511F53 * c0, 0xCD9E8D57 * c2
        c0, c1, c2, c3 = (q // WORD) ^ c1 ^ k0, q % WORD, (p // WORD) ^ c3 ^ k1, p % WORD
        k0, k1 = (k0 + 0x9E3779B9) % WORD, (k1 + 0xBB67AE85) % WORD
    return [c0, c1, c2, c3]


def from_words(words, dtype):
    digits, bits = finfo(dtype).nmant + 1, 32
    if dtype == "float64":
        words, bits = [a + b * WORD for a, b in zip(words[::2], words[1::2], strict=True)], 64
    return round_to([(word >> (bits - digits)) / 2**digits for word in words], dtype)


def uniform(shape, key, counter=(0, 0), rounds=10, dtype="float32"):
    count = math.prod(shape)
    start = int(counter[0]) % 2**64 + int(counter[1]) % 2**64 * 2**64
    words = [w for block in range(count // 2 + 1) for w in philox(int(key), start + block, rounds)]
    return from_words(words, dtype)[:count].reshape(shape)


def uniform_rows(row_shape, keys, counters, **options):
    """A stream for each key and counter."""
    pairs = np.broadcast(keys, counters)
    return np.stack([uniform(row_shape, key, (low, 0), **options) for key, low in pairs])
