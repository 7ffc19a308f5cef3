"""Tegula in PyTorch. Importing this registers the operators of `tg.nn` as `torch.ops.tegula.*`."""

from tegula.torch import _nn as _nn
from tegula.torch._custom import custom_op as custom_op
from tegula.torch._patch import patch as patch
from tegula.torch._report import report as report
