"""Bad arguments are refused by name, with real and with fake tensors, before any write."""

import math

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.utils._pytree import tree_map_only

import tegula as tg

from .calls import ops, sample

ones = torch.ones


def integers(*shape):
    return ones(shape, dtype=torch.int32)


# The operator, the argument, its bad value, and the error if that is no ValueError.
BAD = [
    ("iou", "boxes", ones(3, 5)),
    ("iou", "boxes", ones(3, 4).double(), TypeError),
    ("iou", "gt", ones(4)),
    ("iou", "gt", ones(3, 4).half(), TypeError),
    ("iou", "mode", 2),
    ("nms_with_mask", "boxes", ones(3, 4)),
    ("nms_with_mask", "boxes", ones(1, 5).expand(2**31, 5)),
    ("nms_with_mask", "iou_threshold", math.nan),
    ("batch_nms", "boxes", ones(2, 40, 2, 4)),
    ("batch_nms", "boxes", ones(2, 39, 1, 4)),
    ("batch_nms", "boxes", ones(2, 40, 4)),
    ("batch_nms", "scores", ones(2, 40)),
    ("batch_nms", "score_threshold", math.nan),
    ("batch_nms", "max_per_class", -1),
    ("batch_nms", "max_total", 2**31),
    ("bounding_box_encode", "gt", ones(1, 4)),
    ("bounding_box_encode", "means", [0.0] * 3),
    ("bounding_box_decode", "deltas", ones(36, 4)),
    ("bounding_box_decode", "stds", [1.0] * 5),
    ("bounding_box_decode", "max_shape", [3]),
    ("bounding_box_decode", "max_shape", [3, 0]),
    ("bounding_box_decode", "wh_ratio_clip", 0.0),
    ("grid_assign_positive", "assigned", integers(7)),
    ("grid_assign_positive", "responsible", ones(37), TypeError),
    ("grid_assign_positive", "argmax_overlaps", ones(37), TypeError),
    ("grid_assign_positive", "gt_max", ones(37)),
    ("sub_sample", "labels", integers(3).long(), TypeError),
    ("sub_sample", "labels", integers(3, 1)),
    ("sub_sample", "count", -1),
    ("sub_sample", "positive_fraction", 1.5),
    ("random_choice_with_mask", "x", ones(3), TypeError),
    ("random_choice_with_mask", "x", ones((), dtype=torch.bool)),
    ("random_choice_with_mask", "count", -1),
    ("ifmr", "cumsum", integers(0)),
    ("ifmr", "cumsum", integers(2, 2)),
    ("ifmr", "max_percentile", 99.9),
    ("ifmr", "step", 0.0),
    ("ifmr", "end", 0.7),
    ("ifmr", "end", math.inf),
    ("masked_fill_range", "start", integers(5, 3)),
    ("masked_fill_range", "end", ones(5, 2), TypeError),
    ("masked_fill_range", "value", ones(4)),
    ("masked_fill_range", "value", integers(5), TypeError),
    ("masked_fill_range", "axis", 3, IndexError),
    ("confusion_transpose", "perm", [0, 1, 1]),
    ("confusion_transpose", "perm", [1, 0]),
    ("confusion_transpose", "shape", [5, 5]),
    ("confusion_transpose", "shape", [-1, -1]),
    ("bmm_v2", "a", ones(())),
    ("bmm_v2", "b", ones(3, 4, 19)),
    ("bmm_v2", "b", ones(2, 5, 19)),
    ("bmm_v2", "b", ones(3, 5, 19).half(), TypeError),
    ("bmm_v2", "output_sizes", [2, 7, 19]),
    ("bmm_v2", "output_sizes", [1, 19]),
    ("bmm_v2", "output_sizes", [19]),
    ("bmm_v2", "output_sizes", [1, 3, 7, 19]),
    ("dropout_seeded", "seed", integers(2), TypeError),
    ("dropout_seeded", "seed", integers(3).long()),
    ("dropout_seeded", "p", -0.1),
    ("dropout_seeded", "p", math.nan),
    ("normalize_batch", "x", ones(3, 4)),
    ("normalize_batch", "seq_len", integers(4)),
    ("normalize_batch", "mode", -1),
    ("apply_adam", "m", ones(37)),
    ("apply_adam", "grad", ones(5, 37).half(), TypeError),
    ("apply_adam", "beta1_power", 1.0),
    ("apply_adam", "beta2", 1.5),
    ("apply_adam", "eps", -1.0),
    ("one_hot", "index", ones(3), TypeError),
    ("one_hot", "index", integers(*[1] * 8)),
    ("one_hot", "depth", -1),
    ("one_hot", "axis", -4, IndexError),
    ("one_hot", "dtype", torch.complex64, TypeError),
]


def arguments_of(name, **changes):
    names = [each.name for each in getattr(ops, name).default._schema.arguments]
    return dict(zip(names, sample(name), strict=False)) | changes


def refusal(name, parameter, kind=ValueError):
    return pytest.raises(kind, match=rf"^\[{name}\] .*\b{parameter}\b")


@pytest.mark.parametrize("case", BAD, ids=lambda case: "-".join(case[:2]))
def test_bad_arguments(case):
    name, parameter, value, *kind = case
    arguments = arguments_of(name, **{parameter: value})
    before = sample(name)[0]
    with refusal(name, parameter, *kind):
        getattr(ops, name)(**arguments)
    if name == "apply_adam":
        assert torch.equal(arguments["var"], before)
    with FakeTensorMode() as mode:
        fakes = tree_map_only(torch.Tensor, mode.from_tensor, arguments)
        with refusal(name, parameter, *kind):
            getattr(ops, name)(**fakes)


@pytest.mark.parametrize(
    ("name", "parameter", "value", "others"),
    [
        ("normalize_batch", "seq_len", torch.tensor([2, 1, 5]), {}),
        ("normalize_batch", "seq_len", torch.tensor([2, 38, 5]), {}),
        ("grid_assign_positive", "gt_argmax", integers(7).long() * 37, {"assign_all": False}),
        ("ifmr", "x_min", ones(2), {"x_max": ones(())}),
        ("one_hot", "on", 128, {"dtype": torch.int8}),
        ("one_hot", "off", -1.0, {"dtype": torch.uint8}),
    ],
)
def test_bad_data_and_combinations(name, parameter, value, others):
    with refusal(name, parameter):
        getattr(ops, name)(**arguments_of(name, **{parameter: value}, **others))


def test_labels_that_the_dtype_cannot_hold():
    by_box, by_gt = (ones(1), integers(1)), (ones(257), integers(257))
    with refusal("grid_assign_positive", "assigned"):
        ops.grid_assign_positive(
            ones(1).bfloat16(), ones(257, 1), integers(1), *by_box, *by_gt, 0.5, 0.5, True
        )


def test_adam_refuses_overlaps_even_after_a_good_call():
    memory, options = torch.arange(40.0), sample("apply_adam")[4:]
    var, m, v, grad = memory.view(4, 10)
    ops.apply_adam(var, m, v, grad, *options)
    before = memory.clone()
    for state, message in [
        ((var, m, m, grad), "m overlaps v"),
        ((var, memory[5:15], v, grad), "var overlaps m"),
        ((var, m, v, memory[25:35]), "v overlaps grad"),
        ((var, m, v[:1].expand(10), grad), "v is read-only, or its elements overlap"),
    ]:
        with pytest.raises(tg.InvalidValueError, match=message):
            ops.apply_adam(*state, *options)
    assert torch.equal(memory, before)


def test_mixed_devices():
    with pytest.raises(tg.InvalidValueError, match="'gt' is on meta"):
        ops.iou(ones(3, 4), ones(3, 4, device="meta"))
