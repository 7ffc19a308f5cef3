"""Random modules, as source. A line is kept if eager takes it, and at times if it does not."""

import dataclasses
import random
import string
import textwrap
import traceback
import warnings

import torch

from . import lines
from .check import TOLERANCES, run

_HEAD = """\
import torch
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from backend.fuzz.check import compare, values


class Module(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(values(1, {width}, {dtype}), requires_grad={trains})
        self.register_buffer("state", values(2, {width}, {dtype}))
        self.register_buffer("spread", values(3, {width}, {dtype}).abs())
        self.register_buffer("places", torch.tensor([1, 0, 1]))

    def forward(self, {parameters}):
"""
_FLOATS = [torch.float32] * 5 + [torch.bfloat16, torch.float16, torch.float64]
_DTYPES = [*_FLOATS, torch.int64, torch.int32, torch.uint8, torch.bool]
# Halves hold the quarters up to here, roughly.
_LARGEST = 200


@dataclasses.dataclass(frozen=True)
class Program:
    head: str
    calls: tuple[str, ...]
    """Each is the body of a function that makes the arguments."""
    dynamic: bool | None
    lines: tuple[str, ...] = ()
    results: tuple[str, ...] = ()
    precision: torch.dtype = torch.float32
    magnitude: float = 1.0

    def definitions(self):
        body = "\n".join([*self.lines, f"return ({''.join(f'{x}, ' for x in self.results)})"])
        calls = (
            f"\n\n\ndef call{turn}(memory):\n{textwrap.indent(call, '    ')}"
            for turn, call in enumerate(self.calls)
        )
        return self.head + textwrap.indent(body, " " * 8) + "".join(calls)

    def source(self):
        calls = ", ".join(f"call{turn}" for turn in range(len(self.calls)))
        settings = f"{self.precision}, {self.magnitude:.3g}, dynamic={self.dynamic}"
        return f"{self.definitions()}\n\n\ncompare(Module, [{calls}], {settings})"

    def eager(self):
        """The results of each call."""
        scope = _executed(self.definitions())
        module = scope["Module"]()
        return [run(module, module, scope[f"call{turn}"]) for turn in range(len(self.calls))]


def _executed(source):
    scope = {"__name__": "program"}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        exec(compile(source, "<program>", "exec"), scope)
    return scope


def _order(rng, rank):
    if rank >= 3 and rng.random() < 0.3:
        return (0, *range(2, rank), 1)
    return tuple(rng.sample(range(rank), rank) if rng.random() < 0.4 else range(rank))


def _calls(rng, shape, dtype, trains):
    """The number of arguments, and the calls. Later ones change sizes, offsets and overlaps."""
    kinds = []
    for _ in range(rng.randint(1, 3)):
        if kinds and rng.random() < 0.5:
            kinds.append(kinds[-1])
            continue
        own = dtype if rng.random() < 0.6 else rng.choice(_DTYPES)
        first = rng.randrange(len(shape)) if kinds and rng.random() < 0.3 else 0
        grad = rng.choice(["leaf", "result", None]) if trains and own.is_floating_point else None
        kinds.append((first, own, _order(rng, len(shape) - first), rng.choice([1, 1, 1, 2]), grad))
    changing = rng.randrange(len(shape) - 1) if len(shape) > 1 and rng.random() < 0.2 else None
    calls, shape = [], list(shape)
    for turn in range(3):
        if turn and changing is not None:
            shape[changing] += 2
        call = []
        for place, (first, own, order, step, grad) in enumerate(kinds):
            if place and kinds[place - 1] == kinds[place] and grad != "leaf" and rng.random() < 0.3:
                shift = rng.choice([0, 1, 1, f"x{place - 1}.numel() // 2"])
                call.append(f"x{place} = memory.beside(x{place - 1}, {shift})")
                continue
            layout = f"{tuple(shape[first:])}, {own}, {order}, {step}, {rng.choice([0, 0, 1, 3])}"
            call.append(f"x{place} = memory.tensor({rng.randrange(99)}, {layout}, {grad!r})")
        names = "".join(f"x{place}, " for place in range(len(kinds)))
        calls.append("\n".join([*call, f"return {names.strip()}"]))
    return len(kinds), tuple(calls), changing is not None


def _start(rng):
    shape = [rng.choice([2, 3, 4, 4]) for _ in range(rng.choice([1, 2, 2, 2, 3, 4, 4]))]
    if len(shape) > 1 and rng.random() < 0.1:
        shape[rng.randrange(len(shape) - 1)] = rng.choice([0, 1, 1])
    dtype, trains = rng.choice(_FLOATS), rng.random() < 0.4
    count, calls, changes = _calls(rng, shape, dtype, trains)
    arguments = [f"x{place}" for place in range(count)]
    own = dtype if rng.random() < 0.7 else torch.float32
    head = _HEAD.format(width=shape[-1], dtype=own, trains=trains, parameters=", ".join(arguments))
    # Without `dynamic`, the second size compiles the graph again.
    dynamic = rng.choice([True, True, None]) if changes else None
    return Program(head, calls, dynamic), [*arguments, "self.state", "self.weight"]


def _filled(rng, template, tensors):
    """Recent tensors are the likelier operands."""
    names = list(tensors)
    weights = [1 if "." in name else 2 + place for place, name in enumerate(names)]
    a, b, c = rng.choices(names, weights, k=3)
    dims = list(range(max(tensors[a][0].ndim, 1)))
    rng.shuffle(dims)
    fields = {"a": a, "b": b, "c": c, "d": dims[0], "e": dims[-1], "i": "self.places"}
    fields |= {"k": rng.randint(1, 3), "f": rng.choice([0.5, -1.5, 2.0]), "t": rng.choice(_DTYPES)}
    used = {name for _, name, _, _ in string.Formatter().parse(template)}
    sources = [fields[name] for name in "bc" if name in used]
    return template.format(**fields), a, sources


def _shares_storage(tensors, a, b):
    pairs = zip(tensors[a], tensors[b], strict=True)
    return any(x.untyped_storage() is y.untyped_storage() for x, y in pairs)


def _tensors(program, names):
    """By name, its value in each call."""
    outcomes = dataclasses.replace(program, results=tuple(names)).eager()
    return {name: [each.results[place] for each in outcomes] for place, name in enumerate(names)}


def _magnitude(tensors):
    every = [x.detach().double() for each in tensors.values() for x in each if x.numel()]
    return max([1.0, *(x.abs().nan_to_num(1e9).max().item() for x in every)])


def generate(seed):
    rng = random.Random(seed)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return _generate(rng)


def _generate(rng):
    program, names = _start(rng)
    while True:
        try:
            tensors = _tensors(program, names)
            break
        except RuntimeError:
            # An argument has been moved beyond its memory.
            program, names = _start(rng)
    is_exact, may_refuse, length = True, rng.random() < 0.08, rng.randint(2, 7)
    made, dtypes, magnitude = [], set(), 1.0
    for _ in range(40):
        if len(program.lines) == length:
            break
        groups = [lines.VIEWS, lines.EXACT, lines.INEXACT, lines.WRITES]
        groups += [lines.ABRUPT, lines.ABRUPT_WRITES]
        (group,) = rng.choices(groups, [5, 7, 3, 7, 3 * is_exact, 0.5 * is_exact])
        line, first, sources = _filled(rng, rng.choice(group), tensors)
        is_write = group in (lines.WRITES, lines.ABRUPT_WRITES)
        new = [] if is_write else [f"v{len(made)}"]
        longer = dataclasses.replace(program, lines=(*program.lines, " = ".join([*new, line])))
        try:
            found = _tensors(longer, names + new)
        except (RuntimeError, TypeError, IndexError, ValueError, AssertionError) as error:
            if may_refuse and _is_refusal(error):
                program, made = longer, made + new
                break
            continue
        # Eager's result would depend on the order of its loops.
        is_racy = is_write and any(_shares_storage(tensors, first, each) for each in sources)
        # A copy to integers would turn a last bit into a whole one.
        is_rounded = is_write and not is_exact and not tensors[first][0].is_floating_point()
        if is_racy or is_rounded or _magnitude(found) > _LARGEST:
            continue
        program, names, tensors, made = longer, names + new, found, made + new
        is_exact &= group is not lines.INEXACT
        dtypes |= {each[0].dtype for each in tensors.values()}
        magnitude = max(magnitude, _magnitude(tensors))
    results = [name for name in made if name == made[-1] or rng.random() < 0.5]
    precision = max({torch.float64} | dtypes & TOLERANCES.keys(), key=TOLERANCES.get)
    return dataclasses.replace(
        program, results=tuple(results or names[:1]), precision=precision, magnitude=magnitude
    )


def _is_refusal(error):
    """Shapes that do not fit never reach a backend, and autograd's errors are its own."""
    topics = "bool", "not implemented", "cast", "memory location", "dtype", "type"
    return any(topic in str(error).lower() for topic in topics)


def _failure(program):
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            _executed(program.source())
    except Exception as error:
        return "".join(traceback.format_exception_only(error)).strip()
    return None


def _shorter(program):
    def without(items, place):
        return items[:place] + items[place + 1 :]

    for place in reversed(range(len(program.lines))):
        name = program.lines[place].partition(" = ")[0]
        results = tuple(x for x in program.results if x != name) or ("x0",)
        yield dataclasses.replace(program, lines=without(program.lines, place), results=results)
    for place in range(len(program.calls) if len(program.calls) > 1 else 0):
        yield dataclasses.replace(program, calls=without(program.calls, place))


def report(program, shrinks=True):
    """None if the program is right. Otherwise a script that shows the fault."""
    failure = _failure(program)
    while failure and shrinks:
        for shorter in _shorter(program):
            found = _failure(shorter)
            if found and found.partition(":")[0] == failure.partition(":")[0]:
                program, failure = shorter, found
                break
        else:
            break
    if failure is None:
        return None
    return f"{textwrap.indent(failure[:1500], '# ')}\n{program.source()}"
