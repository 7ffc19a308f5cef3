"""What is done to an ATen graph before its nodes are placed."""

from torch import fx

from tegula.torch.backend import flex_attention  # noqa: F401
from tegula.torch.backend.attention import lower_attention
from tegula.torch.backend.custom_writes import unwrap_custom_writes
from tegula.torch.backend.in_place import write_in_place
from tegula.torch.backend.options import Options
from tegula.torch.backend.subgraphs import mark_subgraphs
from tegula.torch.backend.whole_ops import restore_ops


def prepare(module: fx.GraphModule, role: str, options: Options) -> None:
    """`role` is as in the report, or "export"."""
    for each in module.modules():
        if isinstance(each, fx.GraphModule):
            restore_ops(each.graph)
    mark_subgraphs(module)
    # While the graph is still functional, so that a node can stand for its copy.
    if not options.prefers_libraries:
        lower_attention(module.graph, is_export=role == "export")
    unwrap_custom_writes(module.graph)
    write_in_place(module.graph, returns_only_aliases=role in ("inference", "export"))
