"""Operators inside jit functions and tile programs."""

import numpy as np
import pytest

import tegula as tg

from .calls import Names, bits
from .cases import MAIN


def test_an_operator_fuses_with_the_code_around_it():
    @tg.jit
    def block(x, gate, gamma):
        y, _ = tg.nn.rms_norm(x * gate, gamma)
        return tg.nn.softmax(-y)

    names = Names((7, 77), "float16")
    x, gate, gamma = names["x"], names["x2"], names["gamma"]
    assert len(block.compile(x, gate, gamma).kernels) == 1
    in_steps = tg.nn.softmax.reference(-tg.nn.rms_norm.reference(x * gate, gamma).y)
    assert np.array_equal(block.reference(x, gate, gamma), in_steps)
    block.verify(x, gate, gamma)


def test_a_destination_inside_jit_may_be_a_view():
    @tg.jit
    def first_half(x, gamma):
        half = x[:, : gamma.shape[0]]
        tg.nn.rms_norm(half, gamma, out={"y": half})

    x, gamma = Names((7, 80), "float32")["x"], Names((40,), "float32")["gamma"]
    wanted = x.copy()
    wanted[:, :40] = tg.nn.rms_norm.reference(x[:, :40], gamma).y
    first_half.reference(x, gamma)
    assert np.array_equal(x, wanted)


@pytest.mark.parametrize(
    "name", ["add_layer_norm", "add_rms_norm_quant", "softmax", "rms_norm_backward"]
)
def test_an_operator_works_on_ragged_tiles(name):
    call = MAIN[name].call()
    out = {field: array for field, array in call.destinations().items() if len(array) == 7}

    @tg.jit
    def in_tiles(arguments, out):
        for i in tg.parallel(arguments[call.x].shape[0], step=4):
            tiles = {
                name: tg.view(x, (4, x.shape[1]), (i, 0))
                for name, x in arguments.items()
                if isinstance(x, tg.Tensor) and x.ndim == 2
            }
            results = call.by_field(call.operator(**{**arguments, **tiles}, outputs=set(out)))
            for field, whole in out.items():
                tg.assemble_(whole, results[field], (i, 0)[: whole.ndim])

    assert len(in_tiles.compile(call.arguments, out).kernels) == 1
    in_tiles(call.arguments, out)
    assert bits(out).items() <= bits(call.run()).items()


def test_a_norm_of_a_ragged_row_counts_only_its_valid_elements():
    @tg.jit
    def padded(x):
        return tg.fill_pad(tg.nn.layer_norm(tg.view(x, (7, 128), (0, 0))).y)

    x = Names((7, 77), "float32")["x"]
    assert np.array_equal(padded.reference(x)[:, :77], tg.nn.layer_norm.reference(x).y)
