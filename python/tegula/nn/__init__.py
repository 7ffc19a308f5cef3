"""Fused norms, quantisation, softmax, attention and a loss, with their gradients.

Each takes `outputs`, the set of fields to compute, and `out`, their destinations. All work inside
`tg.jit` too, and those that have gradients are differentiable on PyTorch tensors.
"""

from tegula.nn.operators import *  # noqa: F403
from tegula.nn.quantizers import Dynamic as Dynamic
from tegula.nn.quantizers import Static as Static
from tegula.nn.results import AddLayerNormGradients as AddLayerNormGradients
from tegula.nn.results import AddLayerNormResult as AddLayerNormResult
from tegula.nn.results import AddRmsNormResult as AddRmsNormResult
from tegula.nn.results import AttentionGradients as AttentionGradients
from tegula.nn.results import AttentionResult as AttentionResult
from tegula.nn.results import BatchNormElemtGradients as BatchNormElemtGradients
from tegula.nn.results import DeepNormGradients as DeepNormGradients
from tegula.nn.results import LossGradients as LossGradients
from tegula.nn.results import LossResult as LossResult
from tegula.nn.results import MaskedSoftmaxGradients as MaskedSoftmaxGradients
from tegula.nn.results import NormGradients as NormGradients
from tegula.nn.results import NormResult as NormResult
from tegula.nn.results import QuantizedResult as QuantizedResult
from tegula.nn.results import RmsNormResult as RmsNormResult
