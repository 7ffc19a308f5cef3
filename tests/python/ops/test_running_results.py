"""A result that is carried from tile to tile keeps all of them, or the function is refused."""

import numpy as np
import pytest

import tegula as tg


def over_tiles(start, step, end="acc.sum()"):
    source = f"""
def f(x, bias):
    acc = {start}
    for k in range(0, x.shape[0], 16):
        tile = tg.view(x, (16,), (k,))
        {step}
    return {end}"""
    scope = {"tg": tg}
    exec(source, scope)
    return tg.jit(scope["f"])


def padded(x, fill):
    return np.pad(x, (0, -len(x) % 16), constant_values=fill).reshape(-1, 16)


X = np.random.default_rng(0).uniform(0.5, 1.5, 48)
BIAS = np.arange(48.0)
ZEROS = "tg.zeros(16, dtype=x.dtype)"
LOSSES = [
    (ZEROS, "acc = acc + tile", "acc.sum()", np.sum),
    (ZEROS, "acc = tile * tile + acc", "acc.sum()", lambda x: (x * x).sum()),
    (ZEROS, "acc = tg.maximum(acc, tile)", "acc.amax()", np.max),
    (ZEROS, "acc = tg.where(tile > acc, tile, acc)", "acc.amax()", np.max),
    (ZEROS, "acc = tg.add(acc, tile, alpha=2)", "acc", lambda x: 2 * padded(x, 0).sum(0)),
    (ZEROS + " + 1", "acc = acc * tile", "acc.prod()", np.prod),
    ("0", "acc = acc + tile", "acc.sum()", np.sum),
    ("[]", "acc.append(tile)", "sum(acc).sum()", np.sum),
    ("[]", "acc.append(tile)", "tg.stack(acc).sum()", np.sum),
]


@pytest.mark.parametrize(("start", "step", "end", "expected"), LOSSES)
def test_a_ragged_last_tile_is_refused_where_it_would_drop_data(start, step, end, expected):
    f = over_tiles(start, step, end)
    np.testing.assert_allclose(f.reference(X, BIAS), expected(X))
    with pytest.raises(tg.TraceError, match=r"(?s)lose data.*acc \+= tile.*<string>:[67]"):
        f.reference(X[:40], BIAS)


@pytest.mark.parametrize(
    ("start", "step", "end", "expected"),
    [
        (ZEROS, "acc += tile", "acc.sum()", np.sum),
        (ZEROS, "acc[...] = tg.maximum(acc, tile)", "acc.amax()", np.max),
        (ZEROS, "acc = acc + tg.fill_pad(tile)", "acc.sum()", np.sum),
        (ZEROS, "acc = tg.combine([acc, tile])", "acc.sum()", np.sum),
        ("0", "acc = acc + tile.sum()", "acc", np.sum),
        (
            "0",
            "acc = acc + (tile * tg.view(bias, (16,), (k,))).sum()",
            "acc",
            lambda x: x @ BIAS[:40],
        ),
        (
            "0",
            "acc = acc + (tg.view(x, (16,), (k + 1,)) - tile).sum()",
            "acc",
            lambda x: np.diff(x).sum(),
        ),
    ],
)
def test_sound_spellings_run(start, step, end, expected):
    np.testing.assert_allclose(
        over_tiles(start, step, end).reference(X[:40], BIAS), expected(X[:40])
    )


def test_a_remainder_after_a_loop_is_such_a_tile():
    @tg.jit
    def f(x):
        acc = tg.zeros(16, dtype=x.dtype)
        for k in tg.loop(0, 32, 16):
            acc += tg.view(x, (16,), (k,))
        return (acc + tg.view(x, (16,), (32,))).sum()

    np.testing.assert_allclose(f.reference(X), X.sum())
    with pytest.raises(tg.TraceError, match="lose data"):
        f.reference(X[:40])


def test_a_product_may_be_stored_back_to_its_accumulator():
    @tg.jit
    def f(x):
        acc = tg.zeros((4, 8), dtype=x.dtype)
        for k in range(0, 12, 8):
            acc[...] = tg.matmul(x[:, :4], tg.view(x, (4, 8), (0, k)), acc=acc)
        return acc

    x = X.reshape(4, 12)
    expected = x[:, :4] @ (x[:, :8] + np.pad(x[:, 8:], ((0, 0), (0, 4))))
    np.testing.assert_allclose(f.reference(x), expected)


def test_the_check_is_made_at_run_time_where_the_length_is_data():
    @tg.jit
    def f(x, lengths):
        out = tg.empty(lengths.shape, dtype=x.dtype)
        for row in tg.parallel(lengths.shape[0]):
            acc = tg.zeros(16, dtype=x.dtype)
            for k in range(0, 48, 16):
                acc = acc + tg.view(x[: lengths[row]], (16,), (k,))
            out[row] = acc.sum()
        return out

    np.testing.assert_allclose(f(X, np.array([48, 48])), [X.sum()] * 2)
    with pytest.raises(tg.TraceError, match="lose data"):
        f(X, np.array([48, 40]))
