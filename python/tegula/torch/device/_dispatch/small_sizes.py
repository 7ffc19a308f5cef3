"""Small sizes for a large call, with which PyTorch's checks come out as they would for its own.

Sizes keep their order, so those that are equal stay equal. Where an operator relates two sizes by
a formula, it has a rule here. A kernel that does not check such a relation needs the rule to stay
within its operands.
"""

import math
import re
from collections.abc import Callable
from typing import Any

Key = str | tuple[str, int]
"""An argument's name, with the place in it if it is a list of tensors."""
Formula = Callable[[int], int]

LEAST_CHANGED = 8


class Sizes:
    """The shape of each tensor among the arguments, and the ints that are sizes or offsets."""

    def __init__(self, real: dict[Key, list[int]], arguments: dict[str, Any]) -> None:
        self.real = real
        self.arguments = arguments
        self._changed: dict[int, int] = {}
        for size in sorted({abs(size) for sizes in real.values() for size in sizes}):
            self.of(size)
        self.small = {key: list(map(self.of, sizes)) for key, sizes in real.items()}

    def of(self, size: int) -> int:
        if size < 0:
            return -self.of(-size)
        if size < LEAST_CHANGED:
            return size
        return self._changed.setdefault(size, LEAST_CHANGED + len(self._changed))

    def change(self, names: str, dim: int, formula: Formula) -> None:
        """Gives that dim of those of the arguments that have it a formula of its real size."""
        for name in names.split():
            sizes = self.real.get(name, [])
            if -len(sizes) <= dim < len(sizes):
                self.small[name][dim] = max(formula(sizes[dim]), 0)

    def shorten(self, names: str, dim: int, cut: int) -> None:
        self.change(names, dim, lambda size: size - cut)

    def multiples(self, factor: int, small_factor: int | None = None) -> Formula:
        """For sizes that `factor` must divide. One that it does not stays so."""
        times = self.of(factor) if small_factor is None else small_factor
        return lambda size: times * self.of(size // factor) + (size % factor > 0)


def _along(numbers: list[int], dim: int) -> int:
    """One number may stand for all the dims, which count from the end."""
    return numbers[max(dim, -len(numbers))]


def _windows(sizes: Sizes, dims: int, kernel: list[int], is_transposed: bool = False) -> None:
    """Takes whole strides off an image, and as many windows off what lies on their other side."""
    option = sizes.arguments.get
    strides = option("stride") or kernel
    padding = 2 * max(map(abs, option("padding") or [0]))
    window = max(kernel) * max(option("dilation") or [1])
    source = sizes.real.get("output_size") or sizes.real.get("self") or sizes.real["input"]
    for dim in range(-dims, 0):
        stride = _along(strides, dim)
        # At least two windows stay, since a dim of one says nothing of the result's layout.
        spare = max(source[dim] - padding - (2 if is_transposed else window + stride), 0)
        windows = spare if is_transposed else spare // stride
        cuts = (windows, windows * stride) if is_transposed else (windows * stride, windows)
        sizes.shorten("input self output_size", dim, cuts[0])
        sizes.shorten("grad_output indices", dim, cuts[1])


def _pooling(sizes: Sizes, dims: int) -> None:
    _windows(sizes, dims, sizes.arguments.get("kernel_size", [1]))


def _convolution(sizes: Sizes, is_transposed: bool = False) -> None:
    kernel = sizes.real["weight"][2:]
    sizes.small["weight"][2:] = kernel
    _windows(sizes, len(kernel), kernel, is_transposed or sizes.arguments.get("transposed", False))
    in_groups = sizes.multiples(sizes.arguments.get("groups", 1))
    sizes.change("input grad_output", 1, in_groups)
    sizes.change("weight bias bias_sizes", 0, in_groups)


def _folding(sizes: Sizes) -> None:
    options = [sizes.arguments[name] for name in ("kernel_size", "dilation", "padding", "stride")]

    def count(image: list[int]) -> int:
        windows = zip(image, *options, strict=True)
        return math.prod((n + 2 * p - d * (k - 1) - 1) // s + 1 for n, k, d, p, s in windows)

    _pooling(sizes, 2)
    real, small = count(sizes.real["output_size"]), count(sizes.small["output_size"])
    area = math.prod(options[0])
    # Its `self` is no image, but has a row for each channel and tap, and a column for each window.
    sizes.change("self", -2, sizes.multiples(area, area))
    sizes.change("self", -1, lambda size: small + (size != real))


def _channel_shuffle(sizes: Sizes) -> None:
    sizes.change("self", 1, sizes.multiples(sizes.arguments["groups"]))


def _group_norm(sizes: Sizes) -> None:
    in_groups = sizes.multiples(sizes.arguments["group"])
    sizes.change("input grad_out", 1, in_groups)
    sizes.change("C weight bias", 0, in_groups)
    real, small = (math.prod(each["input"][2:]) for each in (sizes.real, sizes.small))
    sizes.change("HxW", 0, lambda size: small + (size != real))


def _pixel_shuffle(sizes: Sizes) -> None:
    area = sizes.arguments["upscale_factor"] ** 2
    sizes.change("self", -3, sizes.multiples(area, area))


def _pixel_unshuffle(sizes: Sizes) -> None:
    side = sizes.arguments["downscale_factor"]
    for dim in (-2, -1):
        sizes.change("self", dim, sizes.multiples(side, side))


def _gated(sizes: Sizes) -> None:
    sizes.change("self", sizes.arguments["dim"], sizes.multiples(2))


def _attention(sizes: Sizes) -> None:
    heads = sizes.multiples(sizes.real["key"][1])
    sizes.change("query out grad_out logsumexp", 1, heads)
    sizes.change("attn_mask", -3, lambda size: heads(size) if size > 1 else size)


def _encoder(sizes: Sizes) -> None:
    width = sizes.arguments["embed_dim"]
    small = sizes.multiples(sizes.arguments.get("num_head") or sizes.arguments["num_heads"])(width)
    for key, real in sizes.real.items():
        for dim, size in enumerate(real):
            if size in (width, 3 * width) and key not in ("num_head", "num_heads"):
                sizes.small[key][dim] = size // width * small


def _int4_product(sizes: Sizes) -> None:
    group = sizes.arguments["qGroupSize"]
    sizes.change("self", 1, sizes.multiples(group, group))
    sizes.change("mat2", 1, sizes.multiples(group // 2, group // 2))
    sizes.change("mat2", 0, sizes.multiples(16, 16))
    sizes.change("qScaleAndZeros", 1, sizes.multiples(16, 16))


def _ctc(sizes: Sizes) -> None:
    """One step and one label for each sequence. Lengths in tensors are filled as indices are."""
    for name in ("input_lengths", "target_lengths"):
        if isinstance(lengths := sizes.arguments[name], list) and lengths:
            sizes.small[name] = [min(each, 1) for each in lengths[: sizes.of(len(lengths))]]
    if len(sizes.real["targets"]) == 1:
        is_list = isinstance(sizes.arguments["target_lengths"], list)
        sizes.small["targets"] = [sum(sizes.small["target_lengths"]) if is_list else 0]


def _pairs(sizes: Sizes) -> None:
    real, small = (math.comb(each["self"][0], 2) for each in (sizes.real, sizes.small))
    sizes.change("grad_output pdist", 0, lambda size: small + (size != real))


def _unfolding(sizes: Sizes) -> None:
    dim = sizes.arguments["dim"] % len(sizes.real["input_sizes"])
    (size,), (step,) = sizes.small["size"], sizes.small["step"]
    sizes.small["input_sizes"][dim] = (sizes.small["grad_in"][dim] - 1) * step + size


def _narrowing(sizes: Sizes) -> None:
    sizes.small["start"] = [0]


def _repeats(sizes: Sizes) -> None:
    """Which fits repeats that are all 1."""
    sizes.change("output_size", 0, lambda _: math.prod(sizes.small["repeats"]))


_RULES: dict[str, Callable[..., None]] = {
    r"(?:avg_pool|max_pool|re\w+_pad)(\d)d.*": lambda sizes, dims: _pooling(sizes, int(dims)),
    "im2col": lambda sizes: _pooling(sizes, 2),
    "col2im": _folding,
    "convolution.*|slow_conv_dilated.*": _convolution,
    "slow_conv_transpose.*": lambda sizes: _convolution(sizes, is_transposed=True),
    ".*channel_shuffle": _channel_shuffle,
    "native_group_norm.*": _group_norm,
    "pixel_shuffle": _pixel_shuffle,
    "pixel_unshuffle": _pixel_unshuffle,
    "glu.*": _gated,
    "_scaled_dot_product_flash_attention_for_cpu.*": _attention,
    "_native_multi_head_attention|_transformer_encoder_layer_fwd": _encoder,
    "_weight_int4pack_mm_for_cpu": _int4_product,
    "_ctc_loss.*": _ctc,
    "_pdist_backward": _pairs,
    "unfold_backward": _unfolding,
    "narrow_copy": _narrowing,
    "repeat_interleave": _repeats,
}


def small_sizes(name: str, real: dict[Key, list[int]], arguments: dict[str, Any]) -> Sizes:
    """For the operator of that short name. A malformed call may raise."""
    sizes = Sizes(real, arguments)
    for pattern, rule in _RULES.items():
        if match := re.fullmatch(pattern, name):
            rule(sizes, *match.groups())
    return sizes
