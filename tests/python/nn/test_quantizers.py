"""The quantisers: rounding, clamping, scales, and how often a code is off."""

import numpy as np
import pytest

import tegula as tg
from ops.formats import values_of

from .calls import bits, make_call
from .estimates import LARGEST_CODE, decoded, nearest_code

every_format = pytest.mark.parametrize("format", LARGEST_CODE)
ONE = np.ones(1, np.float32)


def levels(format):
    """The finite values, in order."""
    values = np.arange(-128.0, 128) if format == "int8" else values_of(format)
    return np.unique(values[np.isfinite(values)])


def quantized(run, y32, quant):
    """With a row of ones and no eps, y32 is exactly gamma."""
    gamma = np.array(y32, np.float32)
    return run(np.ones((1, *gamma.shape), np.float32), gamma, quant=quant, eps=0.0)


@every_format
def test_few_codes_are_off_and_by_one_step(format):
    quant = f"Static(scale, zero, dtype={format}), Dynamic(smooth, dtype={format})"
    call = make_call(f"add_layer_norm_quant(x, x2, gamma, quant=({quant}))", (200, 300), "bfloat16")
    results = call.run()
    call.check(results)
    for field in ("q1", "q2"):
        both = decoded(results[field], format), nearest_code(call.model[field].true, format)
        steps = np.abs(np.subtract(*np.searchsorted(levels(format), both)))
        assert steps.max() <= 1
        assert steps.mean() <= 0.001


@every_format
def test_ties_and_what_is_out_of_range(format):
    values = levels(format)
    ties = ((values[1:] + values[:-1]) / 2).astype(np.float32)
    beside = [np.nextafter(ties, np.float32(side)) for side in (-np.inf, np.inf)]
    y32 = np.concatenate([[np.nan, np.inf, -np.inf, 1e6, -1e6], values, ties, *beside])
    quant = [tg.nn.Static(ONE, div_mode=mode, dtype=getattr(tg, format)) for mode in (True, False)]
    for run in (tg.nn.rms_norm_quant, tg.nn.rms_norm_quant.reference):
        for codes in quantized(run, y32, tuple(quant))[:2]:
            got = decoded(codes[0], format)
            np.testing.assert_array_equal(got, nearest_code(y32, format))
            ends = [LARGEST_CODE[format], values[0]] * 2
            np.testing.assert_array_equal(got[:5], [0 if format == "int8" else np.nan, *ends])


def test_the_zero_point_is_added_before_rounding():
    quant = tg.nn.Static(ONE, np.ones(1, np.int8))
    results = quantized(tg.nn.rms_norm_quant.reference, [0.5, 1.5, -0.5, -129], quant)
    assert results.q1.tolist() == [[2, 2, 0, -128]]


def test_a_scale_of_zero_follows_ieee():
    results = quantized(tg.nn.rms_norm_quant.reference, [2, -2, 0], tg.nn.Static(0 * ONE))
    assert results.q1.tolist() == [[127, -128, 0]]


@every_format
def test_dynamic_scales(format):
    def scale_and_values(y32):
        quant = tg.nn.Dynamic(dtype=getattr(tg, format))
        results = quantized(tg.nn.rms_norm_quant.reference, y32, quant)
        return [results.scale1.item(), *decoded(results.q1[0], format)]

    top, nan = LARGEST_CODE[format], 0 if format == "int8" else np.nan
    assert scale_and_values([-4 * top, 8]) == [4, -top, 2]
    assert scale_and_values([0, 0]) == [1, 0, 0]
    # The scale underflows to 0.
    assert scale_and_values([1e-44, 0]) == [1, 0, 0]
    np.testing.assert_array_equal(scale_and_values([np.nan, 1]), [np.nan, nan, nan])
    np.testing.assert_array_equal(scale_and_values([np.inf, 1]), [np.inf, nan, 0])


def test_each_of_a_pair_gives_what_it_gives_alone():
    code = "add_rms_norm_quant(x, x2, gamma, quant=(Static(scale, zero), Dynamic(smooth)))"
    call = make_call(code, (7, 77), "float16")
    dual = bits(call.reference())
    for number, quant in enumerate(call.arguments["quant"], 1):
        alone = bits(call.changed(quant=quant).reference())
        assert (alone["q1"], alone["scale1"]) == (dual[f"q{number}"], dual[f"scale{number}"])


@every_format
def test_a_quantised_gradient_leaves_dgamma_alone(format):
    quant = f"Static(scale, div_mode=False, dtype={format})"
    code = f"rms_norm_backward(dy, x, *saved(rms_norm(x, gamma)), gamma, quant={quant})"
    call = make_call(code, (7, 77), "bfloat16")
    results = call.reference()
    call.check(results)
    assert bits(results)["dgamma"] == bits(call.changed(quant=None).reference())["dgamma"]
