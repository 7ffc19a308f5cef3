"""From ATen ops to Tegula's. Importing a family adds it to the table."""

from tegula.torch.lowering import (  # noqa: F401
    adaptive_pooling,
    attention,
    convolution,
    creation,
    distances,
    elementwise,
    embeddings,
    indexing,
    norms,
    pooling,
    products,
    random,
    reductions,
    resampling,
    scatters,
    shapes,
    sorting,
)
from tegula.torch.lowering.decompositions import decompositions as decompositions
from tegula.torch.lowering.table import LOWERINGS as LOWERINGS
