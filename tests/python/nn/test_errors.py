"""Bad arguments are named, and refused before any write, on a first call and on a later one."""

import re

import numpy as np
import pytest
import torch

import tegula as tg
from cuda_device import to_device
from gpu_calls import map_leaves

from .calls import Names, bits
from .cases import MAIN, every_operator
from .models import MODELS

WITH_EPS = [name for name, model in MODELS.items() if "eps" in (model.__kwdefaults__ or ())]


def contents(tree):
    return map_leaves(lambda leaf: leaf.tobytes() if isinstance(leaf, np.ndarray) else None, tree)


def check_refused(call, error, name, **changes):
    """`call` is good, and is made with destinations for all its fields. `changes` spoil it."""
    good = {**call.arguments, "out": call.as_out(call.destinations())}
    call.operator(**good)
    bad = {**good, "out": call.as_out(call.destinations()), **changes}
    before = contents(bad)
    first_call = tg.jit(lambda arguments: call.operator(**arguments)).reference
    runs = [lambda: call.operator(**bad), lambda: call.operator.reference(**bad)]
    # The new function would refuse some masks and arrays itself, under its own name.
    if "outputs" not in changes and "out" not in changes:
        runs.append(lambda: first_call(bad))
    for run in runs:
        with pytest.raises(error) as caught:
            run()
        assert isinstance(caught.value, tg.Error)
        message = str(caught.value).partition("\n  at ")[0]
        assert re.match(rf"\[(nn\.)?{call.name}\] .*\b{name}\b", message, re.DOTALL), message
    assert contents(bad) == before


def arrays(call):
    return {name: a for name, a in call.arguments.items() if isinstance(a, np.ndarray)}


def misshapen(array):
    """One size larger, or one that would broadcast, or with a dim more or fewer."""
    shapes = [(2, *array.shape), array.shape[:-1]]
    for dim, size in enumerate(array.shape):
        shapes += [(*array.shape[:dim], other, *array.shape[dim + 1 :]) for other in (size + 1, 1)]
    return [np.ones(shape, array.dtype) for shape in shapes if shape != array.shape]


@every_operator
def test_a_wrong_shape(case):
    call = case.call()
    for name, array in arrays(call).items():
        for wrong in misshapen(array) if name != call.x else []:
            check_refused(call, ValueError, name, **{name: wrong})
    check_refused(call, ValueError, call.x, **{call.x: np.ones((), case.dtype)})


@every_operator
def test_a_wrong_dtype(case):
    call = case.call()
    other_half = {"float16": "bfloat16", "bfloat16": "float16"}[case.dtype]
    for name, array in arrays(call).items():
        for dtype in ["float64", "int32"] + [other_half] * (name != call.x):
            check_refused(call, TypeError, name, **{name: array.astype(dtype)})


@every_operator
def test_a_wrong_destination(case):
    call = case.call()
    for field, array in call.destinations().items():
        name = field if len(call.model) > 1 else "out"
        read_only = array.copy()
        read_only.flags.writeable = False
        folded = np.lib.stride_tricks.as_strided(array, strides=[0] * array.ndim)
        wrong = [(ValueError, a) for a in (*misshapen(array), read_only, folded)]
        for error, destination in [*wrong, (TypeError, array.astype(np.float64))]:
            out = call.as_out({**call.destinations(), field: destination})
            check_refused(call, error, name, out=out)


@every_operator
def test_a_wrong_mask(case):
    call = case.call()
    check_refused(call, ValueError, "outputs", outputs=set(), out=None)
    check_refused(call, ValueError, "other", outputs={call.fields[0], "other"})
    for field in call.model.keys() - call.fields:
        check_refused(call, ValueError, field, outputs={field})
    if len(call.model) > 1:
        check_refused(call, ValueError, "other", out={"other": np.ones(3, np.float32)})


@pytest.mark.parametrize("name", WITH_EPS)
@pytest.mark.parametrize("eps", [-1e-9, -np.inf, np.nan, -1])
def test_a_wrong_eps(name, eps):
    check_refused(MAIN[name].call(), ValueError, "eps", eps=eps)


# The operator, the error, the argument that it names, and what spoils the operator's main case.
SPOILED = [
    ("rms_norm", TypeError, "gamma", "gamma=None"),
    ("rms_norm", TypeError, "x", "x=[1.0, 2.0]"),
    ("rms_norm", TypeError, "eps", "eps='small'"),
    ("rms_norm", ValueError, "x", "x=x.reshape(7, 1, 1, 1, 1, 1, 1, 1, 77), out=None"),
    ("rms_norm", TypeError, "outputs", "outputs=3"),
    ("rms_norm", TypeError, "out", "out=x"),
    ("layer_norm", ValueError, "shape", "shape=(76,)"),
    ("layer_norm", ValueError, "shape", "shape=(7, 77)"),
    ("layer_norm", ValueError, "shape", "shape=(), gamma=None, beta=None"),
    ("layer_norm", ValueError, "shape", "shape=(1, 7, 77), gamma=None, beta=None"),
    ("add_layer_norm", TypeError, "bias", "bias=bias_32"),
    ("deep_norm", TypeError, "gx", "gx=x2_32"),
    ("rms_norm_quant", TypeError, "quant", "quant=None"),
    ("rms_norm_quant", TypeError, "quant", "quant=scale"),
    ("rms_norm_quant", ValueError, "quant", "quant=()"),
    ("rms_norm_quant", ValueError, "quant", "quant=(Static(scale),) * 3"),
    ("rms_norm_quant", ValueError, "scale", "quant=Static(scale[:2])"),
    ("rms_norm_quant", ValueError, "scale", "quant=Static(x)"),
    ("rms_norm_quant", TypeError, "scale", "quant=Static(scale.astype('int8'))"),
    ("rms_norm_quant", TypeError, "scale", "quant=Static(scale.astype('float64'))"),
    ("rms_norm_quant", ValueError, "zero_point", "quant=Static(scale, zero[:2])"),
    ("rms_norm_quant", TypeError, "zero_point", "quant=Static(scale, zero.astype('int64'))"),
    ("rms_norm_quant", TypeError, "dtype", "quant=Static(scale, dtype=tg.uint8), out=None"),
    ("rms_norm_quant", TypeError, "dtype", "quant=Dynamic(dtype=tg.int4), out=None"),
    ("rms_norm_quant", ValueError, "smooth", "quant=Dynamic(smooth[:2])"),
    ("rms_norm_quant", TypeError, "smooth", "quant=Dynamic(smooth.astype('int32'))"),
    ("rms_norm_quant", ValueError, "q2", "out={'q2': x.astype('int8')}"),
    ("rms_norm_backward", TypeError, "quant", "quant=Dynamic()"),
    ("rms_norm_backward", TypeError, "dy", "dy=dy_32"),
    ("rms_norm_backward", TypeError, "dsum", "dsum=dsum_32"),
    ("rms_norm_backward", TypeError, "rstd", "rstd=x[:, :1].astype(np.float64)"),
    ("add_rms_norm_backward", tg.Error, "dy", "dy=None, dy32=None"),
    ("layer_norm_backward", ValueError, "shape", "shape=(7, 77)"),
    ("layer_norm_backward", ValueError, "x2", "x2=x2[:1]"),
    ("layer_norm_backward", ValueError, "bias", "x2=x2, bias=bias[:1]"),
    ("group_norm", ValueError, "groups", "groups=0"),
    ("group_norm", ValueError, "groups", "groups=-3"),
    ("group_norm", ValueError, "groups", "groups=4"),
    ("group_norm", TypeError, "groups", "groups=1.5"),
    ("group_norm", ValueError, "groups", "x=x[:, :5].copy(), gamma=weight[:5], beta=shift[:5]"),
    ("group_norm", ValueError, "x", "x=weight"),
    ("group_norm_backward", ValueError, "groups", "groups=4"),
    ("batch_norm_elemt", ValueError, "x", "x=weight"),
    ("softmax", IndexError, "dim", "dim=2"),
    ("softmax", IndexError, "dim", "dim=-3"),
    ("softmax_backward", IndexError, "dim", "dim=2"),
    ("vector_norm", IndexError, "dim", "dim=2"),
    ("vector_norm", ValueError, "dim", "dim=(1, -1)"),
    ("vector_norm", TypeError, "dtype", "dtype=tg.float64"),
    ("vector_norm", ValueError, "ord", "x=x[:, :0], ord=inf"),
    ("vector_norm", ValueError, "ord", "x=x[:, :0], ord=-inf"),
    ("vector_norm", ValueError, "ord", "x=x[:, :0], ord=-1"),
    ("vector_norm_backward", IndexError, "dim", "dim=2"),
    ("masked_softmax_with_rel_pos_bias", ValueError, "x", "x=x[0, 0]"),
    ("masked_softmax_with_rel_pos_bias", ValueError, "x", "x=x[None]"),
    ("masked_softmax_with_rel_pos_bias", ValueError, "mask", "x=x[:, 0], out=None"),
    ("masked_softmax_with_rel_pos_bias", ValueError, "mask", "mask=mask[None]"),
    ("masked_softmax_with_rel_pos_bias", TypeError, "bias", "bias=position_32"),
    ("masked_softmax_with_rel_pos_bias", TypeError, "mask", "mask=mask_32"),
]


@pytest.mark.parametrize(("name", "error", "argument", "changes"), SPOILED)
def test_a_wrong_argument(name, error, argument, changes):
    case = MAIN[name]
    changes = eval(f"dict({changes})", {}, Names(case.shape, case.dtype))
    check_refused(case.call(), error, argument, **changes)


def test_an_empty_reduction_is_refused_after_a_full_one_of_the_same_kind():
    x = np.ones((3, 77), np.float32)
    assert tg.nn.vector_norm(x, np.inf, 0).tolist() == [1] * 77
    with pytest.raises(tg.InvalidValueError, match=r"\bord\b"):
        tg.nn.vector_norm(x[:0], np.inf, 0)


def test_destinations_that_overlap():
    call = MAIN["add_layer_norm"].call()
    out, x1 = call.destinations(), call.arguments["x1"]
    rows = np.ones((8, 77), x1.dtype)

    def check(name, destinations, **changes):
        check_refused(call, ValueError, name, out={**out, **destinations}, **changes)

    check("sum", {"sum": out["y"]})
    check("rstd", {"rstd": out["mean"]})
    check("sum", {"y": rows[:7], "sum": rows[1:]})
    check("sum", {"y": x1, "sum": x1})
    check("x1", {"y": rows[1:]}, x1=rows[:7])
    check("x2", {"y": rows[:7][::-1]}, x2=rows[:7])
    check("gamma", {"y": rows[:7]}, gamma=rows[6])


def test_views_that_interleave_or_touch_do_not_overlap():
    call = MAIN["add_rms_norm"].call()
    memory = np.zeros((14, 2 * 77), call.arguments["x1"].dtype)
    for y, total in [(memory[:7, :77], memory[7:, :77]), (memory[:7, :77], memory[:7, 77:])]:
        out = {"y": y, "sum": total}
        call.reference(out=out)
        assert bits(out).items() <= bits(call.reference()).items()


def test_in_place_on_a_tensor_that_needs_gradients():
    x, gamma = torch.ones(2, 4, requires_grad=True) * 2, torch.ones(4)
    with pytest.raises(tg.Error, match=r"\b(x|out)\b.*gradients"):
        tg.nn.rms_norm(x, gamma, out={"y": x})
    assert x.tolist() == [[2] * 4] * 2


@pytest.mark.cuda
def test_mixed_devices():
    call = MAIN["rms_norm"].call()
    check_refused(call, ValueError, "gamma", gamma=to_device(call.arguments["gamma"]), out=None)
    check_refused(call, ValueError, "out", out={"y": to_device(call.destinations()["y"])})
