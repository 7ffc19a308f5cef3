"""The named tuples that the operators return. A field that was not computed is None."""

from typing import Any, NamedTuple


class RmsNormResult(NamedTuple):
    """Of `rms_norm`."""

    y: Any
    rstd: Any


class AddRmsNormResult(NamedTuple):
    """Of `add_rms_norm`."""

    y: Any
    sum: Any
    rstd: Any
    y32: Any


class NormResult(NamedTuple):
    """Of the layer, deep and group norms."""

    y: Any
    mean: Any
    rstd: Any


class AddLayerNormResult(NamedTuple):
    """Of `add_layer_norm`."""

    y: Any
    sum: Any
    mean: Any
    rstd: Any


class QuantizedResult(NamedTuple):
    """Of the quantised norms."""

    q1: Any
    q2: Any
    scale1: Any
    scale2: Any
    sum: Any
    y: Any
    y32: Any


class NormGradients(NamedTuple):
    """Of most norms' backward operators."""

    dx: Any
    dgamma: Any
    dbeta: Any


class AddLayerNormGradients(NamedTuple):
    """Of `add_layer_norm_backward`."""

    dx: Any
    dgamma: Any
    dbeta: Any
    dbias: Any


class DeepNormGradients(NamedTuple):
    """Of `deep_norm_backward`."""

    dx: Any
    dgx: Any
    dgamma: Any
    dbeta: Any


class BatchNormElemtGradients(NamedTuple):
    """Of `batch_norm_elemt_backward`."""

    dx: Any
    dmean: Any
    dinvstd: Any
    dgamma: Any
    dbeta: Any


class MaskedSoftmaxGradients(NamedTuple):
    """Of `masked_softmax_with_rel_pos_bias_backward`."""

    dx: Any
    dbias: Any
    dmask: Any


class AttentionResult(NamedTuple):
    """Of `attention`, when a call names its fields."""

    y: Any
    lse: Any


class AttentionGradients(NamedTuple):
    """Of `attention_backward`."""

    dq: Any
    dk: Any
    dv: Any
    dmask: Any


class LossResult(NamedTuple):
    """Of `linear_cross_entropy`, when a call names its fields."""

    loss: Any
    lse: Any


class LossGradients(NamedTuple):
    """Of `linear_cross_entropy_backward`."""

    dx: Any
    dweight: Any
    dbias: Any
