"""Convolution, its transpose and their gradients."""

from collections.abc import Sequence

import tegula as tg
from tegula import Tensor
from tegula.torch.lowering.operands import (
    Size,
    aten,
    convert,
    element_count,
    is_float,
    lying_along,
    moved,
    padded,
    widened,
)
from tegula.torch.lowering.products import accumulated
from tegula.torch.lowering.table import lowers
from tegula.torch.lowering.windows import Slide, each_dim, fold, slides_of, tap_count, unfold

Steps = Sequence[Size]


def _columns(x: Tensor, slides: Sequence[Slide], places: Sequence[Size], groups: int) -> Tensor:
    """[batch, groups, a group's channels * taps, places]"""
    depth = int(x.shape[1]) // groups * tap_count(slides)
    return tg.reshape(unfold(x, slides, places), (x.shape[0], groups, depth, element_count(places)))


def _correlate(x: Tensor, weight: Tensor, slides: Sequence[Slide], groups: int) -> Tensor:
    """The plain convolution, not yet rounded."""
    if not is_float(x):
        places = [slide.places(size) for slide, size in zip(slides, x.shape[2:], strict=True)]
        filters = tg.reshape(
            weight, (groups, weight.shape[0] // groups, element_count(weight.shape[1:]))
        )
        sums = accumulated(filters, _columns(x, slides, places, groups))
        return tg.reshape(sums, (x.shape[0], weight.shape[0], *places))
    _, stride, padding, dilation = zip(*slides, strict=True)
    return tg.conv(
        x,
        weight,
        stride=stride,
        padding=padding,
        dilation=dilation,
        groups=groups,
        out_dtype=widened(x).dtype,
    )


def _spread(
    x: Tensor, weight: Tensor, slides: Sequence[Slide], groups: int, sizes: Sequence[Size]
) -> Tensor:
    """The transposed convolution, to the spatial `sizes`, not yet rounded."""
    batch, taps = x.shape[0], [slide.taps for slide in slides]
    inputs, outputs = int(weight.shape[0]) // groups, int(weight.shape[1])
    if all(slide.stride == 1 and slide.padding < slide.span for slide in slides):
        filters = tg.transpose(tg.reshape(weight, (groups, inputs, outputs, *taps)), 1, 2)
        filters = tg.reshape(filters, (groups * outputs, inputs, *taps))
        for dim, (slide, size) in enumerate(zip(slides, sizes, strict=True), 2):
            before = slide.span - 1 - slide.padding
            x = padded(x, dim, before, size + slide.padding - x.shape[dim])
        unpadded = [slide._replace(padding=0) for slide in slides]
        return _correlate(x, tg.flip(filters, list(range(2, x.ndim))), unpadded, groups)
    # With a stride, that convolution would mostly multiply zeros.
    filters = tg.reshape(weight, (groups, inputs, outputs * tap_count(slides)))
    images = tg.reshape(x, (batch, groups, inputs, element_count(x.shape[2:])))
    columns = accumulated(filters.mT, images)
    return fold(tg.reshape(columns, (batch, groups * outputs, *taps, *x.shape[2:])), slides, sizes)


def _weight_gradient(
    x: Tensor, grad: Tensor, weight: Tensor, slides: Sequence[Slide], groups: int
) -> Tensor:
    """Of the plain convolution of `x`. It may have more places than `grad`, after those."""
    sums, pullback = tg.vjp(lambda filters: _correlate(x, filters, slides, groups), weight)
    for dim in range(2, x.ndim):
        grad = padded(grad, dim, 0, sums.shape[dim] - grad.shape[dim])
    gradient: Tensor = pullback(grad)[0]
    return gradient


@lowers(aten.convolution.default)
def convolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Steps,
    padding: Steps,
    dilation: Steps,
    transposed: bool,
    output_padding: Steps,
    groups: Size,
) -> Tensor:
    slides = slides_of(x.ndim - 2, weight.shape[2:], stride, padding, dilation)
    if transposed:
        extras = each_dim(output_padding, len(slides))
        sizes = [
            (places - 1) * slide.stride + slide.span - 2 * slide.padding + extra
            for places, slide, extra in zip(x.shape[2:], slides, extras, strict=True)
        ]
        sums = _spread(x, weight, slides, int(groups), sizes)
    else:
        sums = _correlate(x, weight, slides, int(groups))
    if bias is not None:
        sums = sums + lying_along(bias, 1, x.ndim)
    return convert(sums, x.dtype)


@lowers(aten.convolution_backward.default)
def convolution_backward(
    grad: Tensor,
    x: Tensor,
    weight: Tensor,
    bias_sizes: Steps | None,
    stride: Steps,
    padding: Steps,
    dilation: Steps,
    transposed: bool,
    output_padding: Steps,
    groups: Size,
    wanted: Sequence[bool],
) -> tuple[Tensor | None, ...]:
    slides = slides_of(x.ndim - 2, weight.shape[2:], stride, padding, dilation)
    groups = int(groups)
    of_x = of_weight = of_bias = None
    if wanted[0] and transposed:
        # An output padding can leave room for places that x does not have.
        of_x = _correlate(grad, weight, slides, groups)[tuple(slice(size) for size in x.shape)]
    elif wanted[0]:
        of_x = _spread(grad, weight, slides, groups, x.shape[2:])
    if wanted[1]:
        large, small = (grad, x) if transposed else (x, grad)
        of_weight = _weight_gradient(large, small, weight, slides, groups)
    if wanted[2]:
        of_bias = tg.sum(grad, (0, *range(2, grad.ndim)))
    return tuple(g if g is None else convert(g, x.dtype) for g in (of_x, of_weight, of_bias))


@lowers(aten.conv_tbc.default)
def conv_tbc(x: Tensor, weight: Tensor, bias: Tensor, padding: Size = 0) -> Tensor:
    """Of [time, batch, channels], by [taps, inputs, outputs]."""
    x, weight = tg.permute(x, (1, 2, 0)), tg.permute(weight, (2, 1, 0))
    return tg.permute(convolution(x, weight, bias, [1], [padding], [1], False, [0], 1), (2, 0, 1))


@lowers(aten.unfold.default)
def windows_along(x: Tensor, dim: int, size: Size, step: Size) -> Tensor:
    """The decomposition needs `as_strided`."""
    if x.ndim == 0:
        return x[None][:size]
    slide = Slide(int(size), int(step), 0, 1)
    windows = unfold(moved(x, dim, -1), [slide], [slide.places(x.shape[dim])])
    return moved(windows, -1, dim % x.ndim)


def _patches(sizes: Sequence[Size], *options: Steps) -> tuple[list[Slide], list[Size]]:
    kernel, dilation, padding, stride = options
    slides = slides_of(2, kernel, stride, padding, dilation)
    return slides, [slide.places(size) for slide, size in zip(slides, sizes, strict=True)]


@lowers(aten.im2col.default)
def im2col(x: Tensor, *options: Steps) -> Tensor:
    slides, places = _patches(x.shape[-2:], *options)
    shape = (*x.shape[:-3], x.shape[-3] * tap_count(slides), element_count(places))
    return tg.reshape(unfold(x, slides, places), shape)


@lowers(aten.col2im.default)
def col2im(x: Tensor, sizes: Sequence[Size], *options: Steps) -> Tensor:
    slides, places = _patches(sizes, *options)
    shape = (*x.shape[:-2], x.shape[-2] // tap_count(slides), *(s.taps for s in slides), *places)
    return convert(fold(tg.reshape(widened(x), shape), slides, sizes), x.dtype)
