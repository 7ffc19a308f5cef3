"""Tegula in PyTorch. Importing this registers its operators as `torch.ops.tegula.*`."""

from tegula.torch import _extras as _extras
from tegula.torch import _nn as _nn
from tegula.torch._custom import custom_op as custom_op
from tegula.torch._export import export as export
from tegula.torch._patch import patch as patch
from tegula.torch._report import report as report
