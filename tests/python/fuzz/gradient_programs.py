"""Generates differentiable programs in f64. Each line has a twin in eager PyTorch."""

import math
import random
import re
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F

import tegula as tg
from gradients.compare import (
    assert_all_close,
    cotangents_for,
    gradients_apart,
    gradients_by_autograd,
    leaves,
    loop_of,
    with_gradients,
)

from . import programs
from .arrays import in_layout
from .programs import Line, Program

SIZES = [0, *[1, 1, 2, 2, 3, 3, 4, 4, 5, 6, 7, 8, 12, 16, 17, 33, 40, 70] * 3]
MOST_ELEMENTS = 6000
LAYOUTS = ["contiguous"] * 4 + ["transposed", "stepped"]
WAYS = ["autograd"] * 3 + ["fused"] * 3 + ["vmap"]
UNARY = """exp expm1 erf sigmoid sigmoid sin cos atan tanh asinh abs neg relu relu square floor
clone""".split()
POSITIVE = "log log2 log1p sqrt rsqrt reciprocal".split()
BINARY = "add add sub mul mul mul maximum minimum atan2 hypot copysign".split()
REDUCTIONS = "sum sum mean amax amin logsumexp var".split()
# Of a tensor x, a dim d of it and another tensor y. These run as they are on both sides.
PYTORCH = [
    "F.layer_norm({x}, {x}.shape[-1:])",
    "F.rms_norm({x}, {x}.shape[-1:], {y}, 1e-3)",
    "F.normalize({x}, dim={d})",
    "F.softplus({x})",
    "F.elu({x})",
    "F.hardswish({x})",
    "F.mish({x})",
    "F.logsigmoid({x})",
    "F.glu({x}, {d})",
    "F.smooth_l1_loss({x}, {y}.expand_as({x}), reduction='none')",
    "F.cross_entropy({x}, {x}.argmin(1), label_smoothing=0.1)",
    "F.avg_pool1d({x}, 3, 2, 1)",
    "F.linear({x}, {y})",
    "F.scaled_dot_product_attention({x}, {x} * s, {x}.sin(), is_causal=True)",
    "torch.roll({x}, 2, {d})",
    "torch.lerp({x}, {y}, s)",
    "torch.logaddexp({x}, {y})",
    "torch.einsum('...i,...i->...', {x}, {y})",
    "torch.tile({x}, (2, *[1] * {x}.ndim))",
    "torch.diagonal({x}).clone()",
    "torch.unfold_copy({x}, {d}, 2, 1)",
    "torch.detach({x}) * {x}",
]
COMBINERS = [
    "lambda l, r: (l[0] * r[0], l[1] * r[0] + r[1])",
    "lambda l, r: (torch.logaddexp(l[0], r[0]), "
    "l[1] * (l[0] - r[0]).sigmoid() + r[1] * (r[0] - l[0]).sigmoid())",
]
NAMES = {"tg": tg, "torch": torch, "F": F, "loop_of": loop_of}


@dataclass
class GradientProgram(Program):
    way: str = "fused"
    derivatives: int = 1

    def _compiled(self, codes):
        pairs = zip(self.lines, codes, strict=True)
        lines = [Line(line.name, code) for line, code in pairs]
        total = " + ".join(f"{name}.sin().sum()" for name in self.outputs[1:]) or "0"
        result = Line(None, f"return {self.outputs[0]} + {total}")
        source = "\n".join([f"def f({', '.join(self.inputs)}):", *map(str, [*lines, result])])
        namespace = dict(NAMES)
        exec(compile(source, "<fuzz>", "exec"), namespace)
        return namespace["f"]

    def function(self):
        plain = self._compiled([line.code for line in self.lines])
        return tg.jit(plain, dynamic=self.dynamic, order=self.order)

    def twin(self):
        return self._compiled([line.twin for line in self.lines])

    def arguments(self):
        return {
            name: eval(code, {"tensor": tensor, "torch": torch})
            for name, code in self.inputs.items()
        }

    def check(self, verify, compiles):
        """`verify` takes a jit function and its arguments."""
        function, arguments = self.function(), list(self.arguments().values())
        expected = self.expected()
        if self.way == "autograd" and compiles:
            actual = gradients_by_autograd(function, leaves(arguments), self.derivatives)
        elif self.way == "autograd" and self.derivatives == 1:
            actual = gradients_apart(function, arguments)
        elif self.way == "fused" or not compiles:
            fused = with_gradients(function, self.derivatives)
            given = arguments, cotangents_for(expected, self.derivatives)
            verify(fused, *given)
            actual = fused.reference(*given)
        else:
            actual = per_sample_gradients(function, arguments)
            expected = per_sample_gradients(self.twin(), arguments, apart=True)
        assert_all_close(actual, expected, rtol=1e-7, atol=1e-7)

    def expected(self, change=lambda x: x):
        arguments = [change(x) if torch.is_tensor(x) else x for x in self.arguments().values()]
        return gradients_by_autograd(self.twin(), leaves(arguments), self.derivatives)

    def __str__(self):
        return f"# {self.way}, {self.derivatives} derivatives\n{super().__str__()}"


def per_sample_gradients(function, arguments, apart=False):
    """The first argument has a batch, and the others are shared."""
    first, *rest = arguments
    # Its slices differ by too little to change what is well conditioned.
    batch = torch.stack([first, first * (1 + 1e-6), first])
    places = tuple(range(len(arguments) - 1))
    if apart:
        rows = [leaves([x, *rest]) for x in batch]
        totals = [function(*row).sin().sum() + row[0].sum() * 0 for row in rows]
        found = [
            torch.autograd.grad(total, row[:-1], materialize_grads=True)
            for total, row in zip(totals, rows, strict=True)
        ]
        return list(map(torch.stack, zip(*found, strict=True)))
    gradient = torch.func.grad(lambda *given: function(*given).sin().sum(), places)
    return torch.vmap(lambda x: gradient(x, *rest))(batch)


def tensor(seed, shape, layout):
    values = np.random.default_rng(seed).standard_normal(shape)
    return torch.from_numpy(in_layout(values, layout))


def is_well_conditioned(program):
    """A program that magnifies rounding, or lets it break a tie, has no one right gradient."""
    expected = program.expected()
    if not all(bool((y.abs() < 1e6).all()) for y in expected):
        return False
    generator = torch.Generator().manual_seed(0)

    def nudged(x):
        return x * (1 + 1e-13 * torch.randn(x.shape, dtype=x.dtype, generator=generator))

    return all(
        torch.allclose(a, b, rtol=1e-9, atol=1e-9)
        for _ in range(3)
        for a, b in zip(program.expected(nudged), expected, strict=True)
    )


def both(code):
    return code, code.replace("tg.", "torch.")


class Generator(programs.Generator):
    def __init__(self, seed):
        self.random = random.Random(f"gradients {seed}")
        pick = self.random.choice
        way = pick(WAYS)
        derivatives = 1 if way == "vmap" else pick([1, 1, 1, 2])
        self.program = GradientProgram(
            {}, dynamic=pick([None, None, True, False]), way=way, derivatives=derivatives
        )

    def generate(self):
        self.add_inputs()
        makers = [self.unary, self.binary, self.binary, self.where, self.reduction, self.running]
        makers += [self.index, self.movement, self.movement, self.gather, self.scatter, self.write]
        makers += [self.product, self.sliding, self.pytorch, self.pytorch]
        wanted = self.random.randint(2, 12)
        for _ in range(wanted * 6):
            if len(self.program.lines) < wanted:
                self.try_line(*self.random.choice(makers)())
        self.program.outputs = self.program.outputs or ["x0"]
        return self.program

    def add_inputs(self):
        pick = self.random.choice
        shape = [pick(SIZES) for _ in range(pick([1, 2, 2, 2, 3, 3, 4]))]
        if self.random.random() < 0.1:
            shape[self.random.randrange(len(shape))] = pick([257, 1100])
        while math.prod(shape) > MOST_ELEMENTS:
            shape[pick([d for d, size in enumerate(shape) if size > 1])] //= 2
        for i in range(self.random.randint(1, 3)):
            own = [pick([size] * 5 + [1]) for size in shape[pick([0, 0, 0, 1]) :]] if i else shape
            self.program.inputs[f"x{i}"] = (
                f"tensor({self.random.randrange(1000)}, {own}, {pick(LAYOUTS)!r})"
            )
        self.tensors = {name: x.shape for name, x in self.program.arguments().items()}
        self.program.inputs["s"] = repr(pick([0.5, -3.0, 0.1]))

    def try_line(self, code, twin=None):
        """Keeps the line if PyTorch differentiates the program with it, and Tegula traces it."""
        program, before = self.program, self.program.outputs
        name = None if code.startswith("tg.copy_") else f"t{len(program.lines)}"
        program.lines.append(Line(name, code, twin or code))
        # Every result that nothing else uses counts.
        unused = [each for each in before if not name or not re.search(rf"\b{each}\b", code)]
        program.outputs = [name, *unused] if name else before
        try:
            shape = program.twin()(*program.arguments().values()).shape
            is_kept = math.prod(shape) <= 2 * MOST_ELEMENTS and is_well_conditioned(program)
        except (RuntimeError, ValueError, IndexError, TypeError, AttributeError):
            is_kept = False
        if is_kept and self.is_traced():
            self.tensors |= {name: shape} if name else {}
        else:
            program.lines.pop()
            program.outputs = before

    def is_traced(self):
        try:
            self.program.function().reference(**self.program.arguments())
        except tg.InternalError:
            return True  # left in, for the check to report
        except tg.Error:
            return False
        return True

    def size(self, name, dim):
        return (self.tensors[name] or [1])[dim]

    def unary(self):
        pick, x = self.random.choice, self.tensor()
        name = pick(["silu", "gelu", "leaky_relu"])
        return pick([
            *[both(f"tg.{pick(UNARY)}({x})")] * 3,
            both(f"tg.{pick(POSITIVE)}({x} * {x} + 0.5)"),
            both(f"tg.pow({x}, {pick([2, 3])})"),
            both(f"tg.clamp({x}, -0.3, 0.7)"),
            (f"tg.{name}({x})", f"F.{name}({x})"),
        ])  # fmt: skip

    def binary(self):
        pick, x, y = self.random.choice, self.tensor(), self.tensor()
        return pick([
            *[both(f"tg.{pick(BINARY)}({x}, {y})")] * 3,
            (f"{x} {pick('+-*')} {self.operand()}",),
            (f"{x} / ({y} * {y} + 1)",),
        ])  # fmt: skip

    def where(self):
        return both(f"tg.where({self.tensor()} > 0.1, {self.tensor()}, {self.operand()})")

    def reduction(self):
        pick, x = self.random.choice, self.tensor()
        dim, keepdim = self.dim(x), pick([True, True, False])
        dims = pick([dim, dim, (dim, self.dim(x))])
        return pick([
            *[both(f"tg.{pick(REDUCTIONS)}({x}, {dims}, keepdim={keepdim})")] * 3,
            both(f"tg.prod({x}, {dim}, {keepdim})"),
            both(f"tg.{pick(['max', 'min'])}({x}, {dim}, {keepdim}).values"),
            both(f"tg.{pick(['softmax', 'log_softmax'])}({x}, {dim})"),
            both(f"{x} - tg.mean({x}, {dim}, True)"),
        ])  # fmt: skip

    def running(self):
        pick, x = self.random.choice, self.tensor()
        dim, flag, part = self.dim(x), pick([False, True]), pick([0, 1, 1])
        pair = f"({x}.tanh(), {pick([x, self.tensor()])} * 1)"
        scan = f"({pick(COMBINERS)}, {pair}, {dim}, reverse={flag})[{part}]"
        sums = "lambda l, r: (l[0] * r[0], torch.logaddexp(l[1], r[1]))"
        ordered = f"{x}.sort(dim={dim}, descending={flag}, stable=True).values"
        k = min(self.size(x, dim), 3)
        return pick([
            both(f"tg.{pick(['cumsum', 'cumprod', 'logcumsumexp'])}({x}, {dim})"),
            both(f"tg.{pick(['cummax', 'cummin'])}({x}, {dim}).values"),
            (f"tg.sort({x}, {dim}, {flag}).values", ordered),
            (f"tg.topk({x}, {k}, {dim}, {flag}).values", f"{ordered}.narrow({dim}, 0, {k})"),
            (f"tg.associative_scan{scan}", f"loop_of{scan}"),
            (
                f"tg.add(*tg.reduce({sums}, ({x}.cos(), {x}), {dim}, (1, 0)))",
                f"{x}.cos().prod({dim}) + {x}.exp().sum({dim}).log1p()",
            ),
        ])  # fmt: skip

    def index(self):
        x = self.tensor()
        code = f"{x}[{self.subscript(x)}]"
        return (code,)

    def movement(self):
        pick, x, y = self.random.choice, self.tensor(), self.tensor()
        dim, count = self.dim(x), self.random.randint(1, 3)
        parts = ", ".join([x, *(pick([x, y, f"{x} * s"]) for _ in range(pick([1, 1, 2, 5])))])
        reshape = self.reshape()[0]
        return pick([
            *[both(self.permute()[0])] * 2,
            *[(reshape, f"{both(reshape)[1]}.clone()")] * 2,
            both(f"tg.flip({x}, ({dim},))"),
            both(f"tg.{pick(['cat', 'stack'])}([{parts}], {dim})"),
            both(f"tg.{pick(['triu', 'tril'])}({x}, {count - 2})"),
            both(f"tg.repeat_interleave({x}, {count}, {dim})"),
            both(f"tg.chunk({x}, 2, {dim})[-1]"),
            (f"tg.pad({x}, ({count}, 2), 1)", f"F.pad({x}, ({count}, 2), value=1)"),
            (f"tg.expand({x}, (2, *{x}.shape))", f"{x}.expand(2, *{x}.shape).clone()"),
        ])  # fmt: skip

    def places(self, source, size):
        """Indices that come from data, and so repeat."""
        return f"(({source} * 7.3 + 0.01).to(torch.int64) % {size})"

    def gather(self):
        x = self.tensor()
        dim = self.dim(x)
        few = f"{self.tensor()}.flatten()[:{self.random.randrange(40)}]"
        return self.random.choice([
            both(f"tg.gather({x}, {dim}, {self.places(x, self.size(x, dim))})"),
            both(f"tg.index_select({x}, {dim}, {self.places(few, self.size(x, dim))})"),
            (f"{x}[{self.places(few, self.size(x, 0))}]",),
        ])  # fmt: skip

    def scatter(self):
        x = self.tensor()
        dim = self.dim(x)
        i, terms = self.places(x, self.size(x, dim)), f"{x}.cos()"
        given = f"{x}, {dim}, {i}, {terms}"
        rows = self.places(f"{x}.flatten()[: {x}.shape[0]]", self.size(x, 0))
        return self.random.choice([
            (f"tg.scatter({given}, reduce='add')", f"torch.scatter_add({given})"),
            both(f"tg.scatter({x}, {dim}, {x}.argmax({dim}, True), {terms}.sum({dim}, True))"),
            both(f"tg.index_add({x}, 0, {rows}, {terms})"),
            (f"torch.scatter_reduce({given}, {self.random.choice(['amax', 'mean'])!r})",),
        ])  # fmt: skip

    def write(self):
        """Into a result: PyTorch refuses a write to a leaf."""
        x = self.tensor()
        place = self.random.choice([x, *[f"{x}[{self.subscript(x)}]"] * 3])
        source = self.random.choice([f"{place} * 2", f"{place} * 0 + 1", self.tensor()])
        return f"tg.copy_({place}, {source})", f"{place}.copy_(({source}).clone())"

    def product(self):
        x, y = self.tensor(), self.tensor()
        if max([*self.tensors[x], *self.tensors[y], 0]) > 300:
            return self.unary()
        sides = [(x, y), (x, f"{y}.mT"), (f"{x}.mT", y), (x, f"{x}.mT"), (x, f"{x}.sum(-2)")]
        return both(f"tg.matmul({', '.join(self.random.choice(sides))})")

    def sliding(self):
        pick, x = self.random.choice, self.tensor()
        rank = len(self.tensors[x])
        if 0 in self.tensors[x][1:2]:
            return self.unary()  # with no input channels, PyTorch gives no output channels either
        x, rank = (x, rank) if rank > 2 else (f"{x}[None, None]", rank + 2)
        size = pick([1, 2, 3])
        options = f"stride={pick([1, 1, 2, 3])}, padding={self.random.randint(0, size // 2)}"
        corner = ", ".join([f":{size}"] * (rank - 2))
        dense = f"{x}, torch.cat([{x}] * 3)[:7, :, {corner}].sin(), dilation={pick([1, 1, 2])}"
        depthwise = f"{x}, {x}[:1, :, {corner}].transpose(0, 1), groups=int({x}.shape[1])"
        op, given = pick([("max_pool", f"{x}, {size}"), ("conv", dense), ("conv", depthwise)])
        return f"tg.{op}({given}, {options})", f"F.{op}{rank - 2}d({given}, {options})"

    def pytorch(self):
        x = self.tensor()
        form = self.random.choice(PYTORCH)
        if "attention" in form and self.program.derivatives > 1:
            return self.unary()  # it has only one
        return (form.format(x=x, y=self.tensor(), d=self.dim(x)),)


def generate(seed):
    return Generator(seed).generate()
