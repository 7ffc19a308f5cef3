"""From ATen ops to Tegula's. Importing a family adds it to the table."""

from tegula.torch.lowering import (  # noqa: F401
    adaptive_pooling,
    attention,
    convolution,
    creation,
    ctc,
    dirichlet,
    distances,
    elementwise,
    embeddings,
    grid_sampling,
    grouped_products,
    in_place,
    indexing,
    losses,
    norms,
    pooling,
    products,
    quantized_products,
    random,
    recurrent,
    reductions,
    resampling,
    scatters,
    shapes,
    sorting,
    special,
)
from tegula.torch.lowering.decompositions import decompositions as decompositions
from tegula.torch.lowering.table import LOWERINGS as LOWERINGS
