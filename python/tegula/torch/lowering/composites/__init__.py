"""Lowerings for the hot operators that a graph would decompose. Importing a family adds it."""

from tegula.torch.lowering.composites import elementwise, layers  # noqa: F401
from tegula.torch.lowering.composites.table import COMPOSITES as COMPOSITES
