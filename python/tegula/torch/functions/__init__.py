"""PyTorch's functions and methods on traced tensors.

PyTorch's own code runs on stand-ins that have no data, and each ATen op that it reaches is lowered
into the trace at once, by the table that `torch.compile` uses.
"""

from tegula.torch.functions.calls import call as call
from tegula.torch.functions.calls import call_method as call_method
from tegula.torch.functions.properties import read_property as read_property
