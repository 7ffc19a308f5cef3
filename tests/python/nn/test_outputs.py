"""Output masks, destinations and the in-place forms change no bit."""

import numpy as np
import pytest
import torch

import tegula as tg
from fuzz.arrays import in_layout

from .calls import bits
from .cases import MAIN, every_case, every_operator
from .models import ON_REQUEST

# An in-place form of each operator that has one: the input that each field overwrites.
IN_PLACE = {
    "rms_norm": {"y": "x"},
    "add_rms_norm": {"y": "x1", "sum": "x2"},
    "layer_norm": {"y": "x"},
    "add_layer_norm": {"y": "x1", "sum": "x2"},
    "deep_norm": {"y": "gx"},
    "rms_norm_quant": {"y": "x"},
    "add_rms_norm_quant": {"sum": "x2"},
    "add_layer_norm_quant": {"sum": "x1", "y": "x2"},
    "rms_norm_backward": {"dx": "dy"},
    "add_rms_norm_backward": {"dx": "dsum"},
    "layer_norm_backward": {"dx": "x"},
    "add_layer_norm_backward": {"dx": "dy"},
    "deep_norm_backward": {"dx": "dy", "dgx": "x"},
    "group_norm": {"y": "x"},
    "group_norm_backward": {"dx": "dy"},
    "batch_norm_elemt": {"y": "x"},
    "batch_norm_elemt_backward": {"dx": "dy"},
    "batch_norm_backward": {"dx": "x"},
    "softmax": {"y": "x"},
    "softmax_backward": {"dx": "y"},
    "vector_norm_backward": {"dx": "x"},
    "masked_softmax_with_rel_pos_bias": {"y": "x"},
    "masked_softmax_with_rel_pos_bias_backward": {"dx": "dy"},
}


def only(fields, results):
    return {field: result if field in fields else None for field, result in results.items()}


@every_case
def test_the_default_mask(case):
    call = case.call()
    wanted = only(set(call.fields) - ON_REQUEST[case.name], call.reference())
    assert bits(call.reference(outputs=None)) == bits(wanted)


@every_operator
def test_a_field_alone_has_the_same_bits(case):
    call = case.call()
    whole = call.reference()
    for field in call.fields:
        assert bits(call.reference(outputs={field})) == bits(only({field}, whole))


@pytest.mark.parametrize(
    ("name", "fields", "absent"),
    [
        ("add_layer_norm", {"sum"}, ["sqrt"]),
        ("layer_norm", {"mean"}, ["sqrt"]),
        ("add_rms_norm_quant", {"scale2"}, ["int8_t"]),
        ("add_layer_norm_quant", {"q1"}, ["by_maximum", "uint8_t"]),
        ("layer_norm_backward", {"dx"}, []),
    ],
)
def test_unrequested_work_is_not_in_the_kernels(name, fields, absent):
    call = MAIN[name].call()
    plan, whole = call.compile(outputs=fields), call.compile()
    assert len(plan.kernels) == 1
    for word in absent:
        assert word in whole.kernels[0].source
        assert word not in plan.kernels[0].source
    assert bits(call.run(outputs=fields)) == bits(only(fields, call.run()))


@every_operator
def test_destinations_are_filled_and_returned(case):
    call = case.call()
    out = call.destinations()
    results = call.run(out=call.as_out(out))
    assert all(results[field] is out[field] for field in out)
    assert bits(results) == bits(call.run())


@every_operator
def test_destinations_may_have_any_strides(case):
    call = case.call()
    wanted = bits(call.reference())
    for layout in ("transposed", "stepped", "reversed"):
        out = {field: in_layout(array, layout) for field, array in call.destinations().items()}
        call.reference(out=call.as_out(out))
        assert bits(out).items() <= wanted.items()


def test_naming_a_destination_requests_its_field():
    call = MAIN["add_rms_norm"].call()
    whole, out = call.reference(), {"y32": call.destinations()["y32"]}
    assert bits(call.reference(out=out)) == bits(whole)
    assert bits(call.reference(out=out, outputs={"rstd"})) == bits(only({"rstd", "y32"}, whole))


@pytest.mark.parametrize("name", ["layer_norm", "group_norm"])
def test_statistics_and_parameter_gradients_in_half_precision(name):
    rng = np.random.default_rng(0)
    x, dy = rng.standard_normal((2, 5, 8, 8)).astype(np.float16)
    rest = (2, x[0, 0]) if name == "group_norm" else (x[0, 0],)
    forward, backward = getattr(tg.nn, name), getattr(tg.nn, name + "_backward")

    def in_halves(function, arguments, *fields):
        wide = {field: getattr(function(*arguments), field) for field in fields}
        out = {field: np.empty_like(values, np.float16) for field, values in wide.items()}
        function(*arguments, out=out)
        for field, values in wide.items():
            assert values.dtype == np.float32
            np.testing.assert_array_equal(out[field], values.astype(np.float16))
        return list(out.values())

    statistics = in_halves(forward, (x, *rest), "mean", "rstd")
    widened = [each.astype(np.float32) for each in statistics]
    dgamma, _ = in_halves(backward, (dy, x, *statistics, *rest), "dgamma", "dbeta")
    np.testing.assert_allclose(dgamma, backward(dy, x, *widened, *rest).dgamma, rtol=2**-11)


def test_hifloat8_codes_go_to_bytes():
    call = MAIN["rms_norm_quant"].call().changed(quant=tg.nn.Dynamic(dtype=tg.hifloat8))
    out = call.destinations()
    call.reference(out=out)
    assert bits(out).items() <= bits(call.reference()).items()


@pytest.mark.parametrize("name", IN_PLACE)
def test_in_place_gives_the_same_bits_in_no_more_kernels(name):
    call = MAIN[name].call()
    wanted = bits(call.run())
    out = {field: call.arguments[input] for field, input in IN_PLACE[name].items()}
    options = {"outputs": set(call.fields), "out": call.as_out(out)}
    assert len(call.compile(**options).kernels) <= len(call.compile().kernels)
    assert bits(call.run(**options)) == wanted
    assert bits(out).items() <= wanted.items()


def test_in_place_on_rows_too_long_to_keep_and_through_an_equal_view():
    call = MAIN["add_layer_norm"].call((3, 200_003))
    wanted = call.run()
    call.check(wanted)
    out = {"y": call.arguments["x1"][...], "sum": call.arguments["x2"][...]}
    assert bits(call.run(out=out)) == bits(wanted)


def test_a_sum_over_rows_may_replace_a_parameter_that_every_row_reads():
    call = MAIN["layer_norm_backward"].call((40, 77), "float32")
    wanted = call.reference()
    assert bits(call.run(out={"dgamma": call.arguments["gamma"]})) == bits(wanted)


def test_in_place_on_a_tensor_bumps_its_version():
    x = torch.zeros(2, 4)
    assert tg.nn.softmax.reference(x, out=x) is x
    assert x._version > 0
    assert np.array_equal(x, np.full((2, 4), 0.25))
