# Written by tools/describe_ops.py from src/descriptors/operators.h.
from collections.abc import Collection, Sequence
from typing import Any, Literal

from tegula._core import Array, Tensor
from tegula.nn import results
from tegula.nn.quantizers import Dynamic, Static
from tegula.ops import DTypeLike, Integer, Number, Operand

def rms_norm(
    x: Operand,
    gamma: Operand,
    beta: Tensor | Array | None = None,
    *,
    eps: Number = 1e-06,
    unit_offset: bool = False,
    outputs: Collection[str] | None = None,
    out: dict[str, Any] | None = None,
) -> results.RmsNormResult:
    """`x * rstd * gamma + beta`, over the last dims, which are gamma's. `unit_offset` uses `1 +
    gamma`."""

def add_rms_norm(
    x1: Operand,
    x2: Operand,
    gamma: Operand,
    beta: Tensor | Array | None = None,
    *,
    eps: Number = 1e-06,
    outputs: Collection[str] | None = None,
    out: dict[str, Any] | None = None,
) -> results.AddRmsNormResult:
    """`rms_norm` of `sum = x1 + x2`. `y32` is `y` before it is rounded."""

def layer_norm(
    x: Operand,
    gamma: Tensor | Array | None = None,
    beta: Tensor | Array | None = None,
    *,
    shape: Integer | Sequence[Integer] | None = None,
    eps: Number = 1e-05,
    outputs: Collection[str] | None = None,
    out: dict[str, Any] | None = None,
) -> results.NormResult:
    """`(x - mean) * rstd * gamma + beta`, over the last dims: `shape`, the parameters', or
    one."""

def add_layer_norm(
    x1: Operand,
    x2: Operand,
    gamma: Operand,
    beta: Tensor | Array | None = None,
    bias: Tensor | Array | None = None,
    *,
    eps: Number = 1e-05,
    outputs: Collection[str] | None = None,
    out: dict[str, Any] | None = None,
) -> results.AddLayerNormResult:
    """`layer_norm` of `sum = x1 + x2 + bias`."""

def deep_norm(
    x: Operand,
    gx: Operand,
    gamma: Operand,
    beta: Tensor | Array | None = None,
    *,
    alpha: Number = 0.3,
    eps: Number = 1e-06,
    outputs: Collection[str] | None = None,
    out: dict[str, Any] | None = None,
) -> results.NormResult:
    """`layer_norm` of `alpha * x + gx`, which is not rounded."""

def rms_norm_quant(
    x: Operand,
    gamma: Operand,
    beta: Tensor | Array | None = None,
    *,
    quant: Static | Dynamic | Sequence[Static | Dynamic],
    eps: Number = 1e-06,
    outputs: Collection[str] | None = None,
    out: dict[str, Any] | None = None,
) -> results.QuantizedResult:
    """`rms_norm`, then one quantiser or two."""

def add_rms_norm_quant(
    x1: Operand,
    x2: Operand,
    gamma: Operand,
    beta: Tensor | Array | None = None,
    *,
    quant: Static | Dynamic | Sequence[Static | Dynamic],
    eps: Number = 1e-06,
    outputs: Collection[str] | None = None,
    out: dict[str, Any] | None = None,
) -> results.QuantizedResult:
    """`add_rms_norm`, then one quantiser or two."""

def add_layer_norm_quant(
    x1: Operand,
    x2: Operand,
    gamma: Operand,
    beta: Tensor | Array | None = None,
    bias: Tensor | Array | None = None,
    *,
    quant: Static | Dynamic | Sequence[Static | Dynamic],
    eps: Number = 1e-05,
    outputs: Collection[str] | None = None,
    out: dict[str, Any] | None = None,
) -> results.QuantizedResult:
    """`add_layer_norm`, then one quantiser or two."""

def rms_norm_backward(
    dy: Operand,
    x: Operand,
    rstd: Operand,
    gamma: Operand,
    *,
    dsum: Tensor | Array | None = None,
    unit_offset: bool = False,
    quant: Static | None = None,
    outputs: Collection[str] | None = None,
    out: dict[str, Any] | None = None,
) -> results.NormGradients:
    """The gradients of `rms_norm`. `dsum` is added to `dx`, before `quant`."""

def add_rms_norm_backward(
    dy: Tensor | Array | None,
    sum: Operand,
    rstd: Operand,
    gamma: Operand,
    *,
    dsum: Tensor | Array | None = None,
    dy32: Tensor | Array | None = None,
    outputs: Collection[str] | None = None,
    out: dict[str, Any] | None = None,
) -> results.NormGradients:
    """The gradients of `add_rms_norm`, from those of `y`, `sum` and `y32`."""

def layer_norm_backward(
    dy: Operand,
    x: Operand,
    mean: Operand,
    rstd: Operand,
    gamma: Tensor | Array | None = None,
    *,
    shape: Integer | Sequence[Integer] | None = None,
    x2: Tensor | Array | None = None,
    bias: Tensor | Array | None = None,
    dsum: Tensor | Array | None = None,
    outputs: Collection[str] | None = None,
    out: dict[str, Any] | None = None,
) -> results.NormGradients:
    """The gradients of `layer_norm`. With `x2` and `bias`, of `add_layer_norm`, whose sum it
    rebuilds."""

def add_layer_norm_backward(
    dy: Operand,
    sum: Operand,
    mean: Operand,
    rstd: Operand,
    gamma: Operand,
    *,
    dsum: Tensor | Array | None = None,
    outputs: Collection[str] | None = None,
    out: dict[str, Any] | None = None,
) -> results.AddLayerNormGradients:
    """The gradients of `add_layer_norm`. `dbias` is for a bias that is shaped like a row."""

def deep_norm_backward(
    dy: Operand,
    x: Operand,
    gx: Operand,
    mean: Operand,
    rstd: Operand,
    gamma: Operand,
    *,
    alpha: Number = 0.3,
    outputs: Collection[str] | None = None,
    out: dict[str, Any] | None = None,
) -> results.DeepNormGradients:
    """The gradients of `deep_norm`."""

def group_norm(
    x: Operand,
    groups: int,
    gamma: Tensor | Array | None = None,
    beta: Tensor | Array | None = None,
    *,
    eps: Number = 1e-05,
    outputs: Collection[str] | None = None,
    out: dict[str, Any] | None = None,
) -> results.NormResult:
    """A layer norm of each group of channels in each sample of [batch, channels, ...]."""

def group_norm_backward(
    dy: Operand,
    x: Operand,
    mean: Operand,
    rstd: Operand,
    groups: int,
    gamma: Tensor | Array | None = None,
    *,
    outputs: Collection[str] | None = None,
    out: dict[str, Any] | None = None,
) -> results.NormGradients:
    """The gradients of `group_norm`."""

def batch_norm_elemt(
    x: Operand,
    mean: Operand,
    invstd: Operand,
    gamma: Tensor | Array | None = None,
    beta: Tensor | Array | None = None,
    *,
    outputs: Collection[str] | None = None,
    out: Any = None,
) -> Any:
    """`(x - mean) * invstd * gamma + beta`, all four by channel."""

def batch_norm_elemt_backward(
    dy: Operand,
    x: Operand,
    mean: Operand,
    invstd: Operand,
    gamma: Tensor | Array | None = None,
    *,
    outputs: Collection[str] | None = None,
    out: dict[str, Any] | None = None,
) -> results.BatchNormElemtGradients:
    """The gradients of `batch_norm_elemt`."""

def batch_norm_backward(
    dy: Operand,
    x: Operand,
    gamma: Tensor | Array | None = None,
    running_mean: Tensor | Array | None = None,
    running_var: Tensor | Array | None = None,
    save_mean: Tensor | Array | None = None,
    save_invstd: Tensor | Array | None = None,
    *,
    training: bool,
    eps: Number = 1e-05,
    outputs: Collection[str] | None = None,
    out: dict[str, Any] | None = None,
) -> results.NormGradients:
    """The gradients of a batch norm: in training by the saved statistics, else the running
    ones."""

def softmax(
    x: Operand,
    dim: int = -1,
    *,
    outputs: Collection[str] | None = None,
    out: Any = None,
    axis: int = ...,
) -> Any:
    """`exp(x - max) / sum(exp(x - max))` along `dim`."""

def softmax_backward(
    dy: Operand,
    y: Operand,
    dim: int = -1,
    *,
    outputs: Collection[str] | None = None,
    out: Any = None,
    axis: int = ...,
) -> Any:
    """`y * (dy - sum(dy * y))` along `dim`."""

def masked_softmax_with_rel_pos_bias(
    x: Operand,
    bias: Operand,
    mask: Tensor | Array | None = None,
    *,
    scale: Number = 1.0,
    outputs: Collection[str] | None = None,
    out: Any = None,
) -> Any:
    """`softmax(scale * x + mask + bias)`, with a bias for each head and a mask for each
    window."""

def masked_softmax_with_rel_pos_bias_backward(
    dy: Operand,
    y: Operand,
    bias: Operand,
    mask: Tensor | Array | None = None,
    *,
    scale: Number = 1.0,
    outputs: Collection[str] | None = None,
    out: dict[str, Any] | None = None,
) -> results.MaskedSoftmaxGradients:
    """The gradients of `masked_softmax_with_rel_pos_bias`."""

def vector_norm(
    x: Operand,
    ord: Number = 2,
    dim: int | Sequence[int] | None = None,
    *,
    keepdim: bool = False,
    dtype: DTypeLike | None = None,
    outputs: Collection[str] | None = None,
    out: Any = None,
    axis: int | Sequence[int] | None = ...,
    keepdims: bool = ...,
) -> Any:
    """`sum(abs(x) ** ord) ** (1 / ord)` over `dim`, as in `torch.linalg.vector_norm`."""

def vector_norm_backward(
    dy: Operand,
    x: Operand,
    ord: Number = 2,
    dim: int | Sequence[int] | None = None,
    *,
    keepdim: bool = False,
    outputs: Collection[str] | None = None,
    out: Any = None,
    axis: int | Sequence[int] | None = ...,
    keepdims: bool = ...,
) -> Any:
    """The gradient of `vector_norm`."""

def attention(
    q: Operand,
    k: Operand,
    v: Operand,
    mask: Tensor | Array | None = None,
    *,
    causal: bool = False,
    window: int | None = None,
    scale: Number | None = None,
    softcap: Number | None = None,
    outputs: Collection[str] | None = None,
    out: Any = None,
) -> Any:
    """`softmax(q @ k.mT * scale + mask) @ v` on [batch, heads, length, d], without storing the
    scores."""

def attention_backward(
    dy: Operand,
    q: Operand,
    k: Operand,
    v: Operand,
    y: Operand,
    lse: Operand,
    mask: Tensor | Array | None = None,
    *,
    causal: bool = False,
    window: int | None = None,
    scale: Number | None = None,
    softcap: Number | None = None,
    outputs: Collection[str] | None = None,
    out: dict[str, Any] | None = None,
) -> results.AttentionGradients:
    """The gradients of `attention`."""

def linear_cross_entropy(
    x: Operand,
    weight: Operand,
    target: Operand,
    bias: Tensor | Array | None = None,
    *,
    ignore_index: int = -100,
    reduction: Literal["mean", "sum", "none"] = "mean",
    outputs: Collection[str] | None = None,
    out: Any = None,
) -> Any:
    """The cross entropy of `x @ weight.T + bias`, without storing all those logits."""

def linear_cross_entropy_backward(
    dloss: Operand,
    x: Operand,
    weight: Operand,
    target: Operand,
    lse: Operand,
    bias: Tensor | Array | None = None,
    *,
    ignore_index: int = -100,
    reduction: Literal["mean", "sum", "none"] = "mean",
    outputs: Collection[str] | None = None,
    out: dict[str, Any] | None = None,
) -> results.LossGradients:
    """The gradients of `linear_cross_entropy`."""
