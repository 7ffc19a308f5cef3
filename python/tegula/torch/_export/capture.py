"""From a model to a functional ATen graph, as the backend would get it, and its named tensors."""

import inspect
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import sympy
import torch
from torch import fx
from torch._functorch import config
from torch._functorch.aot_autograd import aot_module_simplified
from torch._guards import TracingContext, detect_fake_mode, tracing
from torch.export.graph_signature import InputKind
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

import tegula as tg
from tegula.torch._export.small_sizes import SizeConditions
from tegula.torch._export.tracer import Tracer
from tegula.torch.backend.aliases import first_places
from tegula.torch.backend.decompositions import mended_decompositions
from tegula.torch.backend.sizes import Sizes, expression
from tegula.torch.backend.tracing import Tracing
from tegula.torch.backend.views import add_evaluated, value_of, written_bases


class Captured(NamedTuple):
    module: fx.GraphModule
    arguments: dict[fx.Node, str]
    """The caller's tensors and run-time integers, in the order of the model's parameters."""
    constants: dict[fx.Node, tuple[str, torch.Tensor]]
    result_names: list[str]
    """One for each of the graph's results."""
    conditions: list[sympy.Basic]
    """What tracing assumed of the sizes."""


def _leaf_names(tree: Any, *prefix: str) -> list[str]:
    """The keys, fields and positions that lead to each leaf, with dots between."""

    def word(entry: Any) -> str:
        return next(
            str(getattr(entry, each)) for each in ("key", "name", "idx") if hasattr(entry, each)
        )

    paths = [path for path, _ in pytree.tree_flatten_with_path(tree)[0]]
    return [".".join([*prefix, *map(word, path)]) for path in paths]


def _by_parameter(model: torch.nn.Module, args: Any, kwargs: Any) -> list[tuple[int, str]]:
    """For each leaf of the arguments, the place of its parameter, and its name."""
    parameters = inspect.signature(model.forward).parameters
    order = list(parameters)
    fixed = [name for name, each in parameters.items() if each.kind < each.VAR_POSITIONAL]
    rest = [
        f"{name}.{i}"
        for name, each in parameters.items()
        if each.kind is each.VAR_POSITIONAL
        for i in range(len(args))
    ]
    named = [*zip([*fixed, *rest], args, strict=False), *kwargs.items()]
    return [
        (order.index(root) if (root := name.partition(".")[0]) in order else len(order), leaf)
        for name, value in named
        for leaf in _leaf_names(value, name)
    ]


def _plain_parts(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """A quantised weight is a subclass, whose graph takes the tensors inside it."""
    if not is_traceable_wrapper_subclass(value):
        yield name, value
        return
    for part in value.__tensor_flatten__()[0]:
        yield from _plain_parts(f"{name}.{part}", getattr(value, part))


def _merge_tied(graph: fx.Graph, tensors: dict[fx.Node, tuple[str, torch.Tensor]]) -> None:
    firsts: dict[object, fx.Node] = {}
    for node, (_, x) in list(tensors.items()):
        is_plain = not is_traceable_wrapper_subclass(x)
        identity = (x.data_ptr(), x.dtype, x.shape, x.stride()) if is_plain else id(x)
        if firsts.setdefault(identity, node) is not node:
            node.replace_all_uses_with(firsts[identity])
            graph.erase_node(node)
            del tensors[node]


def _sources(graph: fx.Graph, nodes: Sequence[fx.Node]) -> dict[sympy.Symbol, tuple[fx.Node, int]]:
    """For each symbol, one of the nodes that has it as the size of a dim."""
    found = Sizes(graph, nodes).sources
    return {symbol: (node, dim) for symbol, (node, dim) in found.items() if dim is not None}


def _functional(module: fx.GraphModule) -> fx.GraphModule:
    """PyTorch's passes expect each symbolic size as an argument, so for a while they are."""
    nodes = module.graph.find_nodes(op="placeholder")
    sources = _sources(module.graph, nodes)
    with module.graph.inserting_before(nodes[-1].next):
        added = [module.graph.placeholder(f"size_{symbol}") for symbol in sources]
    sizes = [value_of(node).shape[dim] for node, dim in sources.values()]
    functional = _traced_again(module, [*map(value_of, nodes), *sizes])
    for node in added:
        module.graph.erase_node(node)
    module.recompile()

    inputs = functional.graph.find_nodes(op="placeholder")
    count, start = len(inputs) - len(added), inputs[-1].next
    sources = _sources(functional.graph, inputs[:count])
    for size in inputs[count:]:
        if size.users:
            source = sources[expression(value_of(size))]
            size.replace_all_uses_with(add_evaluated(start, torch.ops.aten.sym_size.int, *source))
        functional.graph.erase_node(size)
    return functional


def _traced_again(module: fx.GraphModule, examples: Sequence[Any]) -> fx.GraphModule:
    found: list[fx.GraphModule] = []

    def keep(graph: fx.GraphModule, _: object) -> Any:
        found.append(graph)
        return graph

    options: Any = {
        "decompositions": mended_decompositions(),
        "keep_inference_input_mutations": True,
    }
    context = TracingContext(detect_fake_mode(examples))
    with tracing(context), config.patch(enable_autograd_cache=False), Tracing().watching(module):
        aot_module_simplified(module, examples, keep, **options)  # type: ignore[arg-type]
    return found[0]


def _distinct(examples: Any) -> Any:
    """PyTorch would take one tensor in two places for one argument."""
    leaves, shape = pytree.tree_flatten(examples)
    for place, first in enumerate(first_places(leaves)):
        if first != place:
            leaves[place] = leaves[place].clone()
    return pytree.tree_unflatten(leaves, shape)


@torch.no_grad()
def capture(model: torch.nn.Module, args: Any, kwargs: Any, dynamic_shapes: Any) -> Captured:
    args, kwargs = _distinct((args, kwargs))
    tracer = Tracer(model)
    program = tracer.trace((args, kwargs), dynamic_shapes)
    conditions = SizeConditions(program, tracer, (args, kwargs), dynamic_shapes)
    module, held = program.graph_module, {**program.state_dict, **program.constants}
    specs = zip(
        module.graph.find_nodes(op="placeholder"), program.graph_signature.input_specs, strict=True
    )
    tensors, given = {}, []
    for node, spec in specs:
        if spec.kind is InputKind.USER_INPUT:
            given.append(node)
        elif isinstance(tensor := held.get(spec.target), torch.Tensor):
            tensors[node] = str(spec.target), tensor
        else:
            raise tg.CompileError(
                f"[export] the model's {spec.target or node.name} is not a tensor"
            )
    _merge_tied(module.graph, tensors)
    places = dict(zip(given, _by_parameter(model, args, kwargs), strict=True))
    nodes = module.graph.find_nodes(op="placeholder")
    functional = _functional(module)

    inputs = iter(functional.graph.find_nodes(op="placeholder"))
    arguments = {}
    constants: dict[fx.Node, tuple[str, torch.Tensor]] = {}
    for node in nodes:
        if node in tensors:
            constants |= {next(inputs): part for part in _plain_parts(*tensors[node])}
        elif is_traceable_wrapper_subclass(value_of(node)):
            raise tg.InvalidTypeError(
                f"[export] the argument {places[node][1]} is not a plain tensor"
            )
        else:
            arguments[next(inputs)] = places[node]
    for node in functional.graph.find_nodes(op="get_attr"):
        if isinstance(literal := getattr(functional, str(node.target), None), torch.Tensor):
            constants[node] = f"literal.{node.name}", literal
    names = {
        node: name
        for node, (_, name) in sorted(arguments.items(), key=lambda item: item[1][0])
        if isinstance(value_of(node), torch.Tensor | torch.SymInt)
    }
    shape: Any = program.call_spec.out_spec
    results = pytree.tree_unflatten([torch.empty(0)] * shape.num_leaves, shape)
    written = written_bases(functional.graph.nodes)
    tracer.require_unread(each for node, each in constants.items() if node in written)
    return Captured(functional, names, constants, _leaf_names(results), conditions.all())
