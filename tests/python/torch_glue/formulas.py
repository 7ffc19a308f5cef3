"""The differentiable operators in plain PyTorch, for float64 tensors.

Each takes first the dtype that the operator rounds `sum` to, and returns the differentiable fields.
"""

import torch
import torch.nn.functional as F


def affine(h, gamma, beta):
    return h * (1 if gamma is None else gamma) + (0 if beta is None else beta)


def rounded(s, dtype):
    return s + (s.to(dtype) - s).detach()


def rms_norm(dtype, x, gamma, beta=None, eps=1e-6, unit_offset=False):
    return {"y": affine(F.rms_norm(x, gamma.shape, eps=eps), gamma + unit_offset, beta)}


def add_rms_norm(dtype, x1, x2, gamma, beta=None, eps=1e-6):
    s = rounded(x1 + x2, dtype)
    y = rms_norm(dtype, s, gamma, beta, eps)["y"]
    return {"y": y, "sum": s, "y32": y}


def layer_norm(dtype, x, gamma=None, beta=None, shape=None, eps=1e-5):
    rows = [each.shape for each in (gamma, beta) if each is not None]
    row = shape or (rows[0] if rows else x.shape[-1:])
    return {"y": affine(F.layer_norm(x, row, eps=eps), gamma, beta)}


def add_layer_norm(dtype, x1, x2, gamma, beta=None, bias=None, eps=1e-5):
    s = rounded(x1 + x2 + (0 if bias is None else bias), dtype)
    return {"y": layer_norm(dtype, s, gamma, beta, eps=eps)["y"], "sum": s}


def deep_norm(dtype, x, gx, gamma, beta=None, alpha=0.3, eps=1e-6):
    return layer_norm(dtype, alpha * x + gx, gamma, beta, eps=eps)


def by_channel(x, *tensors):
    return [None if t is None else t.reshape(-1, *[1] * (x.ndim - 2)) for t in tensors]


def group_norm(dtype, x, groups, gamma=None, beta=None, eps=1e-5):
    return {"y": affine(F.group_norm(x, groups, eps=eps), *by_channel(x, gamma, beta))}


def batch_norm_elemt(dtype, x, mean, invstd, gamma=None, beta=None):
    mean, invstd, gamma, beta = by_channel(x, mean, invstd, gamma, beta)
    return {"y": affine((x - mean) * invstd, gamma, beta)}


def softmax(dtype, x, dim=-1):
    return {"y": x.softmax(dim)}


def masked_softmax_with_rel_pos_bias(dtype, x, bias, mask=None, scale=1.0):
    z = scale * x + bias.reshape(bias.shape[-3:])
    if mask is not None:
        mask = mask.reshape(-1, 1, *x.shape[-2:])
        z = (z.reshape(-1, len(mask), *x.shape[-3:]) + mask).reshape(x.shape)
    return {"y": z.softmax(-1)}


def vector_norm(_, x, ord=2, dim=None, keepdim=False, dtype=None):
    return {"y": torch.linalg.vector_norm(x, ord, dim, keepdim)}
