"""A call of a jit function on a tracer's tensors, as an operator that replays its trace."""

import contextlib
import hashlib
import re
from typing import Any

import torch
from torch.overrides import _pop_mode_temporarily

import tegula as tg
from tegula import _core
from tegula._jit import options_of
from tegula._trees import replaced, take_apart, traced_in
from tegula._variations import Values, is_scalar
from tegula.torch import _autograd, _enabling, _guards
from tegula.torch._fake import outline
from tegula.torch._nodes import is_tensor
from tegula.torch._operator import Arguments, Operator
from tegula.torch._overlap import refuse_overlap
from tegula.torch._schema import Parameter

_LIBRARY = torch.library.Library("tegula_jit", "FRAGMENT")

# By the start of their names.
_operators: dict[str, list[tuple[_core.RecordedTrace, Operator]]] = {}


class _Trace:
    """What a function does with tensors like these. Floats are constants."""

    def __init__(self, function: tg.Function, values: Values) -> None:
        self.function, self.values = function, values
        leaves = [_fixed(leaf) for leaf in _core.leaves_of(values)]
        self.described = outline(function, leaves, self._record)
        """The numbers that the recording needs, those among the results, and the outputs."""

    def _record(self, leaves: list[Any]) -> list[Any]:
        def run(tensors: list[tg.Tensor]) -> list[tg.Tensor]:
            returned = _core.call_with_leaves(self.function._call, self.values, leaves)
            self.nesting, results, self.others = take_apart(returned)
            # A place counts through the arguments, and then through the outputs.
            distinct = {hash(each): each for each in (*tensors, *results)}
            places = {key: place for place, key in enumerate(distinct)}
            self.places = [places[hash(each)] for each in results]
            outputs.extend(list(distinct.values())[len(tensors) :])
            return outputs

        outputs: list[tg.Tensor] = []
        with contextlib.ExitStack() as stack:
            # The tracer's own modes would take part in the function's calls.
            for _ in range(torch._C._len_torch_function_stack()):
                stack.enter_context(_pop_mode_temporarily())
            self.recording, self.written, self.state, self.turns_gradients_on = _core.record(
                run, traced_in(leaves), [self.function, self.values], _guards.dynamo_frame() is None
            )
        self.output_count = len(outputs)
        numbers = self.recording.numbers()
        self.number_count = len(numbers)
        return [*numbers, *filter(is_scalar, self.others), *_core.unaliased(outputs)]


def _fixed(leaf: Any) -> Any:
    if isinstance(leaf, torch.SymFloat | torch.SymBool):
        return leaf.node.pytype(leaf)
    return leaf


def _operator_for(trace: _Trace, count: int) -> Operator:
    """Inductor caches code by an operator's name, so the name says what comes back."""
    options, recording, written = options_of(trace.function), trace.recording, trace.written
    digest = hashlib.sha256(repr((trace.described, written, count, options)).encode()).hexdigest()
    stem = f"{re.sub(r'[^A-Za-z0-9]+', '_', trace.function.__name__).strip('_')}_{digest[:12]}"
    known = _operators.setdefault(stem, [])
    for other, operator in known:
        if other.is_same_as(recording):
            return operator

    def replay(arguments: Arguments) -> Any:
        sources = iter(arguments["read"]), iter(arguments.get("written", ()))
        tensors = [next(sources[k in written]) for k in range(count)]
        return recording.replay(tensors, arguments["numbers"])

    parameters = [Parameter("read", "Tensor[]"), Parameter("numbers", "SymInt[]")]
    if written:
        parameters.append(Parameter("written", "Tensor(a!)[]"))
    fields = [f"y{k}" for k in range(trace.output_count)]
    operator = Operator(_LIBRARY, f"f{len(known)}_{stem}", parameters, fields, replay, **options)
    _autograd.derive_backward(operator)
    if recording.checks_or_prints():
        torch.fx.node.has_side_effect(operator.overload)
    known.append((recording, operator))
    return operator


def call_as_operator(function: tg.Function, values: Values) -> Any:
    trace = _Trace(function, values)
    if trace.state is not None and not trace.state.holds:
        # A first trace may have set up state that later ones find ready.
        trace = _Trace(function, values)
    if (
        trace.turns_gradients_on
        and (result := _enabling.call(function, values)) is not NotImplemented
    ):
        return result
    if trace.state is not None:
        _guards.guard(function.__name__, trace.state)
    is_idle = not (trace.output_count or trace.written or trace.recording.checks_or_prints())
    _guards.keep_out_of_cache()
    tensors = list(filter(is_tensor, _core.leaves_of(values)))
    read = [each for k, each in enumerate(tensors) if k not in trace.written]
    changed = [tensors[k] for k in trace.written]
    refuse_overlap(function.__name__, changed, read)
    written = [changed] if changed else []
    numbers, scalars = trace.described[: trace.number_count], trace.described[trace.number_count :]
    with torch.no_grad() if function._ignores_gradients else contextlib.nullcontext():
        returned = (
            None
            if is_idle
            else _operator_for(trace, len(tensors)).overload(read, numbers, *written)
        )
    places = (*tensors, *((returned,) if trace.output_count == 1 else returned or ()))
    others = replaced(trace.others, is_scalar, scalars)
    return trace.nesting.around([places[k] for k in trace.places], others)
