"""Generates programs as lines of Python, each with a NumPy twin where an exact one exists."""

import functools
import itertools
import math
import random
import re
from dataclasses import dataclass, field, replace

import numpy as np

import tegula as tg

from . import indexing
from .arrays import DTYPES, FLOATS, LAYOUTS, any_bits, array, small

SIZES = [0, 1, 1, 2, 3, 3, 4, 5, 7, 8, 12, 16, 17, 31, 32, 33, 48, 64, 70, 130]
LONG_SIZES = [257, 1024, 4096, 4097, 9000]
MOST_ELEMENTS = 60_000
ROUNDINGS = ["nearest_even", "nearest_away", "floor", "ceil", "trunc", "odd"]
MX = ["float8_e4m3fn", "float8_e5m2", "float4_e2m1"]
QUANTIZED = [*MX, "hifloat8", "int4", "uint4"]
UNARY = """
exp exp2 expm1 log log2 log10 log1p sqrt rsqrt reciprocal erf erfc sigmoid sin cos tan asin acos
atan sinh cosh tanh asinh acosh atanh abs neg sign ceil floor trunc round relu leaky_relu
isfinite isnan isinf bitwise_not logical_not silu gelu square clone
""".split()
BINARY = """
add add add sub mul mul div floor_divide ceil_div fmod remainder pow atan2 hypot exp_diff
maximum minimum gcd bitwise_and bitwise_or bitwise_xor bitwise_left_shift bitwise_right_shift eq
ne lt le gt ge logical_and logical_or logical_xor
""".split()
REDUCTIONS = "sum sum sum prod mean var amax amax amin any all logsumexp argmax argmin".split()
# Of a tensor f, a dim d of it, and a gamma g for its rows.
FUSED = [
    "tg.nn.layer_norm({f}).y",
    "tg.nn.add_rms_norm({f}, {f} * s, {g}).y",
    "tg.nn.rms_norm_quant({f}, {g}, quant=tg.nn.Dynamic()).q1",
    "tg.nn.rms_norm_backward({f} * s, {f}, tg.nn.rms_norm({f}, {g}).rstd, {g}).dgamma",
    "tg.nn.group_norm({f}, 1).y",
    "tg.nn.vector_norm({f}, 3, {d})",
]
REGIONS = ["for _ in tg.parallel(1):"] * 2 + ["for _ in tg.loop(1):"]


@dataclass(frozen=True)
class Line:
    name: str | None
    """What the line defines; None for a write."""
    code: str
    twin: str | None = None
    """The same in NumPy, if that is exact."""
    depth: int = 0
    """How many loops and branches it is in."""

    def __str__(self):
        return "    " * (self.depth + 1) + (f"{self.name} = " if self.name else "") + self.code


@dataclass
class Program:
    inputs: dict[str, str]
    """For each parameter, the code that makes its argument. It may mention earlier ones."""
    lines: list[Line] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)
    dynamic: bool | None = None
    has_model: bool = False
    """Whether the whole of it runs on the NumPy model, so that its lines need no twins."""
    region: str | None = None
    """A statement that runs its body once, to put all lines in."""
    order: str = "contiguous"
    schedule_seed: int | None = None
    """Makes the compiler's choices at random."""

    def function_source(self):
        lines = [*self.lines, Line(None, f"return [{', '.join(self.outputs)}]")]
        if self.region:
            lines = self.lines_in_region()
        return "\n".join([f"def f({', '.join(self.inputs)}):", *map(str, lines)])

    def lines_in_region(self):
        results = replace(self, region=None).function().reference(**self.arguments())
        made = ", ".join(f"tg.empty({x.shape}, dtype=tg.{x.dtype.name})" for x in results)
        stores = [
            Line(None, f"tg.assemble_(out[{k}], {name}, [0] * {name}.ndim)")
            for k, name in enumerate(self.outputs)
        ]
        body = [replace(line, depth=1) for line in [*self.lines, *stores]]
        return [Line("out", f"[{made}]"), Line(None, self.region), *body, Line(None, "return out")]

    def lines_without(self, dropped):
        """A loop or branch goes with its body."""
        at = next(k for k, line in enumerate(self.lines) if line is dropped)
        rest = itertools.dropwhile(lambda line: line.depth > dropped.depth, self.lines[at + 1 :])
        return [*self.lines[:at], *rest]

    def function(self):
        namespace = {"tg": tg}
        exec(compile(self.function_source(), "<fuzz>", "exec"), namespace)
        return tg.jit(namespace["f"], dynamic=self.dynamic, order=self.order)

    def arguments(self):
        made = {}
        for name, code in self.inputs.items():
            made[name] = eval(code, {"array": array, "small": small, "any_bits": any_bits, **made})
        return made

    def __str__(self):
        inputs = "\n".join(f"{name} = {code}" for name, code in self.inputs.items())
        seed = (
            "" if self.schedule_seed is None else f"# TEGULA_SCHEDULE_SEED={self.schedule_seed}\n"
        )
        decorator = f"@tg.jit(dynamic={self.dynamic}, order={self.order!r})"
        return f"{seed}{inputs}\n{decorator}\n{self.function_source()}"


class Generator:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.program = Program({}, dynamic=self.random.choice([None, None, True, False]))
        self.tensors = {}
        self.other_makers = indexing.MAKERS if seed >= indexing.FIRST_SEED else []
        self.formats = random.Random(f"formats {seed}")
        self.fused = random.Random(f"fused {seed}")

    def generate(self):
        self.add_inputs()
        makers = [self.unary, self.binary, self.binary, self.binary, self.cast, self.where]
        makers += [self.reduction, self.reduction, self.normalize, self.index, self.permute]
        makers += [self.reshape, self.movement, self.write, self.creation, self.window]
        makers += [self.product]
        makers += [functools.partial(maker, self) for maker in self.other_makers]
        wanted = self.random.randint(2, 14)
        for _ in range(wanted * 6):
            if len(self.program.lines) < wanted:
                self.try_line(*self.random.choice(makers)())
        names = list(self.tensors)
        chosen = self.random.sample(names, min(len(names), self.random.randint(0, 3)))
        self.program.outputs = list(dict.fromkeys([names[-1], *chosen]))
        self.program.region = self.random.choice([None] * 8 + REGIONS)
        return self.program

    def add_inputs(self):
        pick = self.random.choice
        shape = [pick(SIZES) for _ in range(pick([1, 2, 2, 2, 3, 3, 4]))]
        if self.random.random() < 0.2:
            shape[self.random.randrange(len(shape))] = pick(LONG_SIZES)
        while math.prod(shape) > MOST_ELEMENTS:
            shape[pick([d for d, size in enumerate(shape) if size > 1])] //= 3
        dtype = pick(DTYPES + FLOATS * 3)
        for i in range(self.random.randint(1, 3)):
            own = [pick([size] * 5 + [1]) for size in shape[pick([0, 0, 0, 1]) :]] if i else shape
            layout = pick(LAYOUTS + ["contiguous"] * 6)
            own_dtype = pick([dtype] * 4 + [pick(DTYPES)])
            code = f"array({self.random.randrange(1000)}, {own}, {own_dtype!r}, {layout!r})"
            if i and self.random.random() < 0.15:
                code = pick(["x0", "x0[::-1]", "x0[1:]", "x0[..., :1]"])
            self.program.inputs[f"x{i}"] = code
        self.arguments = self.program.arguments()
        self.tensors = {name: made.shape for name, made in self.arguments.items()}
        self.program.inputs["s"] = repr(pick([0.5, -3.0, 1e-3]))

    def try_line(self, code, twin=None):
        """Keeps the line if the program still runs with it; most random lines make sense."""
        name = None if code.startswith("tg.copy_") else f"t{len(self.program.lines)}"
        # PyTorch lets a 0-d tensor have a dim 0, and NumPy does not.
        if any(self.tensors[used] == () for used in re.findall(r"\b[xt]\d+\b", code)):
            twin = twin if twin == code or name is None else None
        self.program.lines.append(Line(name, code, twin))
        self.program.outputs = [name] if name else []
        try:
            results = self.program.function().reference(**self.program.arguments())
        except tg.InternalError:
            return  # left in, for the check to report
        except tg.Error:
            results = None
        if results is None or (name and results[0].size > 2 * MOST_ELEMENTS):
            self.program.lines.pop()
        elif name:
            self.tensors[name] = results[0].shape

    def tensor(self):
        names = list(self.tensors)
        return self.random.choice(names + names[-2:] * 3)

    def operand(self):
        return self.random.choice([self.tensor()] * 6 + ["2", "-1", "0.5", "s", "3"])

    def dim(self, name):
        return self.random.randrange(-1, max(len(self.tensors[name]), 1))

    def unary(self):
        return (f"tg.{self.random.choice(UNARY)}({self.tensor()})",)

    def binary(self):
        sides = self.random.sample([self.tensor(), self.operand()], 2)
        return (f"tg.{self.random.choice(BINARY)}({', '.join(sides)})",)

    def cast(self):
        pick = self.random.choice
        options = f"rounding={pick([None, *ROUNDINGS])!r}, saturate={pick([False, True])}"
        return (f"tg.cast({self.narrowed(self.tensor())}, tg.{pick(DTYPES + FLOATS)}, {options})",)

    def narrowed(self, x):
        """Often `x` after a trip through an 8- or 4-bit format. Libraries hold those differently,
        so no line ends in one."""
        pick = self.formats.choice
        dtype, dim = pick(QUANTIZED), pick([-1, -1, 0])
        options = f"rounding={pick(ROUNDINGS)!r}, saturate={pick([False, True])}"
        mx = f"tg.quantize_mx({x}.float(), tg.{pick(MX)}, dim={dim})"
        return pick([
            x, x, x,
            f"tg.cast({x}, tg.{pick([dtype, dtype, 'float8_e8m0'])}, {options})",
            f"tg.dequantize(tg.quantize({x}, s, dtype=tg.{dtype}), s)",
            f"tg.dequantize_mx(*{mx}, dim={dim})",
        ])  # fmt: skip

    def where(self):
        return (f"tg.where({self.tensor()} > 0, {self.operand()}, {self.operand()})",)

    def reduction(self):
        pick, x = self.random.choice, self.tensor()
        dim = pick([None, self.dim(x), self.dim(x), -1, (self.dim(x), self.dim(x))])
        op, keepdim = pick(REDUCTIONS), pick([True, True, False])
        exact = op in ("amax", "amin", "any", "all", "argmax", "argmin")
        twin = f"np.{op}({x}, axis={dim}, keepdims={keepdim})" if exact else None
        return f"tg.{op}({x}, {dim}, {keepdim})", twin

    def normalize(self):
        x = self.tensor()
        forms = [
            "tg.softmax({x}, {d})",
            "{x} - tg.sum({x}, {d}, True)",
            "tg.amax({x}, {d}, expand=True)",
        ]
        form = self.random.choice(forms)
        form = self.fused.choice([form] * len(FUSED) + FUSED)
        return (form.format(x=x, d=self.dim(x), f=f"{x}.float()", g=f"tg.full({x}.shape[-1:], s)"),)

    def subscript(self, name):
        pick, between = self.random.choice, self.random.randint

        def entry(size):
            start, stop = (pick(["", "", between(-size - 1, size + 1)]) for _ in range(2))
            run = f"{start}:{stop}:{pick(['', '', '', 2, -1, 3, -2])}"
            return pick([run, run, run, ":", ":", between(-size, size), "None, :"])

        return ", ".join([*(str(entry(size)) for size in self.tensors[name]), "..."])

    def index(self):
        x = self.tensor()
        code = f"{x}[{self.subscript(x)}]"
        return code, code

    def permute(self):
        x = self.tensor()
        order = self.random.sample(range(len(self.tensors[x])), len(self.tensors[x]))
        return f"tg.permute({x}, {order})", f"np.transpose({x}, {order})"

    def reshape(self):
        pick, x = self.random.choice, self.tensor()
        other, group = self.tensor(), pick([2, 3, 4, 16, 32])
        shapes = ["(-1,)", f"({group}, -1)", f"{other}.shape", f"{x}.shape[::-1]"]
        if self.tensors[x]:
            shapes += [f"(-1, {x}.shape[-1])", f"({x}.shape[0], -1)"]
            shapes += [f"(*{x}.shape[:-1], -1, {group})", f"({x}.shape[0], {group}, -1)"]
        shape = pick(shapes)
        return f"tg.reshape({x}, {shape})", f"np.reshape({x}, {shape}).copy()"

    def movement(self):
        pick, x = self.random.choice, self.tensor()
        dim, count = self.dim(x), self.random.randint(0, 3)
        parts = ", ".join(
            [x] + [pick([x, f"tg.flip({x}, 0)"]) for _ in range(pick([0, 1, 1, 2, 5]))]
        )
        twin_parts = parts.replace("tg.", "np.")
        padding = f"[(0, 0)] * ({x}.ndim - 1) + [({count}, 18)]"
        return pick([
            (f"tg.flip({x}, {dim})", f"np.flip({x}, {dim}).copy()"),
            (f"tg.cat([{parts}], {dim})", f"np.concatenate([{twin_parts}], {dim})"),
            (f"tg.cat([{x}, {self.tensor()}], {dim})",),
            (f"tg.stack([{parts}], {dim})", f"np.stack([{twin_parts}], {dim})"),
            (f"tg.pad({x}, ({count}, 18), 1)", f"np.pad({x}, {padding}, constant_values=1)"),
            (f"tg.triu({x}, {count - 1})", f"np.triu({x}, {count - 1})"),
            (f"tg.tril({x}, {count - 1})", f"np.tril({x}, {count - 1})"),
            (f"tg.repeat_interleave({x}, {count}, {dim})", f"np.repeat({x}, {count}, {dim})"),
            (f"tg.expand({x}, (2, *{x}.shape))", f"np.stack([{x}, {x}])"),
            (f"tg.chunk({x}, 2, {dim})[-1]",),
            (f"tg.bitcast(tg.where({x} == {x}, {x}, False), tg.{pick(DTYPES[1:])})",),
            (f"tg.pack_mask({x} > 0)", f"np.packbits({x} > 0, -1, bitorder='little')"),
        ])  # fmt: skip

    def window(self):
        x = self.tensor()
        shape = [self.random.choice([size, size + 2, 5]) for size in self.tensors[x]]
        offsets = [self.random.choice([0, 0, 1, size]) for size in self.tensors[x]]
        body = self.random.choice(["{}", "{} * 2", "tg.sum({}, -1)", "tg.amax({}, 0, expand=True)"])
        return (f"tg.fill_pad({body.format(f'tg.view({x}, {shape}, {offsets})')}, 1)",)

    def factors(self, *codes):
        """The operands of a product, in dtypes that it takes."""
        dtypes = self.random.choice([[name] for name in FLOATS] + [["int8", "uint8"]])
        return ", ".join(f"tg.cast({code}, tg.{self.random.choice(dtypes)})" for code in codes)

    def product(self):
        x, y = self.tensor(), self.tensor()
        shapes = (self.tensors[x], self.tensors[y])
        if any(max(shape, default=0) > 300 or math.prod(shape) > 10_000 for shape in shapes):
            return self.blocked(x)  # a product would keep the calculator busy
        makers = [lambda x: self.matmul(x, y)] * 3 + [self.sliding] * 2 + [self.blocked]
        return self.random.choice(makers)(x)

    def matmul(self, x, y):
        pick = self.random.choice
        tile = f"tg.view({x}, (*{x}.shape[:-1], {y}.shape[-2]), [0] * {x}.ndim)"
        if len(self.tensors[y]) < 2 or not self.tensors[x]:
            return (f"tg.matmul({self.factors(x, y)})",)
        operands, transposes = pick([
            ((x, y), ""), ((x, y), ", trans_a=True"), ((x, y), ", trans_b=True"),
            ((y, y), ", trans_a=True"), ((y, y), ", trans_b=True"), ((tile, y), ""),
            ((y, f"{y}.mT[..., :{pick([1, 5, 70])}]"), ""), ((y, f"tg.amax({y}, -2)"), ""),
        ])  # fmt: skip
        epilogue = ["bias=2", "scale=s", "post_bias=1", "relu=True", "out_layout='nz'"]
        epilogue.append(f"out_dtype=tg.{pick(['float32', 'int8'])}")
        options = "".join(f", {o}" for o in self.random.sample(epilogue, pick([0, 0, 1, 2])))
        return (f"tg.fill_pad(tg.matmul({self.factors(*operands)}{transposes}{options}))",)

    def sliding(self, x):
        pick = self.random.choice
        x = pick([x, f"{x}[None]"]) if len(self.tensors[x]) > 2 else f"{x}[None, None]"
        size = pick([1, 2, 3])
        options = f"stride={pick([1, 1, 2, 3])}, padding={self.random.randint(0, size // 2)}"
        corner = f"*[slice({size})] * ({x}.ndim - 2)"
        dense = self.factors(x, f"tg.cat([{x}] * 3)[(slice(7), slice(None), {corner})]")
        depthwise = self.factors(x, f"tg.transpose({x}[(slice(1), slice(None), {corner})], 0, 1)")
        forms = [
            f"tg.max_pool({x}, {size}, {options})",
            f"tg.conv({dense}, {options}, dilation={pick([1, 1, 2])})",
            f"tg.conv({depthwise}, {options}, groups=int({x}.shape[1]), relu=True)",
        ]
        return (pick(forms),)

    def blocked(self, x):
        block = self.random.choice([None, None, (2, 3), (4, 64)])
        packed = f"tg.to_blocked({x}, {block})"
        round_trip = (f"tg.from_blocked({packed}, {x}.shape[-2:])", f"{x}.copy()")
        return self.random.choice([(packed,), round_trip])

    def creation(self):
        x = self.tensor()
        forms = [
            "tg.arange({x}.shape[-1])",
            "tg.full_like({x}, 3)",
            "tg.zeros({x}.shape)",
            "tg.full((), s)",
        ]
        return (self.random.choice(forms if self.tensors[x] else forms[1:]).format(x=x),)

    def write(self):
        x = self.tensor()
        place = self.random.choice([x, f"{x}[{self.subscript(x)}]"])
        source = self.random.choice([place, f"{place}[::-1]", f"{place} * 2", "1", self.tensor()])
        twin = f"write({place}, {source})" if "*" not in source else None
        return f"tg.copy_({place}, {source})", twin


def generate(seed):
    with np.errstate(all="ignore"):
        return Generator(seed).generate()
