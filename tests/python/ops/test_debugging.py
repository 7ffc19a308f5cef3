import functools
import math

import numpy as np
import pytest
import torch

import tegula as tg

from .harness import check, check_error, jit_of, runners
from .numbers import DTYPES, to_torch, with_edges


def test_print_if_shows_scalars_and_valid_boxes(target, capfd):
    lines = {
        "tg.print_if(True, 'plain {{}} %s \"é\\\\')": 'plain {} %s "é\\',
        "tg.print_if(n > 2, '{} {} {} {}', n, 0.1, n < 0, 2**64 - 1)": f"3 0.1 False {2**64 - 1}",
        "tg.print_if(n > 3, 'never')": None,
        "tg.print_if(x[0, 0] != 0, 'never {}', x)": None,
        "tg.print_if(x[0, 1], '{}', x.T * 2)": "[[0, 6], [2, 8], [4, 10]]",
        "tg.print_if(True, '{}|{}', tg.view(x, (4, 4), (1, 1)), x[:, :0])": "[[4, 5]]|[[], []]",
        "tg.print_if(True, '{}', f)": "[0.1, -0.0, 100000.0, 1e+20, 1e-07, nan, -inf]",
        "tg.print_if(True, '{}', f[0].to(tg.bfloat16))": "0.100097656",
        "y = x + 1; tg.print_if(True, '{}', y[0]); y += 1; tg.print_if(True, '{}', y[0])": (
            "[1, 2, 3]\n[2, 3, 4]"
        ),
    }
    f = np.float32([0.1, -0.0, 1e5, 1e20, 1e-7, -math.nan, -math.inf])
    arguments = {"n": 3, "x": np.arange(6).reshape(2, 3), "f": f}
    for who, run in runners(target, lines, False):
        run(arguments)
        assert capfd.readouterr().out == "".join(f"{t}\n" for t in lines.values() if t), who


def both_ways(target, function):
    return function.reference, functools.partial(target.call, function)


def test_messages_from_tiles_stay_whole_and_in_each_iterations_order(target, capfd, threads):
    @tg.jit
    def running_sums(arguments):
        x = arguments["x"]
        for i in tg.parallel(x.shape[0], step=2):
            total = tg.zeros((2, 1), dtype=tg.int64)
            for j in tg.loop(0, x.shape[1], 200):
                tile = tg.view(x, (2, 200), (i, j))
                total += tg.sum(tile, -1, keepdim=True)
                tg.print_if(tile[0, 0] % 3 != 0, "{} {}: {} {}", i, j, tile.T, total[0])

    threads(2)
    x = np.arange(41 * 500).reshape(41, 500)
    expected = [
        f"{i} {j}: {x[i : i + 2, j : j + 200].T.tolist()} [{x[i, : j + 200].sum()}]"
        for i in range(0, 41, 2)
        for j in range(0, 500, 200)
        if x[i, j] % 3
    ]
    for run in both_ways(target, running_sums):
        run({"x": x})
        lines = capfd.readouterr().out.splitlines()
        assert sorted(lines, key=lambda line: int(line.split()[0])) == expected


def test_dump_writes_every_dtype(target, tmp_path):
    arrays = {dtype: with_edges(dtype, (3, 5)) for dtype in DTYPES}
    codes = [f"tg.dump({dtype}.T, folder + '/{dtype}.npy')" for dtype in arrays]
    codes += ["tg.dump(int8[0, 0], folder + '/0-d')", "tg.dump(int8[:0], folder + '/empty')"]
    codes += ["tg.dump(int8, folder + '/never', cond=False)"]
    expected = {f"{dtype}.npy": x.T for dtype, x in arrays.items()}
    expected["bfloat16.npy"] = expected["bfloat16.npy"].astype(np.float32)
    expected |= {"0-d": arrays["int8"][0, 0], "empty": arrays["int8"][:0]}
    for _, run in runners(target, codes, False):
        run({**arrays, "folder": str(tmp_path)})
        assert {path.name for path in tmp_path.iterdir()} == set(expected)
        for name, wanted in expected.items():
            np.testing.assert_array_equal(np.load(tmp_path / name), wanted, strict=True)
            (tmp_path / name).unlink()


def test_dump_of_each_tile_of_a_product(target, tmp_path):
    @tg.jit
    def product(arguments):
        a, b = arguments["a"], arguments["b"]
        for i in tg.parallel(a.shape[0], step=16):
            tile = tg.matmul(tg.view(a, (16, 32), (i, 0)), b, out_dtype=tg.float32)
            tg.dump(tile, tmp_path / "$(tile) {}; {}.npy", i, b.shape[1], cond=i != 16)

    rng = np.random.default_rng(0)
    a, b = (rng.integers(-3, 4, shape).astype(np.float16) for shape in [(37, 32), (32, 24)])
    for run in both_ways(target, product):
        run({"a": a, "b": b})
        assert len(list(tmp_path.iterdir())) == 2
        for i in (0, 32):
            path = tmp_path / f"$(tile) {i}; 24.npy"
            np.testing.assert_array_equal(np.load(path), np.float32(a @ b)[i : i + 16], strict=True)
            path.unlink()


@tg.jit
def chatty(arguments):
    x, folder = arguments["x"], arguments["folder"]
    tg.print_if(True, "needle")
    for i in tg.parallel(x.shape[0]):
        tg.print_if(True, "needle {}", i)
        tg.dump(x[i], folder + "/needle{}.npy", i)
        tg.check(x[i, 0] >= 0, "negative")


def test_verify_neither_prints_nor_dumps(target, capfd, tmp_path):
    target.call(chatty.verify, {"x": np.ones((2, 3)), "folder": str(tmp_path)})
    assert capfd.readouterr().out == ""
    assert not list(tmp_path.iterdir())


def test_text_stays_out_of_kernels(target):
    name = "cuda:sm_90" if str(target) == "cuda" else "cpu"
    (kernel,) = chatty.compile({"x": np.ones((2, 3)), "folder": "needle"}, target=name).kernels
    assert "needle" not in kernel.source


def test_messages_before_a_fault_are_delivered(target, capfd, tmp_path):
    for run in both_ways(target, chatty):
        with pytest.raises(ValueError, match="negative"):
            run({"x": -np.ones((1, 3)), "folder": str(tmp_path)})
        assert capfd.readouterr().out == "needle\nneedle 0\n"


def test_a_failed_write_is_an_error(target, tmp_path):
    for run in both_ways(target, chatty):
        with pytest.raises(tg.FileError, match=r"\[dump\].*missing/needle0.npy.*No such file"):
            run({"x": np.ones((1, 3)), "folder": str(tmp_path / "missing")})
    check_error(target, "tg.dump(x, '/dev/full')", OSError, "dump", {"x": np.ones(3)})


def test_a_full_log_is_an_error(target, tmp_path, monkeypatch):
    arguments = {"x": np.ones((2, 100_000)), "folder": str(tmp_path)}
    monkeypatch.setenv("TEGULA_PRINT_LIMIT_MB", "many")
    with pytest.raises(ValueError, match="TEGULA_PRINT_LIMIT_MB must be"):
        target.call(chatty, arguments)
    monkeypatch.setenv("TEGULA_PRINT_LIMIT_MB", "1")
    with pytest.raises(tg.OutOfMemoryError, match="set TEGULA_PRINT_LIMIT_MB to 2"):
        target.call(chatty, arguments)


def test_text_that_changes_between_iterations_is_refused():
    @tg.jit
    def counting(x):
        for count, _ in enumerate(tg.loop(0, 3)):
            tg.print_if(True, f"turn {count}")

    with pytest.raises(tg.TraceError, match=r"\[print_if\] this differs"):
        counting(np.ones(1))


def test_outside_jit(capfd, tmp_path):
    assert tg.print_if(True, "{} and {}", torch.arange(2), 1.5) is None
    assert capfd.readouterr().out == "[0, 1] and 1.5\n"
    tg.dump(np.arange(3), tmp_path / "x{}.npy", 7)
    assert np.load(tmp_path / "x7.npy").tolist() == [0, 1, 2]
    assert tg.allclose(np.ones(3), np.ones(3) + 1e-7) is True
    assert tg.allclose(np.ones(3), np.ones(3) + 1e-7, rtol=0) is False


def test_allclose(target):
    values = [0.0, -0.0, 1e-9, 1.0, 1.000009, 1.1, 1.21, math.inf, -math.inf, math.nan]
    options = ["", ", 0.1, 0.0", ", equal_nan=True"]
    function = jit_of(target, tuple(f"tg.allclose(a, b{o})" for o in options), False)
    for a, b in [(np.array([2, x]), np.array([[2, y]] * 2)) for x in values for y in values]:
        names = {"tg": torch, "a": to_torch(a), "b": to_torch(b)}
        for run in both_ways(target, function):
            results = run({"a": a, "b": b})
            assert results == {code: eval(code, names) for code in results}, (a, b)


def test_allclose_is_exact_on_integers_and_sees_only_valid_boxes(target):
    expected = {
        "tg.allclose(big, big - 1, 0, 0), tg.allclose(big, big - 1, 0, 1)": (False, True),
        "tg.allclose(big, -big), tg.allclose(big, big.to(tg.uint64), 0, 0)": (False, True),
        "tg.allclose(tg.view(x, (4,), (1,)), 0.1, 0, 0), tg.allclose(x[:0], 5)": (True, True),
    }
    check(target, expected, {"big": np.array([2**63 - 1]), "x": np.array([7, 0.1, 0.1])})


@pytest.mark.parametrize(
    ("code", "error"),
    [
        ("print_if(True, '{} {}', x)", ValueError),
        ("print_if(True, '{:.2f}', x)", ValueError),
        ("print_if(True, '{}', 'text')", TypeError),
        ("print_if(x, 'many')", TypeError),
        ("dump(x, '{}')", ValueError),
        ("dump(x, '{}', x)", TypeError),
        ("dump(x, 'a\\0b')", ValueError),
        ("dump(x, 3)", TypeError),
        ("allclose(x, x[:2])", ValueError),
        ("allclose(x, x, -1)", ValueError),
    ],
)
def test_bad_arguments(target, code, error):
    check_error(target, f"tg.{code}", error, code.partition("(")[0], {"x": np.ones(3)})
