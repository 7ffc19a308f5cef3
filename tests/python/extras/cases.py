"""Arguments for each operator. Float64 arrays stand for the data's dtype.

The first case of each is its main one. Those in its group differ only in sizes and values.
"""

import ml_dtypes
import numpy as np

random = np.random.default_rng(0)
MEANS, STDS = [0.0, 0.1, -0.1, 0.05], [0.1, 0.1, 0.2, 0.25]


def normal(*shape):
    return random.normal(size=shape)


def boxes(*shape):
    """On a coarse grid, so overlaps tie exactly. Some have no area, and some are inside out."""
    corners = random.integers(0, 12, (*shape, 2)) * 2.0
    return np.concatenate([corners, corners + random.integers(-1, 9, (*shape, 2)) * 2], -1)


def scores(*shape):
    return random.integers(-4, 17, shape) / 16


def spoilt(x):
    """With a NaN and both infinities."""
    x.flat[[1, x.size // 2, x.size - 1]] = np.nan, np.inf, -np.inf
    return x


def scored_boxes(n):
    return np.hstack([boxes(n), scores(n, 1)])


def detections(b, n, c, per_class, total, shared=True):
    return boxes(b, n, 1 if shared else c), scores(b, n, c), 0.25, 0.25, per_class, total


def transposed(boxes, *others):
    return np.moveaxis(boxes, 1, -1).copy(), *others, True


def assignment(k, n, assign_all=True, assigned=np.int32, flags=bool):
    overlaps = scores(k, n)
    padded = np.pad(overlaps, [(0, 1), (0, 1)], constant_values=-1)
    by_box = padded.max(0)[:n], padded.argmax(0)[:n]
    by_gt = padded.max(1)[:k], padded.argmax(1)[:k]
    before = random.integers(-1, 1, n).astype(assigned)
    responsible = (random.random(n) < 0.7).astype(flags)
    return before, overlaps, responsible, *by_box, *by_gt, 0.75, 0.875, assign_all


def calibration(x, with_offset=True, bins=128, step=0.05):
    low, high = (float(x.min()), float(x.max())) if x.size else (0.0, 0.0)
    cumsum = np.histogram(x, bins, (low, high))[0].cumsum().astype(np.int32)
    return x, low, high, cumsum, 0.9993, 0.9993, 0.7, 1.29, step, with_offset


def ranges(shape, r, j, axis=-1, dtype=np.float64):
    start = random.integers(-3, shape[axis] + 2, (r, j))
    end = start + random.integers(-1, 9, (r, j))
    x, value = (normal(*shape) * 9).astype(dtype), np.arange(100, 100 + 8 * r, 8).astype(dtype)
    return x, start, end, value, axis


def sequences(b, c, length, mode=0):
    return normal(b, c, length) + 3, random.integers(2, length + 1, b), mode


def padded_sequences(mode):
    x = np.concatenate([normal(2, 3, 4), np.full((2, 3, 3), np.nan)], -1)
    x[0, 0, :4] = 5
    return x, np.array([4, 2]), mode


def adam(*shape, nesterov=False):
    state = normal(*shape), normal(*shape), np.asarray(normal(*shape) ** 2), normal(*shape)
    return *state, 0.9**3, 0.999**3, 0.25, 0.9, 0.999, 0.01, nesterov


def seeded(shape, p, seed=(7, 100)):
    return normal(*shape), np.array(seed), p


def indices(*shape, dtype=np.int64):
    return random.integers(-2, 9, shape).astype(dtype)


# For each operator, its main group, and then the cases that need kernels of their own.
CASES = {
    "iou": (
        [(boxes(n), boxes(k)) for n, k in [(37, 5), (0, 3), (3, 0), (1, 1), (4, 4), (70, 19)]]
        + [(spoilt(boxes(9)), spoilt(boxes(3))), (np.zeros((2, 4)), np.zeros((3, 4)))],
        [(boxes(37), boxes(25), 1), (scored_boxes(6)[:, :4], boxes(8)[::-2])],
    ),
    "nms_with_mask": (
        [(scored_boxes(n), t) for n, t in [(90, 0.25), (0, 0.5), (1, 0.5), (5, -1.0), (70, 0.5)]]
        + [(scored_boxes(40), 0.0), (spoilt(scored_boxes(21)), 0.25)]
        + [(np.hstack([boxes(12), spoilt(scores(12, 1))]), 0.25), (np.ones((3, 5)), 0.0)],
        [(np.asfortranarray(scored_boxes(20)), 0.25)],
    ),
    "batch_nms": (
        [
            detections(*sizes)
            for sizes in [
                *[(2, 40, 3, 6, 11), (1, 30, 1, 50, 50), (3, 1, 4, 2, 9), (2, 25, 2, 20, 3)],
                *[(0, 5, 2, 3, 4), (2, 0, 2, 3, 4), (2, 5, 0, 3, 4), (2, 5, 2, 0, 4)],
                (2, 5, 2, 3, 0),
            ]
        ]
        + [(boxes(2, 9, 1), spoilt(scores(2, 9, 2)), -np.inf, 0.5, 9, 20)]
        + [(boxes(2, 9, 1), scores(2, 9, 2), 1.0, 0.5, 9, 5)],
        [detections(2, 30, 3, 5, 12, shared=False), detections(2, 3, 0, 5, 2, shared=False)]
        + [transposed(*detections(2, 30, 3, 5, 12, shared)) for shared in (True, False)],
    ),
    "bounding_box_encode": (
        [(abs(boxes(n)).cumsum(1), boxes(n).cumsum(1), MEANS, STDS) for n in (37, 0, 1)]
        + [(boxes(30), spoilt(boxes(30)), STDS, STDS)],
        [],
    ),
    "bounding_box_decode": (
        [(boxes(n), normal(n, 4) * 4, MEANS, STDS, [30, 41], 0.5) for n in (37, 0, 1)]
        + [(boxes(9), spoilt(normal(9, 4) * 30), STDS, STDS, [900, 700], 0.016)]
        + [(boxes(9), normal(9, 4) * 9, STDS, STDS, [90, 70], 4.0)],
        [],
    ),
    "grid_assign_positive": (
        [assignment(k, n) for k, n in [(7, 37), (0, 5), (4, 0), (1, 1), (40, 6)]],
        [assignment(k, n, False, np.float64, np.uint8) for k, n in [(40, 19), (0, 3), (3, 0)]],
    ),
    "ifmr": (
        [calibration(x) for x in (normal(40, 50), abs(normal(9, 70)), -abs(normal(1, 500)))]
        + [calibration(np.zeros((3, 4))), calibration(np.zeros((0, 4)))]
        + [calibration(normal(40, 50) ** 3, bins=999, step=0.1)],
        [calibration(x, False) for x in (normal(3000) ** 3, normal(99) - 1, np.zeros(5))],
    ),
    "masked_fill_range": (
        [ranges((j, 3, n), r, j) for j, n, r in [(2, 37, 5), (0, 5, 2), (2, 0, 2), (3, 5, 0)]]
        + [ranges((1, 1, 9), 4, 1)],
        [ranges((2, 19, 3), r, j, 1) for r, j in [(3, 2), (0, 2), (2, 0)]]
        + [ranges((20,), 2, 3), ranges((9, 4), 2, 1, -2, np.int8), ranges((2, 9), 1, 2, 1, bool)]
        + [ranges((2, 9), 2, 2, 1, ml_dtypes.float8_e5m2)],
    ),
    "confusion_transpose": (
        [(normal(b, 3, n), [2, 0, 1], [n * 3, b], True) for b, n in [(2, 37), (0, 4), (1, 1)]]
        + [(normal(4, 5, 6), [2, 0, 1], [8, 15], True)],
        [
            (normal(6, 20), [0, -2, 1, 3], [2, 3, -1, 5], False),
            (indices(4, 6).T, [1, 0], [-1], True),
            (indices(4, 6) > 2, [1, 0], [3, 8], False),
            (normal(), [], [1, 1], True),
        ],
    ),
    "bmm_v2": (
        [
            (normal(b, m, k), normal(b, k, n), [m, n])
            for b, m, k, n in [
                (3, 7, 5, 19),
                (0, 2, 3, 4),
                (2, 3, 0, 4),
                (2, 0, 3, 4),
                (1, 1, 1, 1),
            ]
        ],
        [
            (normal(*a), normal(*b), sizes)
            for a, b, sizes in [
                ((2, 3, 4, 5), (3, 5, 6), []),
                ((2, 1, 4, 5), (3, 5, 6), [2, 1, 4, 6]),
                ((2, 1, 4, 5), (3, 5, 6), [1, 3, 4, 6]),
                ((2, 3, 4, 5), (1, 1, 5, 6), [1, 4, 6]),
                ((4, 5), (3, 5, 6), [3, 4, 6]),
                ((5,), (2, 3, 5, 6), [3, 6]),
                ((2, 4, 5), (5,), [4]),
                ((5,), (5,), []),
            ]
        ],
    ),
    "dropout_seeded": (
        [seeded(shape, 0.3) for shape in [(7, 37), (0, 3), (1, 1)]]
        + [seeded((3, 9), 0.0), seeded((3, 9), 0.5, (-5, -3)), seeded((3, 9), 0.5, (1, 2**63 - 2))],
        [seeded((9,), 1.0), seeded((), 0.1), (normal(5, 6).T, np.array([3, 0]), 0.5)],
    ),
    "normalize_batch": (
        [sequences(*shape) for shape in [(3, 4, 37), (0, 2, 5), (2, 0, 5), (1, 1, 2)]]
        + [padded_sequences(0)],
        [sequences(3, 4, 37, 1), sequences(2, 0, 5, 1), padded_sequences(1)],
    ),
    "apply_adam": (
        [adam(*shape) for shape in [(5, 37), (0, 3), (1, 1)]],
        [adam(70, nesterov=True), adam()],
    ),
    "one_hot": (
        [(indices(*shape), n) for shape, n in [((3, 5), 7), ((0, 2), 3), ((2, 2), 0), ((1, 1), 1)]],
        [
            (indices(3, 5, dtype=np.int32), 4, 0, 2.5, -np.inf, np.float16),
            (indices(3, 5, dtype=np.uint8), 300, -2, 2**40, -1, np.int64),
            (indices(), 9, 0, True, False, np.bool_),
            (indices(4), 5, 1, 3.0, 0.5, ml_dtypes.float8_e4m3fn),
            (np.array([2**32, 1]), 2),
        ],
    ),
}
