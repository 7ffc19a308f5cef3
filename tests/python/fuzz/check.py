"""Checks one program, and shrinks one that fails."""

import contextlib
import dataclasses
import os
import random
import re
from unittest import mock

import numpy as np

import tegula as tg
from gpu_calls import map_leaves, on_gpu
from ops import definitions
from tegula._core import supported_isas

from . import model

TARGETS = [*supported_isas(), "cuda"]
PRODUCT_TARGETS = [*TARGETS, "amx-model"]


class Mismatch(Exception):
    pass


def assert_same(actual, expected, what):
    actual, expected = np.asarray(actual), np.asarray(expected)
    if actual.shape != expected.shape or actual.dtype != expected.dtype:
        raise Mismatch(
            f"{what}: {actual.dtype}{actual.shape}, not {expected.dtype}{expected.shape}"
        )
    if not np.all((actual == expected) | ((actual != actual) & (expected != expected))):
        raise Mismatch(f"{what}: {actual}, not {expected}")


def calculate(code, operands):
    step = tg.jit(eval(f"lambda {', '.join(operands)}: {code}", {"tg": tg}), dynamic=False)
    return step.reference(*operands.values())


def check_twins(program):
    """Runs the lines one at a time, in NumPy where they have a twin and else in the calculator."""

    def write(place, source):
        if isinstance(source, np.ndarray) and source.dtype != place.dtype:
            source = tg.cast.reference(source, place.dtype)
        place[...] = np.array(source)

    arguments = program.arguments()
    names = {**arguments, "np": np, "loops": definitions, "write": write}
    for line in program.lines:
        if line.twin:
            result = eval(line.twin, names)
        elif line.name and "chunk" in line.code:
            return  # a view, which a one-op call would copy
        else:
            used = [
                name
                for name in names
                if re.search(rf"\b{name}\b", line.code) and name not in ("np", "loops", "write")
            ]
            operands = {name: names[name] for name in used}
            result = calculate(line.code, operands)
        if line.name:
            names[line.name] = np.asarray(result)
    check_reference(program, [names[name] for name in program.outputs], arguments)


def check_model(program):
    arguments = program.arguments()
    check_reference(program, model.run(program.function_source(), arguments), arguments)


def check_reference(program, expected, arguments):
    again = program.arguments()
    results = program.function().reference(**again)
    for name, result, wanted in zip(program.outputs, results, expected, strict=True):
        assert_same(result, wanted, name)
    for name, argument in again.items():
        assert_same(argument, arguments[name], f"the argument {name}")


def with_random_choices(program, seed):
    """Two programs in three get random schedules, and every other keeps its arguments' orders."""
    draw = random.Random(seed)
    return dataclasses.replace(
        program,
        order=draw.choice(["contiguous", "keep"]),
        schedule_seed=draw.choice([None, seed, seed]),
    )


def settings_for(program, target):
    seed = "" if program.schedule_seed is None else str(program.schedule_seed)
    isa = "" if target == "cuda" else target
    return mock.patch.dict(os.environ, TEGULA_ISA=isa, TEGULA_SCHEDULE_SEED=seed)


def check_gradients(program, target, compiles):
    def verify_fused(function, *arguments):
        with contextlib.nullcontext() if compiles else up_to_the_compiler():
            if target != "cuda":
                return function.verify(*arguments)
            # PyTorch's functions would look for a driver.
            with mock.patch("torch.cuda._lazy_init"):
                return on_gpu(function.verify, *map_leaves(as_array, arguments))

    with settings_for(program, target):
        program.check(verify_fused, compiles)


def as_array(leaf):
    return leaf.numpy() if hasattr(leaf, "numpy") else leaf


def verify(program, target):
    with settings_for(program, target):
        if target == "cuda":
            on_gpu(program.function().verify, *program.arguments().values())
        else:
            program.function().verify(**program.arguments())


@contextlib.contextmanager
def up_to_the_compiler():
    """That takes most of the time of `verify`."""
    try:
        with tg.no_compile():
            yield
    except tg.CompileError as error:
        if "[no_compile]" not in str(error):
            raise


def failure(program, target, compiles):
    """The exception that checking the program raises, or None."""
    try:
        if hasattr(program, "derivatives"):
            return check_gradients(program, target, compiles)
        with np.errstate(all="ignore"):
            with contextlib.nullcontext() if compiles else up_to_the_compiler():
                verify(program, target)
            (check_model if program.has_model else check_twins)(program)
    except Exception as error:
        return error
    return None


def simpler_programs(program):
    def rename(code, old, new):
        return code and re.sub(rf"\b{old}\b", new, code)

    replace = dataclasses.replace
    yield replace(program, region=None)
    for name in [line.name for line in program.lines if line.name]:
        if program.outputs != [name]:
            yield replace(
                program,
                outputs=[name],
                lines=program.lines[: [line.name for line in program.lines].index(name) + 1],
            )
    for output in program.outputs:
        yield replace(program, outputs=[name for name in program.outputs if name != output])
    for dropped in reversed(program.lines):
        lines = program.lines_without(dropped)
        yield replace(program, lines=lines)
        # Or let its users take one of its operands instead.
        for operand in set(re.findall(r"\b[xt]\d+\b", dropped.code)) if dropped.name else ():
            yield replace(
                program,
                lines=[
                    replace(
                        line,
                        code=rename(line.code, dropped.name, operand),
                        twin=rename(line.twin, dropped.name, operand),
                    )
                    for line in lines
                ],
                outputs=[rename(name, dropped.name, operand) for name in program.outputs],
            )
    for name, code in program.inputs.items():
        yield replace(
            program, inputs={other: made for other, made in program.inputs.items() if other != name}
        )
        plain = re.sub(r"'\w+'\)$", "'contiguous')", code)
        if plain != code:
            yield replace(program, inputs={**program.inputs, name: plain})


def size(program):
    odd_layouts = sum("contiguous" not in code for code in program.inputs.values())
    lines = len(program.lines) + bool(program.region)
    return lines, len(program.outputs), len(program.inputs), odd_layouts


def shrink(program, fails):
    """A smallest program that still fails, by dropping lines, outputs, inputs and odd layouts."""
    while True:
        smaller = (other for other in simpler_programs(program) if size(other) < size(program))
        found = next((other for other in smaller if fails(other)), None)
        if found is None:
            return program
        program = found


def kind(error):
    """A refusal's op counts too, or shrinking would drift to a program that is just invalid."""
    return type(error), str(error).partition("]")[0] if isinstance(error, tg.TraceError) else None


def report(program, target, compiles=True):
    """None if the program is right; else a shrunk one as code, with what is wrong."""
    error = failure(program, target, compiles)
    if error is None:
        return None
    small = shrink(program, lambda other: kind(failure(other, target, compiles)) == kind(error))
    return f"{small}\n{failure(small, target, compiles)!r}"
