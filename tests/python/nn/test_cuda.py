"""A sample of the operators on the GPU."""

import pytest

from gpu_calls import on_gpu

from .calls import bits
from .cases import MAIN

pytestmark = pytest.mark.cuda


@pytest.mark.parametrize(
    "name",
    [
        "add_rms_norm_quant",
        "add_layer_norm_quant",
        "layer_norm_backward",
        "group_norm",
        "batch_norm_backward",
        "masked_softmax_with_rel_pos_bias",
        "vector_norm_backward",
    ],
)
def test_values(name):
    case = MAIN[name]
    function = case.call().jitted()
    for values in (None, "a mean of 40000", "rows of zeros", "NaN and infinities"):
        call = case.call(values=values)
        call.check(on_gpu(function, call.arguments))
    no_rows = case.call((0, *case.shape[1:]))
    no_rows.check(on_gpu(function, no_rows.arguments))
    on_gpu(function.verify, case.call().arguments)


def test_in_place_is_one_kernel_and_gives_the_same_bits():
    call = MAIN["add_rms_norm"].call()
    wanted = on_gpu(call.jitted(), call.arguments)
    call.check(wanted)

    def in_place(arguments):
        options = {"out": {"y": arguments["x1"], "sum": arguments["x2"]}}
        assert len(call.operator.compile(**arguments, **options).kernels) == 1
        call.operator(**arguments, **options)

    on_gpu(in_place, call.arguments)
    written = {"y": call.arguments["x1"], "sum": call.arguments["x2"]}
    assert bits(written).items() <= bits(wanted).items()
