"""How operators become kernels: how many, what they read, and what does not change them."""

import re

import pytest

import tegula as tg

from .calls import bits
from .cases import CASES, MAIN, every_operator

# These take a dim. Their main cases work along rows, and some of the others across them.
WITH_DIM = ["softmax", "softmax_backward", "vector_norm", "vector_norm_backward"]
ROW_OPERATORS = [
    case for case in CASES if "backward" not in case.name and case.name not in WITH_DIM
]
ROW_OPERATORS += [MAIN[name] for name in WITH_DIM]
SUMS_ACROSS_ROWS = [name for name in MAIN if "backward" in name and name not in WITH_DIM]


@pytest.mark.parametrize("case", ROW_OPERATORS, ids=str)
def test_a_row_operator_is_one_kernel(case):
    assert len(case.call().compile().kernels) == 1


@pytest.mark.parametrize("case", [c for c in CASES if c.name in SUMS_ACROSS_ROWS], ids=str)
def test_one_kernel_of_a_backward_reads_dy_and_x(case):
    call = case.call((8192, *case.shape[1:]))
    plan = call.jitted(dynamic=False).compile(call.arguments)
    reads = re.findall(r" reads .*", plan.explain())
    # In training, dx needs sums over the whole batch first. dmask sums other dims than dbias does.
    passes = 2 if call.arguments.get("training") or "dmask" in call.fields else 1
    assert 1 <= sum(bool(re.search(r"argument [01] ", line)) for line in reads) <= passes


@every_operator
def test_new_batch_sizes_and_floats_need_no_new_kernel(case):
    case.call().run()
    before = tg.stats()
    for rows, number in [(0, 0.5), (1, 0.25), (19, 2.0)]:
        call = case.call((rows, *case.shape[1:]))
        floats = [name for name, value in call.arguments.items() if isinstance(value, float)]
        call.changed(**dict.fromkeys(floats, number)).run()
    after = tg.stats()
    assert (after.compiles, after.cache_hits) == (before.compiles, before.cache_hits)


def test_a_batch_that_is_a_last_size_stops_compiling_after_four_values(fresh_process):
    code = """
        for rows in range(2, 12):
            x, dy = np.ones((rows, 77), np.float32), np.ones(rows, np.float32)
            tg.nn.vector_norm_backward(dy, x, 2, -1)
        print(tg.stats().compiles)
    """
    assert fresh_process(code) == "5"


def check_on_any_threads(call, threads):
    threads(1)
    results = call.run()
    call.check(results)
    for count in (2, 3, 7):
        threads(count)
        assert bits(call.run()) == bits(results)


@pytest.mark.parametrize("name", SUMS_ACROSS_ROWS)
def test_sums_over_many_short_rows_have_the_same_bits_on_any_threads(name, threads):
    case = MAIN[name]
    rows = {2: 9001, 3: 900, 5: 200}[len(case.shape)]
    check_on_any_threads(case.call((rows, *case.shape[1:])), threads)


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("rms_norm_backward", (140_001, 3)),
        ("layer_norm_backward", (3, 200_003)),
        ("group_norm_backward", (2, 3, 70_001)),
        ("batch_norm_backward", (2, 3, 70_001)),
    ],
)
def test_sums_over_extreme_shapes_have_the_same_bits_on_any_threads(name, shape, threads):
    check_on_any_threads(MAIN[name].call(shape), threads)


@pytest.mark.parametrize(
    "name", ["add_layer_norm", "add_rms_norm_quant", "softmax", "deep_norm_backward"]
)
def test_a_row_has_the_same_bits_alone(name):
    call = MAIN[name].call((300, 77))
    rows = {name: a[5:6] for name, a in call.arguments.items() if getattr(a, "ndim", 0) == 2}
    whole = {field: result[5:6] for field, result in call.run().items() if len(result) == 300}
    assert whole
    assert bits(whole).items() <= bits(call.changed(**rows).run()).items()
