"""A plan goes to a folder and comes back, and a bad folder is a clear error."""

import codecs
import fcntl
import hashlib
import os
import platform
import random
import re
import resource
import runpy
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import tegula as tg
from cuda_device import ON_REAL_GPU, to_device, to_host
from test_cuda_runtime import driver_calls, needs_mock

EXPORTS = Path(__file__).parents[1] / "exports"
FUNCTIONS = runpy.run_path(str(EXPORTS / "functions.py"))
every_step, arguments = FUNCTIONS["every_step"], FUNCTIONS["arguments"]
write_model = FUNCTIONS["write_model"]
X = np.arange(12, dtype=np.float32).reshape(3, 4)


def double():
    return tg.jit(lambda x: x * 2).compile(X)


def negate():
    return tg.jit(lambda x: -x).compile(X)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def rewrite(folder, change):
    """Changes a manifest's body, and gives it the checksum that docs/export-format.md defines."""
    version, _, body = (folder / "plan.tegula").read_text().split("\n", 2)
    body = change("\n" + body).rstrip() + "\n"
    digest = hashlib.sha256(body.encode()).hexdigest()
    (folder / "plan.tegula").write_text(f"{version}\nsha256 {digest}{body}")


@pytest.fixture
def folder(tmp_path):
    double().export(tmp_path / "double")
    return tmp_path / "double"


@pytest.fixture(
    params=["fresh", "version-1", "version-2", pytest.param("cuda", marks=pytest.mark.cuda)]
)
def run_every_step(request, tmp_path):
    """Calls an export of `every_step` on NumPy arrays."""
    move, back = (to_device, to_host) if request.param == "cuda" else (np.asarray, np.asarray)

    def moved(values):
        return [move(value) if isinstance(value, np.ndarray) else value for value in values]

    if request.param.startswith("version"):
        if platform.machine() != "x86_64":
            pytest.skip("the stored exports are for x86-64")
        plan = tg.Plan.load(EXPORTS / request.param)
    else:
        tg.jit(every_step, dynamic=True).compile(*moved(arguments())).export(tmp_path)
        plan = tg.Plan.load(tmp_path)

    def run(*values):
        *arrays, number = plan(*moved(values))
        return [*map(back, arrays), number]

    return run


def test_an_export_takes_every_kind_of_step_and_raises_every_fault(run_every_step, capfd):
    for size, count, picks in [(5, 2, (1, 0)), (9000, 0, (8999,)), (7, 3, (4, 6, 1))]:
        picked, counted, x, number = run_every_step(*arguments(size, count, picks))
        expected = np.arange(size) * 4 + (count > 1)
        np.testing.assert_array_equal(x, expected)
        np.testing.assert_array_equal(picked, expected[list(picks)] * 1.5)
        np.testing.assert_array_equal(counted, np.arange(count))
        assert number == size + 2
    assert capfd.readouterr().out == 'a "count" of 3 (é)\npick 4\n'
    with pytest.raises(tg.InvalidValueError, match=r"the count is negative\n  at .*functions.py:"):
        run_every_step(*arguments(count=-1))
    with pytest.raises(tg.OutOfRangeError, match="index 5 is out of range for dim 0 of size 5"):
        run_every_step(*arguments(picks=(0, 5)))


def test_an_export_needs_no_compiler_and_no_cache(folder, fresh_process, tmp_path):
    moved = shutil.move(folder, tmp_path / "moved")
    code = f"print(tg.Plan.load({str(moved)!r})(np.ones((5, 4), np.float32))[0].sum())"
    assert fresh_process(code, CXX="/no/such/compiler", PATH="") == "40.0"
    assert not (tmp_path / "cache").exists()


def test_nested_arguments_and_results_flatten_and_static_ones_vanish(tmp_path):
    @tg.jit
    def affine(x, layer, power, *, shift=0.5):
        y = x**power * layer["weights"][0] * layer["weights"][1] + layer["bias"] + shift
        return {"y": y, "name": "affine", "parts": (None, x, y)}

    affine.compile(X, {"weights": (2.0, X), "bias": X[0]}, 2).export(tmp_path)
    plan = tg.Plan.load(tmp_path)
    x = np.full((7, 4), 3, np.float32)
    y, same_x, same_y = plan(x, 5.0, x + 1, X[1], 0.25)
    np.testing.assert_array_equal(y, x**2 * 5 * (x + 1) + X[1] + 0.25)
    assert same_x is x and same_y is y
    assert plan.argument_names == ["x", "layer.weights.0", "layer.weights.1", "layer.bias", "shift"]
    assert plan.result_names == ["y", "parts.1", "parts.2"]
    with pytest.raises(tg.InvalidTypeError, match="argument 1 is a dict.*flattened"):
        plan(x, {"weights": (2.0, X), "bias": X[0]}, 2)
    np.testing.assert_array_equal(plan(x, 5.0, x + 1, X[1], shift=0.25)[0], y)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ((), "it takes 1 run-time arguments, got 0"),
        ((1.0,), "argument 0 must be a tensor, got a float"),
        ((X.astype(np.int32),), "argument 0 must be float32, got int32"),
        ((X[0],), "argument 0 must have 2 dims, got 1"),
        ((np.asfortranarray(X),), r"argument 0 must have strides of the kinds \[dense, dense\]"),
        ((X.reshape(2, 6),), "specialised on .*s1.*4.*, where s1 is size 1 of argument 0"),
    ],
)
def test_a_loaded_plan_says_which_argument_differs(folder, given, message):
    with pytest.raises(tg.InvalidValueError, match=message):
        tg.Plan.load(folder)(*given)


def test_overlaps_are_kept(tmp_path):
    shift = tg.jit(lambda to, source: tg.copy_(to, source + 1), dynamic=True)
    x = np.zeros(6, np.float32)
    shift.compile(x[1:], x[:-1]).export(tmp_path)
    plan = tg.Plan.load(tmp_path)
    x = np.arange(9000, dtype=np.float32)
    plan(x[1:], x[:-1])
    np.testing.assert_array_equal(x, np.arange(9000))
    with pytest.raises(tg.InvalidValueError, match="must overlap.*argument 0 and argument 1"):
        plan(x, x.copy())


def test_a_loaded_plan_describes_itself_and_exports_the_same_bytes(folder, tmp_path):
    loaded = tg.Plan.load(folder)
    assert loaded.explain() == double().explain()
    assert loaded.kernels[0].source == double().kernels[0].source
    with tg.no_compile():
        loaded.export(tmp_path / "again")
    assert contents(tmp_path / "again") == contents(folder)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the stored exports are for x86-64")
def test_an_earlier_version_is_exported_again_as_the_present_one(tmp_path):
    tg.Plan.load(EXPORTS / "version-1").export(tmp_path)
    assert (tmp_path / "plan.tegula").read_text().startswith("tegula-export 2\n")
    plan = tg.Plan.load(tmp_path)
    assert plan.argument_names == [""] * 5
    np.testing.assert_array_equal(plan(*arguments())[0], [7.5, 1.5])


@pytest.mark.cuda
@needs_mock
@pytest.mark.parametrize("sample", ["version-1-cuda", "version-2-cuda"])
@pytest.mark.parametrize(
    ("rows", "kind", "call"), [(5, "kernel", "cuLaunchKernel"), (200, "library", "cublasLtMatmul")]
)
def test_a_stored_matmul_goes_to_the_library_when_it_is_large(sample, rows, kind, call):
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-4, 5, shape).astype(np.float32) for shape in [(rows, 151), (150, 180)])
    plan = tg.Plan.load(EXPORTS / sample)
    assert [step.kind for step in plan.steps(a, b)] == [kind]
    with driver_calls() as calls:
        (result,) = plan(to_device(a), to_device(b))
    assert {each.name for each in calls} & {"cuLaunchKernel", "cublasLtMatmul"} == {call}
    np.testing.assert_array_equal(to_host(result), a[:, 1:] @ b)


@pytest.mark.parametrize("kind", ["stored", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_weights_and_state(kind, tmp_path):
    move, back, folder = np.asarray, np.asarray, EXPORTS / "version-2-model"
    if kind == "cuda":
        move, back, folder = to_device, to_host, tmp_path
        write_model(folder, move)
    elif platform.machine() != "x86_64":
        pytest.skip("the stored exports are for x86-64")
    plan = tg.Plan.load(folder)
    for _ in range(2):
        for row in (1, 3):
            counts, calls = map(back, plan(x=move(np.array(row))))
        assert (counts.tolist(), calls) == ([108, 210], 2)
        plan.reset_state()


def test_the_orders_of_arguments_and_results_are_kept(tmp_path):
    def permuted(shape):
        return np.arange(np.prod(shape), dtype=np.float32).reshape(shape).transpose(1, 2, 0)

    function = tg.jit(lambda x: x + 1, dynamic=True, order="keep")
    function.compile(permuted((2, 3, 4))).export(tmp_path)
    plan, x = tg.Plan.load(tmp_path), permuted((5, 6, 7))
    (y,) = plan(x)
    np.testing.assert_array_equal(y, x + 1)
    assert y.strides == x.strides
    with pytest.raises(tg.InvalidValueError, match="argument 0 must"):
        plan(np.ascontiguousarray(x))


def test_spare_kernels_run_but_are_neither_listed_nor_counted(tmp_path):
    tg.jit(every_step, dynamic=True).compile(*arguments()).export(tmp_path)
    before = tg.stats().cache_hits
    whole = tg.Plan.load(tmp_path)
    hits = tg.stats().cache_hits - before
    rewrite(tmp_path, lambda body: body.replace('" chosen)', '" spare)', 1))
    plan = tg.Plan.load(tmp_path)
    assert tg.stats().cache_hits - before == 2 * hits - 1
    assert [each.source for each in plan.kernels] == [each.source for each in whole.kernels[1:]]
    assert len(plan.steps(*arguments())) == len(whole.steps(*arguments()))


def test_a_function_without_kernels_exports(tmp_path):
    tg.jit(lambda x, step: x.shape[0] * step).compile(X, 0.5).export(tmp_path)
    assert tg.Plan.load(tmp_path)(X[:2], 1.25) == (2.5,)


def test_numpys_unpacked_4_bit_arrays_are_refused(tmp_path):
    plan = tg.jit(lambda x: tg.cast(x, tg.int8)).compile(np.zeros(4, ml_dtypes.int4))
    with pytest.raises(tg.InvalidTypeError, match="4-bit.*tg.bitcast"):
        plan.export(tmp_path / "export")
    assert contents(tmp_path) == {}


@pytest.mark.parametrize("name", ['it\'s "é" %s */ a\nb', "$ORIGIN/${LIB}", b"\xff\xfe", "-rf"])
def test_odd_paths_work(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # Code that this process has not loaded yet.
    length = len(name)
    tg.jit(lambda x: x + length).compile(X).export(name)
    np.testing.assert_array_equal(tg.Plan.load(name)(X)[0], X + length)


def test_exporting_again_replaces_only_the_export(folder):
    earlier, loaded = contents(folder), tg.Plan.load(folder)
    mine = {"notes.txt": b"mine", f"tegula-{'0' * 64}.so": b"mine too"}
    for name, data in mine.items():
        (folder / name).write_bytes(data)
    negate().export(folder)
    assert contents(folder).items() >= mine.items()
    assert len(contents(folder)) == 4
    assert contents(folder).keys() & earlier.keys() == {"plan.tegula"}
    np.testing.assert_array_equal(tg.Plan.load(folder)(X)[0], -X)
    np.testing.assert_array_equal(loaded(X)[0], X * 2)


def test_a_stranger_with_the_manifests_name_is_left_alone(tmp_path):
    (tmp_path / "plan.tegula").write_text("my plan")
    with pytest.raises(tg.FileError, match="not an export's"):
        double().export(tmp_path)
    assert contents(tmp_path) == {"plan.tegula": b"my plan"}


def test_a_failed_export_leaves_the_earlier_one_whole(folder, tmp_path):
    # The library fits the limit, and the manifest does not.
    plan = tg.jit(lambda x: tg.check(x[0, 0] >= 0, "long " * 50_000)).compile(X)
    plan.export(tmp_path / "cached")
    earlier, limits = contents(folder), resource.getrlimit(resource.RLIMIT_FSIZE)
    loaded = tg.Plan.load(tmp_path / "cached")
    resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, limits[1]))
    try:
        with pytest.raises(tg.FileError, match="cannot write plan.tegula: File too large"):
            loaded.export(folder)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert contents(folder) == earlier


def test_writers_and_readers_of_one_folder_take_turns(folder):
    def work(plan):
        for _ in range(10):
            plan.export(folder)
            assert tg.Plan.load(folder)(X)[0][0, 1] in (2, -1)

    with ThreadPoolExecutor() as pool:
        list(pool.map(work, [double(), negate(), double()]))
    assert len(contents(folder)) == 2
    descriptor = os.open(folder, os.O_RDONLY)
    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    os.close(descriptor)


def test_bad_paths_are_errors(folder, tmp_path):
    for path, error, message in [
        (None, tg.InvalidTypeError, "must be a path"),
        ("", tg.InvalidValueError, "is empty"),
        ("a\0b", tg.InvalidValueError, "null character"),
        (folder / "plan.tegula", tg.FileError, "Not a directory"),
    ]:
        for action in (double().export, tg.Plan.load):
            with pytest.raises(error, match=message):
                action(path)
    with pytest.raises(tg.FileError, match="absent': cannot open the folder: No such file"):
        tg.Plan.load(tmp_path / "absent")


@pytest.mark.parametrize("pattern", ["plan.tegula", "*.so"])
def test_missing_cut_and_flipped_files_are_refused(folder, pattern):
    (path,) = folder.glob(pattern)
    whole = path.read_bytes()
    for at in [0, 5, 14, 15, 16, 30, 87, len(whole) // 2, len(whole) - 2]:
        for damaged in (whole[:at], whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]):
            path.write_bytes(damaged)
            with pytest.raises(tg.FileError, match="damaged"):
                tg.Plan.load(folder)
    path.unlink()
    with pytest.raises(tg.FileError, match=f"cannot read {path.name}: No such file"):
        tg.Plan.load(folder)


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace(b"\n", b"\r\n"),
        lambda text: text.replace(b"\n", b"\r\n", 5).replace(b"\n(s", b" \t\n\n(s"),
        lambda text: codecs.BOM_UTF8 + text,
        lambda text: text + b"\n",
        lambda text: text.rstrip(),
    ],
    ids=["crlf", "mixed", "bom", "newline added", "newline dropped"],
)
def test_a_manifest_that_was_saved_again_is_the_same_export(folder, save):
    manifest = folder / "plan.tegula"
    saved = save(manifest.read_bytes())
    for damaged in (saved.replace(b"float32", b"float64"), saved.rstrip()[:-1]):
        manifest.write_bytes(damaged)
        with pytest.raises(tg.FileError, match="the checksum is wrong"):
            tg.Plan.load(folder)
    manifest.write_bytes(saved)
    np.testing.assert_array_equal(tg.Plan.load(folder)(X)[0], X * 2)
    negate().export(folder)
    assert len(contents(folder)) == 2


def test_a_loaded_plan_does_not_depend_on_its_files(tmp_path, fresh_process):
    # It calls the C library, through a table that the loader fills in.
    tg.jit(lambda x: tg.fmod(x, 5.0)).compile(X).export(tmp_path / "export")
    code = f"""
        from pathlib import Path
        plan = tg.Plan.load({str(tmp_path / "export")!r})
        (library,) = Path({str(tmp_path / "export")!r}).glob("*.so")
        for replacement in (library.read_bytes(), bytes(library.stat().st_size), b""):
            library.write_bytes(replacement)
            print(plan(np.full((1, 4), 7, np.float32))[0].sum())
    """
    assert fresh_process(code).split() == ["8.0"] * 3


def test_a_later_version_is_refused(folder):
    (folder / "plan.tegula").write_text("tegula-export 3\nwhatever comes then")
    with pytest.raises(tg.FileError, match="format version 3, .* only up to 2"):
        tg.Plan.load(folder)


@pytest.mark.parametrize(
    ("old", "new", "error", "message"),
    [
        (platform.machine(), "riscv64", tg.DeviceError, "compiled for riscv64, but this machine"),
        ("(features", "(features avx1024", tg.DeviceError, "need avx1024, which this machine"),
        ("(convention 1", "(convention 2", tg.DeviceError, "calling convention 2"),
        ("(launch 0", "(launch 1", tg.FileError, r"line \d+: expected a number from 0 to 0"),
        ("(order)", "(order 1 1)", tg.FileError, "each dim once"),
        ("(launch 0", "(library 0 (steps)", tg.FileError, "expected a number from 0 to -1"),
        (
            "(constants",
            "(constants (constant 0 (shape 3 4) (stored)) (constant 0 (shape 3 4) (stored))",
            tg.FileError,
            "must be the last",
        ),
        (
            "(weight_files",
            '(weight_files (file "w.safetensors" 8 (crc32c 7))',
            tg.FileError,
            "cannot read w.safetensors",
        ),
        (
            "(weight_files",
            '(weight_files (file "../w.safetensors" 8 (crc32c 7))',
            tg.FileError,
            "this folder",
        ),
        ("(entry 0 ", "(entry 0 no_", tg.FileError, "could not load a kernel"),
        ("(files", "(files ../plan.tegula", tg.FileError, "expected a digest"),
        ("(guards", "(guards" + " (0 (1 (min" * 10**5, tg.FileError, "nest more than 1000 deep"),
    ],
    ids=lambda value: value[:12] if isinstance(value, str) else "",
)
def test_other_targets_and_senseless_manifests_are_refused(folder, old, new, error, message):
    rewrite(folder, lambda body: body.replace(old, new))
    with pytest.raises(error, match=message):
        tg.Plan.load(folder)


@pytest.mark.parametrize("sample", sorted(each.name for each in EXPORTS.glob("version-*")))
def test_the_reader_survives_mutations_behind_a_good_checksum(tmp_path, sample):
    folder = Path(shutil.copytree(EXPORTS / sample, tmp_path / "copy"))
    body = (folder / "plan.tegula").read_text().split("\n", 2)[2]
    tokens = re.findall(r'"[^"]*"|[()]|[^\s()]+', re.sub(r'"[^"]{40,}"', '""', body))
    extras = ["-1", "2147483648", "9223372036854775808", '"', "\\", '"\\z"', "é"]
    rng, refused = random.Random(0), 0
    for _ in range(400):
        mutant = list(tokens)
        at = rng.randrange(len(mutant))
        mutant[at : at + rng.choice([0, 1, 1, 3, 10**4])] = rng.choices(
            rng.choice([tokens, extras]), k=rng.randrange(3)
        )
        rewrite(folder, lambda _, mutant=mutant: "\n" + " ".join(mutant))
        try:
            tg.Plan.load(folder)
        except (tg.FileError, tg.DeviceError):
            refused += 1
    assert refused > 300


@pytest.mark.cuda
def test_a_matmul_exports_for_a_gpu_without_one_and_runs_without_nvrtc(tmp_path, fresh_process):
    a = np.ones((32, 32), np.float16)
    function = tg.jit(lambda a, b: a @ b)
    target = re.search(r"sm_\d+", function.compile(to_device(a), to_device(a)).explain())[0]
    function.compile(a, a, target=f"cuda:{target}").export(tmp_path / "gpu")
    # The kernel, and the tensor cores' check of themselves.
    assert len(list((tmp_path / "gpu").glob("*.cubin"))) == 2
    with pytest.raises(tg.InvalidValueError, match="compiled for cuda.*arguments are on cpu"):
        tg.Plan.load(tmp_path / "gpu")(a, a)
    code = f"""
        import os, sys
        sys.path.append({str(Path(__file__).parent)!r})
        from cuda_device import to_device, to_host
        os.environ["TEGULA_NVRTC"] = "/no/such/library"
        a = to_device(np.full((32, 32), 2, np.float16))
        print(np.unique(to_host(tg.Plan.load({str(tmp_path / "gpu")!r})(a, a)[0])))
    """
    assert fresh_process(code) == "[128.]"
    assert not (tmp_path / "cache").exists()


@pytest.mark.cuda
@pytest.mark.skipif(ON_REAL_GPU, reason="needs to know the GPU's architecture")
def test_an_export_for_another_gpu_is_refused(tmp_path):
    tg.jit(lambda x: x * 2).compile(X, target="cuda:sm_120").export(tmp_path)
    with pytest.raises(tg.DeviceError, match="compiled for sm_120, but cuda:0 is sm_"):
        tg.Plan.load(tmp_path)(to_device(X))
