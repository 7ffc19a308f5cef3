"""Each operator and option gives the right values, on awkward shapes, layouts and data.

The calculator takes the wide product of those. Every case is also compiled once.
"""

import inspect
import itertools
import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import tegula as tg
from fuzz.arrays import LAYOUTS
from gpu_calls import map_leaves
from ops.numbers import from_torch, to_torch

from .calls import HARD_VALUES, Names, bits
from .cases import DTYPES, MAIN, RANK_8, every_case, every_operator
from .estimates import NOISE, double
from .models import MODELS


def with_arrays(call, convert):
    def converted(leaf):
        return convert(leaf) if isinstance(leaf, np.ndarray) else leaf

    return call.changed(**map_leaves(converted, call.arguments))


def test_every_operator_has_a_model_and_a_case():
    operators = {name for name, value in vars(tg.nn).items() if isinstance(value, tg.Function)}
    # These have files of their own, in which PyTorch is the model.
    products = {"attention", "linear_cross_entropy"}
    assert operators - products - {f"{name}_backward" for name in products} == set(MODELS)
    assert set(MODELS) == set(MAIN)


@pytest.mark.parametrize("name", MODELS)
def test_the_signature_is_the_models_with_outputs_and_out(name):
    def described(function):
        return [
            (p.name, p.kind, p.default) for p in inspect.signature(function).parameters.values()
        ]

    common = described(lambda *, outputs=None, out=None: None)
    assert described(getattr(tg.nn, name)) == described(MODELS[name]) + common


@every_case
def test_awkward_shapes(case):
    for (shape, row_rank), dtype in zip(case.shapes, itertools.cycle(DTYPES), strict=False):
        call = case.call(shape, dtype, row_rank=row_rank)
        call.check(call.reference())


@every_operator
@pytest.mark.parametrize("dtype", DTYPES)
def test_hard_values_in_each_dtype(case, dtype):
    for values in [None, *HARD_VALUES]:
        call = case.call(dtype=dtype, values=values)
        call.check(call.reference())


@every_case
def test_compiled_code_is_right_on_hard_values_and_any_batch(case):
    calls = [case.call(values=values) for values in [None, *HARD_VALUES]]
    calls += [case.call((rows, *case.shape[1:])) for rows in (1, 40)]
    for call in calls:
        call.check(call.run())
    calls[0].apply(calls[0].operator.verify)


@every_operator
def test_compiled_code_is_right_on_run_time_sizes_and_strides(case):
    function = case.call().jitted(dynamic=True)
    for width in (77, 3, 4099):
        call = case.call((*case.shape[:-1], width), layout="stepped")
        call.check(function(call.arguments))


@pytest.mark.parametrize(
    ("name", "shape", "row_rank", "layout"),
    [
        ("rms_norm", (5,), 1, "reversed"),
        ("add_layer_norm", RANK_8, 3, "transposed"),
        ("add_rms_norm_quant", (3, 4, 5, 7), 2, "sliced"),
        ("layer_norm_backward", (2, 3, 4, 5), 2, "transposed"),
        ("deep_norm", (7, 77), 1, "broadcast"),
        ("group_norm", (2, 12, 5, 7), 1, "channels last"),
        ("group_norm_backward", (2, 12, 5, 7), 1, "channels last"),
        ("batch_norm_backward", (2, 12, 5, 7), 1, "channels last"),
        ("batch_norm_backward", (9, 6), 1, "misaligned"),
        ("masked_softmax_with_rel_pos_bias", (6, 3, 7, 7), 1, "contiguous"),
        ("masked_softmax_with_rel_pos_bias_backward", (6, 3, 7, 7), 1, "contiguous"),
    ],
)
def test_compiled_code_is_right_on_other_ranks_and_layouts(name, shape, row_rank, layout):
    call = MAIN[name].call(shape, row_rank=row_rank, layout=layout)
    call.check(call.run())


@every_operator
def test_strides_change_no_bit(case):
    for layout in [*LAYOUTS[1:], "channels last"]:
        call = case.call(layout=layout)
        assert bits(call.reference()) == bits(with_arrays(call, np.ascontiguousarray).reference())


@every_operator
def test_empty_tensors(case):
    for dim in range(len(case.shape)):
        call = case.call((*case.shape[:dim], 0, *case.shape[dim + 1 :]))
        call.check(call.reference())
        if dim == 0 or case.name in ("layer_norm", "rms_norm_backward", "add_rms_norm_quant"):
            call.check(call.run())


def test_an_empty_row_has_a_mean_of_0_a_nan_rstd_and_a_scale_of_1():
    layer = MAIN["layer_norm"].call((3, 0)).run()
    assert layer["mean"].tolist() == [[0]] * 3
    assert np.isnan(layer["rstd"]).tolist() == [[True]] * 3
    assert MAIN["add_rms_norm_quant"].call((3, 0)).run()["scale1"].tolist() == [1] * 3


@pytest.mark.parametrize("norm", ["rms_norm", "layer_norm"])
def test_an_add_form_is_the_plain_norm_of_its_sum(norm):
    call = MAIN[f"add_{norm}"].call()
    results = call.run()
    shared = {name: call.arguments[name] for name in ("gamma", "beta", "eps")}
    plain = getattr(tg.nn, norm)(results["sum"], **shared)._asdict()
    assert bits(plain).items() <= bits(results).items()


def test_softmax_gives_0_at_minus_infinity_and_nan_for_a_row_of_it():
    call = MAIN["softmax"].call()
    x = call.arguments["x"]
    x[0], x[1, 1:] = -np.inf, -np.inf
    y = call.run()["y"].astype(np.float32)
    assert np.isnan(y[0]).all()
    assert y[1].tolist() == [1] + [0] * 76


@pytest.mark.parametrize(
    ("ord", "norms", "gradients"),
    [
        (math.inf, [3, 0, 4], [[0, 1 / 3, -1 / 3, 1 / 3], [0] * 4, [0, 0, -1, 0]]),
        (-math.inf, [0, 0, 1], [[0] * 4, [0] * 4, [0.5, -0.5, 0, 0]]),
        (0, [3, 0, 4], [[0] * 4] * 3),
        (1, [9, 0, 8], [[0, 1, -1, 1], [0] * 4, [1, -1, -1, 1]]),
        (-1, [0, 0, 4 / 11], [[0] * 4, [0] * 4, [16 / 121, -16 / 121, -1 / 121, 4 / 121]]),
    ],
)
def test_vector_norms_of_ties_and_zeros(ord, norms, gradients):
    x = np.array([[0, 3, -3, 3], [0, 0, 0, 0], [1, -1, -4, 2]], np.float32)
    np.testing.assert_allclose(tg.nn.vector_norm.reference(x, ord, 1), norms, rtol=NOISE)
    dx = tg.nn.vector_norm_backward.reference(np.ones(3, np.float32), x, ord, 1)
    np.testing.assert_allclose(dx, gradients, rtol=NOISE)


@every_operator
def test_pytorch_tensors_give_tensors_of_the_same_bits(case):
    call = case.call()
    arrays = call.run()
    on_torch = with_arrays(call, to_torch)
    tensors = call.by_field(on_torch.apply(call.operator, outputs=set(call.fields)))
    for field in call.fields:
        tensor, array = tensors[field], arrays[field]
        assert (str(tensor.dtype), tensor.shape) == (f"torch.{array.dtype}", array.shape)
        assert from_torch(tensor.flatten().view(torch.uint8)).tobytes() == array.tobytes()


@pytest.mark.parametrize(
    ("code", "twin"),
    [
        ("rms_norm(x, gamma)", "F.rms_norm(x, (4, 5), gamma, 1e-6)"),
        ("layer_norm(x, gamma, beta)", "F.layer_norm(x, (4, 5), gamma, beta)"),
        ("group_norm(x, 3, weight, shift)", "F.group_norm(x, 3, weight, shift)"),
        (
            "batch_norm_elemt(x, *moments(x), weight, shift)",
            "F.batch_norm(x, None, None, weight, shift, training=True)",
        ),
    ],
)
def test_the_models_agree_with_pytorchs_own_norms(code, twin):
    names = Names((2, 6, 4, 5), "float32", row_rank=2)
    y = eval(code, {}, names).model["y"]
    tensors = {name: double(a) for name, a in names.items() if isinstance(a, np.ndarray)}
    np.testing.assert_allclose(y.true, eval(twin, {"F": F, **tensors}), rtol=NOISE, atol=NOISE)
