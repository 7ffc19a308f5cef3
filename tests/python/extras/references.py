"""The operators as plain loops, and NumPy in float64. Each gives a tuple of its results."""

import itertools
import math

import numpy as np

from ops.philox import philox


def _area(x1, y1, x2, y2):
    return np.maximum(x2 - x1, 0) * np.maximum(y2 - y1, 0)


def _overlap(box, truth, mode=0):
    shared = _area(*np.maximum(box[:2], truth[:2]), *np.minimum(box[2:4], truth[2:4]))
    whole = _area(*truth[:4]) + (_area(*box[:4]) - shared if mode == 0 else 0)
    return 0.0 if whole == 0 else shared / whole


def iou(boxes, gt, mode=0):
    table = [[_overlap(box, truth, mode) for box in boxes] for truth in gt]
    return (np.reshape(table, (len(gt), len(boxes))),)


def _suppress(boxes, scores, candidates, threshold):
    """The candidates by falling score, with NaN first, and those that are kept."""
    order = sorted(candidates, key=lambda i: (0, 0) if math.isnan(scores[i]) else (1, -scores[i]))
    kept = []
    for i in order:
        if not any(_overlap(boxes[i], boxes[j]) > threshold for j in kept):
            kept.append(i)
    return order, kept


def nms_with_mask(boxes, iou_threshold):
    order, kept = _suppress(boxes, boxes[:, 4], range(len(boxes)), iou_threshold)
    return boxes[order], np.array(order, np.int32), np.array([i in kept for i in order], bool)


def batch_nms(
    boxes, scores, score_threshold, iou_threshold, max_per_class, max_total, transposed=False
):
    images, _, classes = scores.shape
    boxes = np.moveaxis(boxes, -1, 1) if transposed else boxes
    boxes = np.broadcast_to(boxes, (*scores.shape, 4))
    best_boxes, best_scores = np.zeros((images, max_total, 4)), np.zeros((images, max_total))
    best_classes, counts = np.zeros((images, max_total), np.int32), np.zeros(images, np.int32)
    for b in range(images):
        found = []
        for c in range(classes):
            candidates = np.flatnonzero(scores[b, :, c] > score_threshold)
            _, kept = _suppress(boxes[b, :, c], scores[b, :, c], candidates, iou_threshold)
            found += [(-scores[b, i, c], c, i) for i in kept[:max_per_class]]
        for slot, (score, c, i) in enumerate(sorted(found)[:max_total]):
            best_boxes[b, slot], best_scores[b, slot] = boxes[b, i, c], -score
            best_classes[b, slot], counts[b] = c, slot + 1
    return best_boxes, best_scores, best_classes, counts


def _centres_and_sides(boxes):
    return (boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2] + 1


def bounding_box_encode(anchors, gt, means, stds):
    (centres, sides), (gt_centres, gt_sides) = map(_centres_and_sides, (anchors, gt))
    deltas = np.hstack([(gt_centres - centres) / sides, np.log(gt_sides / sides)])
    return ((deltas - means) / stds,)


def bounding_box_decode(rois, deltas, means, stds, max_shape, wh_ratio_clip=0.016):
    centres, sides = _centres_and_sides(rois)
    d, limit = deltas * stds + means, abs(math.log(wh_ratio_clip))
    middles = centres + sides * d[:, :2]
    halves = (sides * np.exp(d[:, 2:].clip(-limit, limit)) - 1) / 2
    height, width = max_shape
    return (np.hstack([middles - halves, middles + halves]).clip(0, [width - 1, height - 1] * 2),)


def grid_assign_positive(assigned, overlaps, responsible, *rest):
    max_overlaps, argmax_overlaps, gt_max, gt_argmax, pos_iou_thr, min_pos_iou, assign_all = rest
    result = assigned.copy()
    for j in np.flatnonzero(responsible):
        if max_overlaps[j] > pos_iou_thr:
            result[j] = argmax_overlaps[j] + 1
        for k in np.flatnonzero(gt_max > min_pos_iou):
            if overlaps[k, j] == gt_max[k] if assign_all else gt_argmax[k] == j:
                result[j] = k + 1
    return (result,)


def ifmr(x, x_min, x_max, cumsum, min_percentile, max_percentile, start, end, step, with_offset):
    def quantile(p):
        return x_min + (x_max - x_min) * np.sum(cumsum / np.float64(x.size) < p) / len(cumsum)

    high, low = quantile(max_percentile), quantile(1 - min_percentile)
    tried = []
    for r in np.arange(start, end, step):
        if with_offset:
            scale = (r * max(high, 0) - min(low, 0)) / 255
        else:
            scale = r * max(abs(high), abs(low)) / 127
        scale = 1.0 if scale < 2**-23 else scale
        offset = -np.round(min(low, 0) / scale) - 128 if with_offset else 0
        restored = ((np.round(x / scale) + offset).clip(-128, 127) - offset) * scale
        tried.append((np.sum((restored - x) ** 2), scale, offset))
    _, scale, offset = min(tried, key=lambda each: each[0])
    return np.array(scale, np.float32), np.array(offset, np.float32)


def masked_fill_range(x, start, end, value, axis=-1):
    y, axis = x.copy(), axis % x.ndim
    for r, j in itertools.product(*map(range, start.shape)):
        target = y[j].T if 0 < axis == x.ndim - 1 else np.moveaxis(y, axis, 0)
        target[max(start[r, j], 0) : max(end[r, j], 0)] = value[r]
    return (y,)


def confusion_transpose(x, perm, shape, transpose_first):
    y = x.transpose(perm).reshape(shape) if transpose_first else x.reshape(shape).transpose(perm)
    return (y,)


def bmm_v2(a, b, output_sizes=()):
    y = np.asarray(a @ b)
    if not output_sizes:
        return (y,)
    y = y.sum(tuple(range(y.ndim - len(output_sizes))))
    return (y.sum(tuple(i for i, size in enumerate(output_sizes) if size == 1), keepdims=True),)


def dropout_seeded(x, seed, p):
    key, counter = (int(each) % 2**64 for each in seed)
    blocks = math.ceil(x.size / 4)
    words = [word for block in range(blocks) for word in philox(key, counter + block, 10)]
    mask = np.array([word >= p * 2**32 for word in words[: x.size]], bool).reshape(x.shape)
    y = np.zeros_like(x) if p == 1 else np.asarray(x * mask / (1 - p))
    return y, mask, np.array([key, (counter + blocks) % 2**64], np.uint64).view(np.int64)


def normalize_batch(x, seq_len, mode=0):
    y = np.empty_like(x)
    for b, c in np.ndindex(x.shape[:2]):
        sample = x[b, c if mode == 0 else slice(None), : seq_len[b]]
        y[b, c] = (x[b, c] - sample.mean()) / (sample.std(ddof=1) + 1e-5)
    return (y,)


def apply_adam(var, m, v, grad, beta1_power, beta2_power, lr, beta1, beta2, eps, nesterov=False):
    m, v = beta1 * m + (1 - beta1) * grad, beta2 * v + (1 - beta2) * grad**2
    u = beta1 * m + (1 - beta1) * grad if nesterov else m
    var = var - lr * math.sqrt(1 - beta2_power) / (1 - beta1_power) * u / (np.sqrt(v) + eps)
    return tuple(map(np.asarray, (var, m, v)))


def one_hot(index, depth, axis=-1, on=1, off=0, dtype=np.float32):
    y = np.full((*index.shape, depth), off, dtype)
    for place in np.ndindex(index.shape):
        if 0 <= index[place] < depth:
            y[(*place, index[place])] = on
    return (np.moveaxis(y, -1, axis),)
