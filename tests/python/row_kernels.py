"""The functions that Tegula is built for, as users write them. Tests jit them afresh."""

import tegula as tg


def add_rms_quant(x, residual, gamma, eps=1e-6):
    s = x + residual
    h = tg.cast(s, tg.float32)
    y = h * tg.rsqrt(tg.mean(h * h, dim=-1, keepdim=True) + eps) * gamma
    scale = tg.maximum(tg.amax(tg.abs(y), dim=-1, keepdim=True) / 127, 1e-30)
    return tg.cast(y / scale, tg.int8, rounding="nearest_even", saturate=True), scale, s


def softmax(x):
    weights = tg.exp(x - tg.amax(x, dim=-1, keepdim=True))
    return weights / tg.sum(weights, dim=-1, keepdim=True)


def layer_norm(x, weight, bias, eps=1e-5):
    centred = x - tg.mean(x, dim=-1, keepdim=True)
    variance = tg.mean(centred * centred, dim=-1, keepdim=True)
    return centred * tg.rsqrt(variance + eps) * weight + bias


def rms_norm_backward(dy, x, gamma, eps=1e-6):
    h, g = x.float(), dy.float()
    rstd = tg.rsqrt(tg.mean(h * h, dim=-1, keepdim=True) + eps)
    normal = h * rstd
    dgamma = tg.sum(g * normal, dim=tuple(range(x.ndim - 1)))
    scaled = g * gamma
    dx = (scaled - normal * tg.mean(scaled * normal, dim=-1, keepdim=True)) * rstd
    return dx.to(x.dtype), dgamma.to(gamma.dtype)
