"""Turns a line of code, such as "rms_norm(x, gamma)", into a call that can be run and checked."""

import dataclasses
import functools
import inspect
import math
import zlib

import numpy as np

import tegula as tg
from fuzz.arrays import in_layout
from ops.harness import Near, difference
from ops.numbers import numpy_dtype, round_to

from . import models
from .estimates import LARGEST_CODE


@dataclasses.dataclass
class Call:
    name: str
    arguments: dict

    @property
    def operator(self):
        return getattr(tg.nn, self.name)

    @functools.cached_property
    def model(self):
        return models.MODELS[self.name](**self.arguments)

    @property
    def fields(self):
        """Those that apply."""
        return [field for field, wanted in self.model.items() if wanted is not None]

    @property
    def x(self):
        """The name of the argument whose shape the others follow."""
        return next(name for name in ("x", "x1", "sum", "y") if name in self.arguments)

    def changed(self, **arguments):
        return Call(self.name, {**self.arguments, **arguments})

    def apply(self, function, **options):
        """Passes by position what can be. With no options, it asks for every field."""
        bound = inspect.signature(models.MODELS[self.name]).bind(**self.arguments)
        return function(*bound.args, **bound.kwargs, **options or {"outputs": set(self.fields)})

    def by_field(self, results):
        return results._asdict() if len(self.model) > 1 else dict.fromkeys(self.model, results)

    def run(self, function=None, **options):
        return self.by_field(self.apply(function or self.operator, **options))

    def reference(self, **options):
        return self.run(self.operator.reference, **options)

    def jitted(self, dynamic=None):
        """A new function, which takes a dict of such arguments and gives every field."""
        options = {"outputs": set(self.fields)}

        def every_field(arguments):
            return self.by_field(self.operator(**arguments, **options))

        return tg.jit(every_field, dynamic=dynamic)

    def compile(self, **options):
        return self.apply(self.operator.compile, **options)

    def check(self, results):
        assert list(results) == list(self.model)
        with np.errstate(all="ignore"):
            found = {f: difference(results[f], wanted, {}) for f, wanted in self.model.items()}
        problems = {field: problem for field, problem in found.items() if problem}
        x = self.arguments[self.x]
        assert not problems, f"{self.name} of {x.dtype}{list(x.shape)}: {problems}"

    def destinations(self):
        """For every field. They are filled with a pattern, so that a write shows."""
        made = {}
        for field in self.fields:
            wanted = self.model[field]
            shape = (wanted.true if isinstance(wanted, Near) else wanted).shape
            made[field] = np.empty(shape, numpy_dtype(str(wanted.dtype)))
            made[field].reshape(-1).view(np.uint8)[...] = 0x5A
        return made

    def as_out(self, destinations):
        return destinations if len(self.model) > 1 else destinations[self.fields[0]]


def bits(results):
    return {f: None if r is None else (r.shape, r.dtype, r.tobytes()) for f, r in results.items()}


def bound_call(name, *args, **kwargs):
    return Call(name, inspect.signature(models.MODELS[name]).bind(*args, **kwargs).arguments)


def around_40000(x, dtype):
    return 40000 + x * {"float32": 1, "float16": 64, "bfloat16": 512}[dtype]


def with_zero_rows(x, dtype):
    x[::2] = 0
    return x


def with_non_finite_rows(x, dtype):
    x[(slice(1, 4), *[0] * (x.ndim - 1))] = [np.nan, np.inf, -np.inf]
    return x


HARD_VALUES = {
    "a mean of 40000": {"x": around_40000},
    "squares that overflow float16": {"x": lambda x, dtype: x * 10000},
    "squares below eps": dict.fromkeys(["x", "x2"], lambda x, dtype: x / 1000),
    "rows of zeros": dict.fromkeys(["x", "x2"], with_zero_rows),
    "NaN and infinities": {"x": with_non_finite_rows},
}


class Names(dict):
    """What a line may mention. Arrays are made when it does, in f32 if their name ends in _32."""

    def __init__(self, shape, dtype, row_rank=1, layout="contiguous", values=None):
        self.dtype, self.layout, self.edits = dtype, layout, HARD_VALUES[values] if values else {}
        row, channels = shape[-row_rank:], shape[1:2]
        windows = shape[1] if len(shape) == 5 else math.gcd(shape[0], 2)
        self.shapes = {
            **dict.fromkeys(["x", "x2", "dy", "dsum"], shape),
            **dict.fromkeys(["gamma", "beta", "bias", "scale", "zero", "smooth"], row),
            **dict.fromkeys(["weight", "shift", "mean", "var", "invstd"], channels),
            "position": shape[-3:],
            "mask": (windows, *shape[-2:]),
            "step": (1,),
            "offset": (),
        }
        self.update({name: functools.partial(bound_call, name) for name in models.MODELS})
        self.update({name: getattr(tg, name) for name in [*LARGEST_CODE, "float32"]})
        self.update(Static=tg.nn.Static, Dynamic=tg.nn.Dynamic, np=np, tg=tg, inf=math.inf)
        self.update(saved=self.saved, result=self.result, like=self.like, moments=self.moments)
        self.update(row=row, groups=math.gcd(*channels, 3), ends=(0, -1)[: len(shape)])

    def __missing__(self, name):
        base, dtype = name.removesuffix("_32"), "float32" if name.endswith("_32") else self.dtype
        x = np.random.default_rng(zlib.crc32(name.encode())).standard_normal(self.shapes[base])
        if base in ("scale", "step", "var", "invstd"):
            x = np.exp(x / 2) / (30 if base in ("scale", "step") else 1)
        elif base in ("zero", "offset"):
            x = x * 10
        elif base in self.edits:
            x = self.edits[base](x, dtype)
        self[name] = self.laid_out(round_to(x, dtype), self.layout)
        return self[name]

    @staticmethod
    def laid_out(array, layout):
        if layout != "channels last":
            return in_layout(array, layout)
        return np.moveaxis(np.moveaxis(array, 1, -1).copy(), -1, 1) if array.ndim > 2 else array

    def rounded(self, near):
        layout = "contiguous" if self.layout == "broadcast" else self.layout
        return self.laid_out(round_to(near.true, near.dtype), layout)

    def saved(self, call):
        """The statistics of a forward call."""
        return [self.rounded(call.model[f]) for f in ("mean", "rstd") if f in call.model]

    def moments(self, x):
        """The statistics of batch norm in training."""
        return [self.rounded(near).reshape(-1) for near in models.batch(x).statistics().values()]

    def result(self, call):
        return self.rounded(call.model["y"])

    def like(self, call):
        """A gradient for its result."""
        y = call.model["y"]
        return self.rounded(Near(np.random.default_rng(0).standard_normal(y.true.shape), y.dtype))


def make_call(code, *description, **options):
    return eval(code, {}, Names(*description, **options))
