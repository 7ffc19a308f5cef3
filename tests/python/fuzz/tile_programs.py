"""Generates tile programs: nested parallel, loop and when around windows of small integers.

No program has a race. Inside a `parallel`, each tensor from outside is only read, or only updated
atomically, or seen through a window that belongs to the iteration.
"""

import dataclasses
import random

from . import indexing, model
from .arrays import LAYOUTS
from .programs import Line, Program

SIZES = [0, 1, 2, 5, 7, 12, 16, 19, 33, 40, 70]
EXTENTS = [1, 2, 3, 4, 6, 7, 8, 16, 17, 32, 35, 64]
DTYPES = ["int32", "int32", "int64", "float32", "float32", "float32", "float64", "float16"]
DTYPES += ["bfloat16"]
DEEPEST = 3


@dataclasses.dataclass(frozen=True)
class Matrix:
    name: str
    shape: tuple[int, int]
    storage: str
    access: str = "write"
    """Or "read", or the only atomic op that may touch it."""


@dataclasses.dataclass
class Scope:
    matrices: list[Matrix]
    integers: list[str]
    """Run-time integers that are not negative."""
    counters: list[str]
    """Those of them that are 0-d tensors which may be written."""
    depth: int = 0

    def inner(self, *integers):
        return Scope(
            [*self.matrices], [*self.integers, *integers * 3], [*self.counters], self.depth + 1
        )


class Generator:
    def __init__(self, seed, attempt):
        self.random = random.Random(f"{seed}/{attempt}")
        self.indexes = seed >= indexing.FIRST_SEED
        self.pick = self.random.choice
        self.program = Program({}, dynamic=self.pick([None, True, True, False]), has_model=True)
        self.dtype = self.pick(DTYPES)
        self.extents = self.random.sample(EXTENTS, 3)
        self.count = 0

    def generate(self):
        scope = Scope(self.add_inputs(), [], [])
        for _ in range(self.random.randint(1, 2)):
            self.state(scope, (self.pick(SIZES[1:]), self.pick(SIZES[1:])))
        kept = [matrix.name for matrix in scope.matrices if matrix.name.startswith("t")]
        for _ in range(self.random.randint(1, 2)):
            self.fill(scope, self.random.randint(0, 2))
            self.pick([self.parallel] * 4 + [self.loop, self.when])(scope)
        self.fill(scope, self.random.randint(0, 2))
        last = self.define(scope, f"tg.fill_pad({scope.matrices[-1].name})", (1, 1))
        self.program.outputs = [*kept, *scope.counters, last]
        return self.program

    def add_inputs(self):
        inputs, matrices = self.program.inputs, []
        for name in ["x0", "x1", "x2"]:
            shape = (self.pick(SIZES + SIZES[4:]), self.pick(SIZES + SIZES[4:]))
            layout = self.pick(LAYOUTS[:-2] + ["contiguous"] * 5)
            seed = self.random.randrange(1000)
            inputs[name] = f"small({seed}, {list(shape)}, {self.dtype!r}, {layout!r})"
            matrices.append(Matrix(name, shape, name))
        if self.random.random() < 0.15:
            rows, columns = matrices[0].shape
            views = {"x0": (rows, columns), "x0[::-1]": (rows, columns), "x0.T": (columns, rows)}
            inputs["x2"] = self.pick(list(views))
            matrices[2] = Matrix("x2", views[inputs["x2"]], "x0")
        inputs["n"] = f"abs(small({seed}, [5], {self.pick(['int32', 'int64'])!r}, 'contiguous'))"
        return matrices

    def add(self, scope, code, name=None):
        self.program.lines.append(Line(name, code, depth=scope.depth))

    def new_name(self, letter="t"):
        self.count += 1
        return f"{letter}{self.count}"

    def define(self, scope, code, shape, like=None):
        name = self.new_name()
        self.add(scope, code, name)
        storage, access = (like.storage, like.access) if like else (name, "write")
        scope.matrices.append(Matrix(name, shape, storage, access))
        return name

    def fill(self, scope, count):
        makers = [self.value] * 3 + [self.window, self.state, self.count_up]
        makers += [self.write] * 4 + [self.accumulate]
        if 0 < scope.depth < DEEPEST:
            makers += [self.loop, self.loop, self.when, self.parallel]
        for _ in range(count):
            self.pick(makers)(scope)

    def body(self, scope):
        self.fill(scope, self.random.randint(0, 4))
        self.write(scope, reaches_out=True)

    # Expressions.

    def integer(self, scope):
        a, b = (self.pick([*scope.integers, f"n[{self.random.randrange(5)}]", "3"]) for _ in "ab")
        forms = [a] * 6 + ["0", "1", f"({a} + {b})", f"({a} // 2)", f"({a} % 3)", f"({a} * 4)"]
        forms += [f"n[{a} % 5]", f"(tg.sum({self.readable(scope).name} > 0) % 4)"]
        return self.pick(forms)

    def offsets(self, scope):
        return f"({', '.join(self.pick(['0', self.integer(scope)]) for _ in 'ij')})"

    def shape(self):
        return (self.pick(self.extents), self.pick(self.extents))

    def readable(self, scope):
        found = [matrix for matrix in scope.matrices if matrix.access in ("read", "write")]
        return self.pick(found + found[-3:] * 2)

    def operand(self, scope, shape):
        x = self.readable(scope)
        if x.shape == shape and self.random.random() < 0.9:
            return x.name
        first, second = self.integer(scope), self.integer(scope)
        source = self.pick([x.name] * 8 + [f"{x.name}.T"] * 2)
        if x.name.startswith("x"):
            source = self.pick([source] * 4 + [f"{source}[{first}:]", f"{source}[::-1, :{second}]"])
        shorter = self.pick([""] * 9 + [f", valid_shape=({shape[0]}, {first} % {shape[1] + 1})"])
        window = f"tg.view({source}, {shape}, {self.offsets(scope)}{shorter})"
        return self.pick([window, window, f"tg.fill_pad({window}, {self.pick([0, 1])})"])

    def expression(self, scope, shape):
        rows, columns = shape
        a, b = self.operand(scope, shape), self.operand(scope, shape)
        other, dtype = self.pick(self.extents), f"tg.{self.dtype}"
        wide, tall = self.operand(scope, (rows, other)), self.operand(scope, (other, columns))
        bounds = f"{self.integer(scope)}:{self.integer(scope)} + 3"
        run = f"tg.sum(tg.abs({self.readable(scope).name})[{bounds}])"
        return self.pick([
            a, f"{a} + {b}", f"{a} - {b}", f"{a} * {b} % 5", f"tg.maximum({a}, {b})",
            f"tg.where({a} > {b}, {a}, 2)", f"{a} + {self.integer(scope)}",
            f"{a} - {self.operand(scope, (rows, 1))}", f"{a} * {self.operand(scope, (1, columns))}",
            f"{a} + tg.cast(tg.sum({wide}, 1, True), {dtype})",
            f"{a} + tg.cast(tg.sum({tall}, 0, True), {dtype})",
            f"tg.minimum({a}, tg.amax({wide}, 1, True))",
            f"tg.maximum({a}, tg.amax({tall}, 0, True))",
            f"{a} + tg.cast({run}, {dtype})",
            f"tg.where(tg.arange({columns}) < {self.integer(scope)}, {a}, {b})",
            *(self.along_a_dim(a, shape) for _ in range(3 * self.indexes)),
            *(self.product(scope, shape, self.pick([None, None, a])) for _ in range(3)),
        ])  # fmt: skip

    def along_a_dim(self, a, shape):
        dim, flag = self.pick([0, 1]), self.pick([False, True])
        index = f"tg.argsort({a}, {dim}) // {self.pick([1, 2])}"
        return self.pick([
            f"tg.cast(tg.cumsum({a}, {dim}), tg.{self.dtype})",
            f"tg.associative_scan(lambda p, q: tg.maximum(p - 1, q), {a}, {dim}, reverse={flag})",
            f"tg.topk({a}, {shape[dim]}, {dim}, {flag})[0]",
            f"tg.gather({a}, {dim}, {index})",
            f"tg.scatter({a}, {dim}, {index}, {a} + 1)",
        ])  # fmt: skip

    def product(self, scope, shape, start):
        depth = self.pick(self.extents)
        operands, options = [], [f"out_dtype=tg.{self.dtype}"]
        for letter, own in [("a", (shape[0], depth)), ("b", (depth, shape[1]))]:
            transposes = self.random.random() < 0.3
            code = self.operand(scope, own[::-1] if transposes else own)
            operands.append(f"tg.cast({code}, tg.int8)" if "int" in self.dtype else code)
            options += [f"trans_{letter}=True"] * transposes
        if start:
            wide = "int32" if "int" in self.dtype else max(self.dtype, "float32")
            options.append(f"acc={start if wide == self.dtype else f'tg.cast({start}, tg.{wide})'}")
        return f"tg.matmul({', '.join(operands + options)})"

    # Statements.

    def value(self, scope):
        shape = self.pick([self.shape(), self.readable(scope).shape])
        self.define(scope, f"tg.clone({self.expression(scope, shape)})", shape)

    def window(self, scope):
        x, shape = self.pick(scope.matrices), self.shape()
        self.define(scope, f"tg.view({x.name}, {shape}, {self.offsets(scope)})", shape, x)

    def state(self, scope, shape=None):
        shape = shape or self.shape()
        value = self.pick(["0", "1", *scope.integers[-1:]])
        self.define(scope, f"tg.full({shape}, {value}, dtype=tg.{self.dtype})", shape)

    def count_up(self, scope):
        if scope.counters and self.random.random() < 0.8:
            name = self.pick(scope.counters)
            return self.add(scope, f"{name}[...] = ({name} + {self.integer(scope)} + 1) % 7")
        name = self.new_name("c")
        self.add(scope, "tg.zeros((), dtype=tg.int64)", name)
        scope.counters.append(name)
        scope.integers.append(name)

    def writable(self, scope, reaches_out=False):
        found = [matrix for matrix in scope.matrices if matrix.access != "read"]
        made_here = {line.name for line in self.program.lines if line.depth >= scope.depth}
        outer = [matrix for matrix in found if matrix.storage not in made_here]
        return self.pick(outer if reaches_out and outer else found + found[-2:])

    def write(self, scope, reaches_out=False):
        x, shape = self.writable(scope, reaches_out), self.shape()
        op = self.pick(self.atomic_ops()) if x.access == "write" else x.access
        piece = f"{x.name}, {self.expression(scope, shape)}, {self.offsets(scope)}"
        whole = self.expression(scope, x.shape)
        forms = [f"tg.atomic_({piece}, {op!r})"]
        if x.access == "write":
            forms += [f"tg.assemble_({piece})", f"{x.name}[...] = {whole}"] * 2
            forms += [f"{x.name}[...] += {whole}", f"{x.name}[...] = {x.name} % 5 - ({whole})"]
        self.add(scope, self.pick(forms))
        if x.access == "write" and self.random.random() < 0.05:
            self.add(scope, f"tg.depend({x.name})")

    def accumulate(self, scope):
        x = self.writable(scope)
        if x.access == "write":
            self.add(scope, f"{x.name}[...] = {self.product(scope, x.shape, x.name)}")

    def atomic_ops(self):
        return ["max", "min"] + ["add"] * 3 * ("16" not in self.dtype)

    def size(self, scope, x, dim):
        return self.pick([f"{x.name}.shape[{dim}]"] * 4 + [self.integer(scope), "9"])

    def loop(self, scope):
        index, step = self.new_name("i"), self.pick([1, 2, *self.extents])
        start = self.pick(["0", "0", self.integer(scope)])
        stop = self.size(scope, self.readable(scope), self.pick([0, 1]))
        stop = f"{stop} % {4 * step + 1}" if step < 6 else stop
        bounds = self.pick(
            [f"{start}, {stop}, {step}"] * 4
            + [f"{stop}, {start} - 1, {-step}", f"{start}, {stop}, n[0] + {step}"]
        )
        self.add(scope, f"for {index} in tg.loop({bounds}):")
        self.body(scope.inner(index))

    def when(self, scope):
        a, b = self.integer(scope), self.integer(scope)
        condition = self.pick([f"{a} < {b}", f"{a} >= {b}", f"{a} % 2 == 0", a])
        self.add(scope, f"with tg.when({condition}):")
        self.body(scope.inner())

    def parallel(self, scope):
        first = self.writable(scope)
        dims = self.pick([[0], [1], [0, 1]])
        indices = {dim: self.new_name("i") for dim in dims}
        steps = {dim: max(self.pick(self.extents), first.shape[dim] // 5) for dim in dims}
        sizes = ", ".join(self.size(scope, first, dim) for dim in dims)
        by = ", ".join(map(str, steps.values()))
        self.add(scope, f"for {', '.join(indices.values())} in tg.parallel(({sizes}), ({by})):")

        inner = scope.inner(*indices.values())
        inner.matrices, inner.counters = [], []
        storages = dict.fromkeys(matrix.storage for matrix in scope.matrices)
        spared = self.pick([name for name in ["x0", "x1"] if name != first.storage])
        for storage in storages:
            views = [matrix for matrix in scope.matrices if matrix.storage == storage]
            x = first if storage == first.storage else self.pick(views)
            roles = ["own", "own", "atomic"] + ["read"] * 6 * (x is not first)
            role = "read" if storage == spared else self.pick(roles)
            if x.access != "write":
                inner.matrices += views
            elif role == "read":
                inner.matrices += [dataclasses.replace(view, access="read") for view in views]
            elif role == "atomic":
                inner.matrices.append(dataclasses.replace(x, access=self.pick(self.atomic_ops())))
            else:
                shape = tuple(steps.get(dim, x.shape[dim]) for dim in (0, 1))
                offsets = ", ".join(indices.get(dim, "0") for dim in (0, 1))
                self.define(inner, f"tg.view({x.name}, {shape}, ({offsets}))", shape, x)
        self.body(inner)


def generate(seed):
    """The first program from this seed whose float sums are exact, and so have one right result."""
    for attempt in range(100):
        program = Generator(seed, attempt).generate()
        try:
            model.run(program.function_source(), program.arguments())
        except model.Inexact:
            continue
        return program
    raise AssertionError(f"seed {seed} gives no exact program")
