"""Calls that between them have every option of every operator, and the shapes to try them on."""

import dataclasses
import itertools

import pytest

from .calls import make_call

DTYPES = ["bfloat16", "float16", "float32"]

# The first line of an operator is its main case.
ROWS = """
rms_norm(x, gamma, beta, eps=1e-3)
rms_norm(x, gamma_32)
rms_norm(x, gamma, unit_offset=True)
add_rms_norm(x, x2, gamma, beta, eps=1e-3)
add_rms_norm(x, x2_32, gamma_32)
layer_norm(x, gamma, beta, eps=1e-3)
layer_norm(x)
layer_norm(x, None, beta_32, shape=row)
add_layer_norm(x, x2, gamma, beta, bias, eps=1e-3)
add_layer_norm(x, x2, gamma_32, beta, dsum)
add_layer_norm(x_32, x2, gamma_32)
deep_norm(x, x2, gamma, beta, alpha=-1.7, eps=1e-3)
deep_norm(x, x2, gamma_32)
rms_norm_quant(x, gamma, beta, quant=Static(scale, zero), eps=1e-3)
rms_norm_quant(x, gamma, quant=Static(smooth_32, offset.astype('int8'), div_mode=False))
rms_norm_quant(x, gamma, quant=(Dynamic(dtype=float8_e5m2), Static(step_32, dtype=hifloat8)))
add_rms_norm_quant(x, x2, gamma, beta, quant=(Dynamic(smooth), Dynamic(step_32)), eps=1e-3)
add_rms_norm_quant(x, x2, gamma_32, quant=Dynamic())
add_rms_norm_quant(x, x2, gamma, quant=(Static(step, zero.astype('int32')), Static(scale_32)))
add_layer_norm_quant(x, x2, gamma, beta, bias, quant=(Static(step), Dynamic(dtype=float8_e4m3fn)))
add_layer_norm_quant(x, x2, gamma, quant=Dynamic(smooth_32, dtype=hifloat8), eps=1e-3)
rms_norm_backward(dy, x, *saved(rms_norm(x, gamma)), gamma, dsum=dsum)
rms_norm_backward(dy, x, *saved(rms_norm(x, gamma)), gamma_32, unit_offset=True)
rms_norm_backward(dy, x, *saved(rms_norm(x, gamma)), gamma, dsum=dsum, quant=Static(scale, zero))
add_rms_norm_backward(dy, x, *saved(rms_norm(x, gamma)), gamma, dsum=dsum, dy32=dy_32)
add_rms_norm_backward(None, x, *saved(rms_norm(x, gamma)), gamma, dy32=dy_32)
layer_norm_backward(dy, x, *saved(layer_norm(x, gamma)), gamma, dsum=dsum)
layer_norm_backward(dy, x, *saved(layer_norm(x, gamma)), shape=row)
layer_norm_backward(dy, x, *saved(add_layer_norm(x, x2, gamma, bias=bias)), gamma, x2=x2, bias=bias)
add_layer_norm_backward(dy, x, *saved(layer_norm(x, gamma)), gamma, dsum=dsum)
deep_norm_backward(dy, x, x2, *saved(deep_norm(x, x2, gamma, alpha=-1.7)), gamma, alpha=-1.7)
deep_norm_backward(dy, x, x2, *saved(deep_norm(x, x2, gamma)), gamma_32)
"""
CHANNELS = """
group_norm(x, groups, weight, shift, eps=1e-3)
group_norm(x, 1)
group_norm(x, x.shape[1], weight_32)
group_norm_backward(dy, x, *saved(group_norm(x, groups)), groups, weight)
group_norm_backward(dy, x, *saved(group_norm(x, 1)), 1)
batch_norm_elemt(x, mean_32, invstd_32, weight, shift)
batch_norm_elemt(x, mean, invstd)
batch_norm_elemt_backward(dy, x, mean_32, invstd_32, weight)
batch_norm_elemt_backward(dy, x, mean, invstd)
batch_norm_backward(dy, x, weight, mean, var, *moments(x), training=True)
batch_norm_backward(dy, x, weight_32, mean, var_32, *moments(x), training=False, eps=0.1)
batch_norm_backward(dy, x, training=False)
"""
AXES = """
softmax(x)
softmax(x, 0)
softmax_backward(dy, result(softmax(x)))
softmax_backward(dy, result(softmax(x, 0)), 0)
vector_norm(x, 2, -1)
vector_norm(x, dtype=float32)
vector_norm(x, 1, ends, keepdim=True)
vector_norm(x, 0, -1)
vector_norm(x, 3, 0)
vector_norm(x, -1.5, -1)
vector_norm(x, inf, -1)
vector_norm(x, -inf, 0, keepdim=True)
vector_norm_backward(like(vector_norm(x, 2, -1, keepdim=True)), x, 2, -1, keepdim=True)
vector_norm_backward(like(vector_norm(x, 2, -1)), x, 2, -1)
vector_norm_backward(like(vector_norm(x, 3, dtype=float32)), x, 3)
vector_norm_backward(like(vector_norm(x, 1, ends, keepdim=True)), x, 1, ends, keepdim=True)
vector_norm_backward(like(vector_norm(x, 0, -1)), x, 0, -1)
vector_norm_backward(like(vector_norm(x, 2, 0)), x, 0.5, 0)
vector_norm_backward(like(vector_norm(x, 2, -1)), x, -1.5, -1)
vector_norm_backward(like(vector_norm(x, 2, -1)), x, inf, -1)
vector_norm_backward(like(vector_norm(x, 2, 0)), x, -inf, 0)
"""
WINDOWS = """
masked_softmax_with_rel_pos_bias(x, position, mask, scale=0.37)
masked_softmax_with_rel_pos_bias(x, position[None], mask[:, None])
masked_softmax_with_rel_pos_bias(x, position[None, None], mask[None, :, None])
masked_softmax_with_rel_pos_bias(x, position)
masked_softmax_with_rel_pos_bias_backward(dy, result(softmax(x)), position, mask, scale=0.37)
masked_softmax_with_rel_pos_bias_backward(dy, result(softmax(x)), position[None], mask[:, None])
masked_softmax_with_rel_pos_bias_backward(dy, result(softmax(x)), position[None, None])
"""

RANK_8 = (2, 3, 1, 2, 1, 2, 2, 3)
# Each with the rank of its rows. The first is the usual one, so that tests share their kernels.
ROW_SHAPES = [((7, 77), 1), ((5,), 1), ((1, 1), 1), ((3, 1), 1), ((2, 3, 130), 1), ((1, 4099), 1)]
ROW_SHAPES += [((3, 4), 2), ((2, 3, 4, 5), 2), ((2, 1, 3, 2, 1), 3), (RANK_8, 1), (RANK_8, 7)]
CHANNEL_SHAPES = [(5, 6, 77), (4, 6), (1, 1, 1), (2, 12, 5, 7), (1, 3, 1400), RANK_8[:6], RANK_8]
WINDOW_SHAPES = [(5, 2, 3, 4, 77), (6, 3, 7, 7), (1, 1, 1, 1, 1), (2, 3, 1, 9, 9), (3, 1, 2, 700)]
FAMILIES = {
    ROWS: ROW_SHAPES,
    CHANNELS: [(shape, 1) for shape in CHANNEL_SHAPES],
    AXES: [(shape, 1) for shape in [(7, 77), (5,), (1, 1), (2, 3, 130), RANK_8[:7], RANK_8]],
    WINDOWS: [(shape, 1) for shape in WINDOW_SHAPES],
}


@dataclasses.dataclass
class Case:
    code: str
    shapes: list
    dtype: str
    """The one in which it is compiled."""

    def __str__(self):
        return self.code

    @property
    def name(self):
        return self.code.partition("(")[0]

    @property
    def shape(self):
        return self.shapes[0][0]

    def call(self, shape=None, dtype=None, **options):
        return make_call(self.code, shape or self.shape, dtype or self.dtype, **options)


def all_cases():
    """The dtypes take turns. Only 16 bits show a wrong rounding, so main cases have those."""
    main_dtypes = itertools.cycle(DTYPES[:2])
    for lines, shapes in FAMILIES.items():
        for _, codes in itertools.groupby(lines.split("\n")[1:-1], lambda c: c.partition("(")[0]):
            main = next(main_dtypes)
            dtypes = itertools.cycle([main, *(d for d in reversed(DTYPES) if d != main)])
            yield from (Case(code, shapes, next(dtypes)) for code in codes)


CASES = list(all_cases())
MAIN = {name: next(cases) for name, cases in itertools.groupby(CASES, lambda case: case.name)}
every_case = pytest.mark.parametrize("case", CASES, ids=str)
every_operator = pytest.mark.parametrize("case", MAIN.values(), ids=list(MAIN))
