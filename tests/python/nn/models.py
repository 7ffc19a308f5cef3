"""What each operator should give, by field, from PyTorch and its autograd in f64.

A model has its operator's signature and takes NumPy arrays. A field that does not apply is None.
The backward models differentiate the forward ones, so they expect statistics of the default `eps`.
"""

import math

import numpy as np
import torch

import tegula as tg

from .estimates import LARGEST_CODE, NOISE, Estimate, double, finite

MODELS = {}
ON_REQUEST = {}
"""For each operator, the fields that the default mask leaves out."""


def model(*on_request):
    def register(function):
        MODELS[function.__name__], ON_REQUEST[function.__name__] = function, set(on_request)
        return function

    return register


def leaf(tensor):
    return tensor.clone().requires_grad_()


def average(tensor, dims):
    return tensor.mean(dims, keepdim=True)


class Norm:
    """`s` normalised over `dims`. `rounded` is the size of the terms, if `s` is an inexact sum."""

    def __init__(self, s, dims, eps, centred=True, rounded=0):
        self.s, self.dims, self.centred = leaf(s), dims, centred
        count = max(math.prod(s.shape[dim] for dim in dims), 1)
        # Such a sum has three roundings, a small part of the noise.
        blur = torch.zeros_like(s) + rounded / 8
        mean = Estimate(self.s.sum(dims, True) / count, (s.abs() + blur).sum(dims, True) / count)
        self.mean = mean if centred else Estimate(*[torch.zeros_like(mean.size)] * 2)
        rstd = torch.rsqrt(average((self.s - self.mean.true).square(), dims) + eps)
        h = (self.s - self.mean.true) * rstd
        # An error in the mean moves the whole row, so it changes the variance only by its square.
        shift = self.mean.size * rstd
        stretch = 1 + NOISE * shift**2 + finite(average(h.abs() * blur * rstd, dims))
        self.rstd = Estimate(rstd, rstd * stretch)
        self.h = Estimate(h, shift + blur * rstd + h.abs() * stretch)

    def affine(self, gamma, beta):
        return self.h * double(gamma, 1) + double(beta)

    def statistics(self):
        both = {"mean": self.mean.to(), "rstd": self.rstd.to()}
        return both if self.centred else {"rstd": both["rstd"]}

    def gradients(self, dy, gamma):
        """Of s, gamma and beta."""
        gamma, beta, h, dims = leaf(gamma), leaf(torch.zeros_like(gamma)), self.h, self.dims
        ds, dgamma, dbeta = torch.autograd.grad(h.true * gamma + beta, [self.s, gamma, beta], dy)
        g = (dy * gamma).abs()
        terms = g + average(g, dims) * self.centred
        terms += h.size * average(g * h.true.abs(), dims) + h.true.abs() * average(g * h.size, dims)
        return (
            Estimate(ds, self.rstd.true * terms),
            Estimate(dgamma, (dy.abs() * h.size).sum_to_size(gamma.shape)),
            Estimate(dbeta, dy.abs().sum_to_size(gamma.shape)),
        )


def row_dims(row):
    return tuple(range(-len(row), 0))


def row_shape(x, shape, *parameters):
    given = [shape, *(p.shape for p in parameters if p is not None), x.shape[-1:]]
    row = next(s for s in given if s is not None)
    return (row,) if isinstance(row, int) else tuple(row)


@np.errstate(all="ignore")
def added(x1, x2, bias=None):
    total = x1.astype(np.float32) + x2.astype(np.float32)
    total = total if bias is None else total + bias.astype(np.float32)
    return total.astype(x1.dtype if x1.dtype == x2.dtype else np.float32)


def rms(x, gamma, eps=1e-6):
    return Norm(double(x), row_dims(gamma.shape), eps, centred=False)


def layer(x, row, eps=1e-5):
    return Norm(double(x), row_dims(row), eps)


def deep(x, gx, gamma, alpha, eps=1e-6):
    terms = alpha * double(x), double(gx)
    return Norm(sum(terms), row_dims(gamma.shape), eps, rounded=sum(map(abs, terms)))


@model()
def rms_norm(x, gamma, beta=None, *, eps=1e-6, unit_offset=False):
    norm = rms(x, gamma, eps)
    return {"y": norm.affine(double(gamma) + unit_offset, beta).to(x.dtype), **norm.statistics()}


@model("y32")
def add_rms_norm(x1, x2, gamma, beta=None, *, eps=1e-6):
    norm = rms(total := added(x1, x2), gamma, eps)
    y = norm.affine(gamma, beta)
    return {"y": y.to(total.dtype), "sum": total, **norm.statistics(), "y32": y.to()}


@model()
def layer_norm(x, gamma=None, beta=None, *, shape=None, eps=1e-5):
    norm = layer(x, row_shape(x, shape, gamma, beta), eps)
    return {"y": norm.affine(gamma, beta).to(x.dtype), **norm.statistics()}


@model()
def add_layer_norm(x1, x2, gamma, beta=None, bias=None, *, eps=1e-5):
    plain = layer_norm(total := added(x1, x2, bias), gamma, beta, eps=eps)
    return {"y": plain.pop("y"), "sum": total, **plain}


@model()
def deep_norm(x, gx, gamma, beta=None, *, alpha=0.3, eps=1e-6):
    norm = deep(x, gx, gamma, alpha, eps)
    return {"y": norm.affine(gamma, beta).to(x.dtype), **norm.statistics()}


def quantize(y, quant, dims):
    """The codes and the scale."""
    format = next(name for name in LARGEST_CODE if getattr(tg, name) == quant.dtype)

    def parameter(array, absent=0.0):
        value = double(array, absent)
        return value.reshape(()) if value.numel() == 1 else value

    if isinstance(quant, tg.nn.Static):
        factor = parameter(quant.scale) ** (-1 if quant.div_mode else 1)
        return (y * factor + parameter(quant.zero_point)).codes(format), None

    def largest(tensor):
        flat = torch.nn.functional.pad(tensor.abs().flatten(dims[0]), (0, 1))
        return flat.amax(-1)[(..., *[None] * len(dims))] / LARGEST_CODE[format]

    u = y * parameter(quant.smooth, 1)
    scale = Estimate(largest(u.true).where(largest(u.true) != 0, 1), largest(u.size))
    q = Estimate(u.true, u.size + u.true.abs() * scale.size / scale.true) * (1 / scale.true)
    return q.codes(format), scale.reshape(u.true.shape[: dims[0]]).to()


def quantized_fields(norm, gamma, beta, quant, dtype, total):
    y = norm.affine(gamma, beta)
    lone = isinstance(quant, tg.nn.Static | tg.nn.Dynamic)
    q1, scale1 = quantize(y, quant if lone else quant[0], norm.dims)
    q2, scale2 = (None, None) if lone else quantize(y, quant[1], norm.dims)
    fields = {"q1": q1, "q2": q2, "scale1": scale1, "scale2": scale2, "sum": total}
    return {**fields, "y": y.to(dtype), "y32": y.to()}


@model("y", "y32")
def rms_norm_quant(x, gamma, beta=None, *, quant, eps=1e-6):
    return quantized_fields(rms(x, gamma, eps), gamma, beta, quant, x.dtype, None)


@model("y", "y32")
def add_rms_norm_quant(x1, x2, gamma, beta=None, *, quant, eps=1e-6):
    total = added(x1, x2)
    return quantized_fields(rms(total, gamma, eps), gamma, beta, quant, total.dtype, total)


@model("y", "y32")
def add_layer_norm_quant(x1, x2, gamma, beta=None, bias=None, *, quant, eps=1e-5):
    total = added(x1, x2, bias)
    return quantized_fields(layer(total, gamma.shape, eps), gamma, beta, quant, total.dtype, total)


@model("dbeta")
def rms_norm_backward(dy, x, rstd, gamma, *, dsum=None, unit_offset=False, quant=None):
    ds, dgamma, dbeta = rms(x, gamma).gradients(double(dy), double(gamma) + unit_offset)
    dx = ds + double(dsum)
    dx = quantize(dx, quant, None)[0] if quant else dx.to(x.dtype)
    return {"dx": dx, "dgamma": dgamma.to(), "dbeta": dbeta.to()}


@model("dbeta")
def add_rms_norm_backward(dy, sum, rstd, gamma, *, dsum=None, dy32=None):
    return rms_norm_backward(double(dy) + double(dy32), sum, rstd, gamma, dsum=dsum)


@model()
def layer_norm_backward(
    dy, x, mean, rstd, gamma=None, *, shape=None, x2=None, bias=None, dsum=None
):
    row = row_shape(x, shape, gamma)
    total = x if x2 is None else added(x, x2, bias)
    fields = add_layer_norm_backward(dy, total, mean, rstd, double(gamma, np.ones(row)), dsum=dsum)
    return {field: fields[field] for field in ("dx", "dgamma", "dbeta")}


@model("dbias")
def add_layer_norm_backward(dy, sum, mean, rstd, gamma, *, dsum=None):
    ds, dgamma, dbeta = layer(sum, gamma.shape).gradients(double(dy), double(gamma))
    dx = ds + double(dsum)
    sums = {"dgamma": dgamma.to(), "dbeta": dbeta.to(), "dbias": dx.sum_to(gamma.shape).to()}
    return {"dx": dx.to(sum.dtype), **sums}


@model()
def deep_norm_backward(dy, x, gx, mean, rstd, gamma, *, alpha=0.3):
    ds, dgamma, dbeta = deep(x, gx, gamma, alpha).gradients(double(dy), double(gamma))
    sums = {"dgamma": dgamma.to(), "dbeta": dbeta.to()}
    return {"dx": (ds * alpha).to(x.dtype), "dgx": ds.to(x.dtype), **sums}


def grouped(x, groups):
    """As (B, groups, channels of a group, the rest)."""
    return double(x).reshape(len(x), groups, x.shape[1] // groups, math.prod(x.shape[2:]))


def by_channel(parameter, x, groups, absent=0.0):
    channels = x.shape[1]
    return double(parameter, np.full(channels, absent)).reshape(groups, channels // groups, 1)


def channel_gradients(x, dx, **sums):
    sums = {field: total.reshape(x.shape[1]).to() for field, total in sums.items()}
    return {"dx": dx.reshape(x.shape).to(x.dtype), **sums}


@model()
def group_norm(x, groups, gamma=None, beta=None, *, eps=1e-5):
    norm = Norm(grouped(x, groups), (2, 3), eps)
    y = norm.affine(by_channel(gamma, x, groups, 1), by_channel(beta, x, groups))
    mean, rstd = (value.reshape((len(x), groups)).to() for value in (norm.mean, norm.rstd))
    return {"y": y.reshape(x.shape).to(x.dtype), "mean": mean, "rstd": rstd}


@model()
def group_norm_backward(dy, x, mean, rstd, groups, gamma=None):
    norm = Norm(grouped(x, groups), (2, 3), 1e-5)
    dx, dgamma, dbeta = norm.gradients(grouped(dy, groups), by_channel(gamma, x, groups, 1))
    return channel_gradients(x, dx, dgamma=dgamma, dbeta=dbeta)


def batch(x, eps=1e-5):
    return Norm(grouped(x, 1), (0, 3), eps)


@model()
def batch_norm_elemt(x, mean, invstd, gamma=None, beta=None):
    h = (grouped(x, 1) - by_channel(mean, x, 1)) * by_channel(invstd, x, 1)
    y = Estimate(h, h.abs()) * by_channel(gamma, x, 1, 1) + by_channel(beta, x, 1)
    return {"y": y.reshape(x.shape).to(x.dtype)}


@model()
def batch_norm_elemt_backward(dy, x, mean, invstd, gamma=None):
    parameters = [(mean, 0), (invstd, 1), (gamma, 1), (None, 0)]
    s, dy = leaf(grouped(x, 1)), grouped(dy, 1)
    mean, invstd, gamma, beta = (leaf(by_channel(p, x, 1, absent)) for p, absent in parameters)
    y = (s - mean) * invstd * gamma + beta
    dx, *sums = torch.autograd.grad(y, [s, mean, invstd, gamma, beta], dy)
    terms = {
        "dmean": dx,
        "dinvstd": dy * gamma * (s - mean),
        "dgamma": dy * (s - mean) * invstd,
        "dbeta": dy,
    }
    sums = {
        field: Estimate(total, terms[field].abs().sum_to_size(total.shape))
        for field, total in zip(terms, sums, strict=True)
    }
    return channel_gradients(x, Estimate(dx, dx.abs()), **sums)


@model()
def batch_norm_backward(
    dy,
    x,
    gamma=None,
    running_mean=None,
    running_var=None,
    save_mean=None,
    save_invstd=None,
    *,
    training,
    eps=1e-5,
):
    if training:
        dx, dgamma, dbeta = batch(x).gradients(grouped(dy, 1), by_channel(gamma, x, 1, 1))
        return channel_gradients(x, dx, dgamma=dgamma, dbeta=dbeta)
    invstd = torch.rsqrt(by_channel(running_var, x, 1, 1) + eps)
    fields = batch_norm_elemt_backward(dy, x, running_mean, invstd, gamma)
    return {field: fields[field] for field in ("dx", "dgamma", "dbeta")}


def probabilities(z, dim, blur=0):
    """`exp` turns an absolute error in its argument into a relative one."""
    y = torch.softmax(z, dim)
    return Estimate(y, y * (1 + finite(torch.log_softmax(z, dim)).abs() / 8 + blur))


def softmax_gradient(dy, y, dim):
    """Autograd's own step, since no x gives a y that has been rounded."""
    dy, y = double(dy), double(y)
    true = torch.ops.aten._softmax_backward_data(dy, y, dim, torch.float64)
    return Estimate(true, y.abs() * (dy.abs() + (dy * y).abs().sum(dim, True)))


@model()
def softmax(x, dim=-1):
    return {"y": probabilities(double(x), dim).to(x.dtype)}


@model()
def softmax_backward(dy, y, dim=-1):
    return {"dx": softmax_gradient(dy, y, dim).to(y.dtype)}


def logits(x, bias, mask, scale):
    """Of tensors."""
    mask = mask.reshape(mask.shape[mask.ndim == 5], 1, *x.shape[-2:])
    if x.ndim == 4:
        mask = mask.repeat(len(x) // len(mask), 1, 1, 1)
    return scale * x + mask + bias.reshape(x.shape[-3:])


def window_inputs(x, bias, mask):
    return double(x), double(bias), double(mask, np.zeros((1, *x.shape[-2:])))


@model()
def masked_softmax_with_rel_pos_bias(x, bias, mask=None, *, scale=1.0):
    inputs = window_inputs(x, bias, mask)
    z, terms = logits(*inputs, scale), logits(*(finite(t).abs() for t in inputs), abs(scale))
    blur = (terms + (terms * finite(torch.softmax(z, -1))).sum(-1, True)) / 8
    return {"y": probabilities(z, -1, blur).to(x.dtype)}


@model()
def masked_softmax_with_rel_pos_bias_backward(dy, y, bias, mask=None, *, scale=1.0):
    inputs, dz = [leaf(t) for t in window_inputs(y, bias, mask)], softmax_gradient(dy, y, -1)
    true = torch.autograd.grad(logits(*inputs, scale), inputs, dz.true)
    sizes = torch.autograd.grad(logits(*inputs, abs(scale)), inputs, dz.size)
    dx, dbias, dmask = map(Estimate, true, sizes)
    return {
        "dx": dx.to(y.dtype),
        "dbias": dbias.to(),
        "dmask": None if mask is None else dmask.to(),
    }


def root_gain(ord):
    """How much taking the root magnifies the error of the sum. Counts and extremes are exact."""
    return max(1, 1 / abs(ord)) if 0 < abs(ord) < math.inf else 0


@model()
def vector_norm(x, ord=2, dim=None, *, keepdim=False, dtype=None):
    y = torch.linalg.vector_norm(double(x), ord, dim, keepdim)
    return {"y": Estimate(y, y * root_gain(ord)).to("float32" if dtype else x.dtype)}


@model()
def vector_norm_backward(dy, x, ord=2, dim=None, *, keepdim=False):
    s = leaf(double(x))
    y = torch.linalg.vector_norm(s, ord, dim, True)
    (dx,) = torch.autograd.grad(y, s, double(dy).reshape(y.shape), materialize_grads=True)
    if math.isinf(ord):
        # Nothing ties with a NaN, so the shares are 0 / 0. Autograd hides that as 0.
        dx = dx.where(~y.isnan(), math.nan)
    dx = dx.where((s != 0) & (y != 0), 0)
    gain = 1 + (abs(ord - 1) * root_gain(ord) if root_gain(ord) else 0)
    return {"dx": Estimate(dx, dx.abs() * gain).to(x.dtype)}
