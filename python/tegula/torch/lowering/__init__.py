"""From ATen ops to Tegula's. Importing a family adds it to the table."""

from tegula.torch.lowering.table import LOWERINGS as LOWERINGS
