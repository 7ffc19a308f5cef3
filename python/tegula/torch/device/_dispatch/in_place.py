"""Writes to a few places of a large tensor, such as a cache of keys.

Their functional forms would copy all the rest. These give nothing, since they have written.
"""

from tegula import Tensor
from tegula.torch.lowering.composites.table import composite
from tegula.torch.lowering.indexing import Indices
from tegula.torch.lowering.operands import aten
from tegula.torch.lowering.scatters import copy_slices, put_at
from tegula.torch.lowering.table import UnsupportedError


@composite(aten._index_put_impl_.default)
def index_put_(
    x: Tensor, indices: Indices, values: Tensor, accumulate: bool = False, unsafe: bool = False
) -> None:
    if accumulate:
        raise UnsupportedError("the values are to be summed")
    put_at(x, indices, values)


composite(aten.index_copy_.default)(copy_slices)
