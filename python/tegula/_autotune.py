"""The `autotune` decorator."""

import dataclasses
import functools
import inspect
import itertools
import platform
import types
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from tegula import _core
from tegula._jit import is_in_dynamo, jit, register
from tegula._progress import show_progress
from tegula.arguments import attributes_of
from tegula.errors import CompileError, DeviceError, Error, InvalidTypeError, InvalidValueError

Choice = dict[str, Any]


class Tuned:
    """A jit function whose tuned parameters are filled in for each call. Made by `tg.autotune`."""

    def __init__(self, function: _core.Function, candidates: Mapping[str, Sequence[Any]]) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function, self._candidates = function, candidates
        self._winners: dict[Hashable, Choice] = {}
        register(self)

    def best(self, *args: Any, **kwargs: Any) -> Choice:
        """The values of the tuned parameters for such a call. It searches if none are known."""
        free = {name: values for name, values in self._candidates.items() if name not in kwargs}
        if _core.is_tracing():
            return {name: values[0] for name, values in free.items()}
        if any(map(_core.lacks_data, _core.leaves_of((args, kwargs)))):
            from tegula.torch._examples import on_examples

            try:
                return on_examples(self.best, args, kwargs)
            except Error:
                # Zeros are not valid data for every function.
                return {name: values[0] for name, values in free.items()}
        kind = _kind_of((args, kwargs)), _core.get_num_threads()
        if kind not in self._winners:
            choices = [dict(zip(free, c, strict=True)) for c in itertools.product(*free.values())]
            self._winners[kind] = choices[self._choose(kind, choices, args, kwargs)]
        return dict(self._winners[kind])

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if is_in_dynamo():
            from tegula.torch._dynamo import call_in_graph

            return call_in_graph(self, args, kwargs)
        return self._function(*args, **kwargs, **self.best(*args, **kwargs))

    def reference(self, *args: Any, **kwargs: Any) -> Any:
        return self._function.reference(*args, **kwargs, **self.best(*args, **kwargs))

    def verify(self, *args: Any, **kwargs: Any) -> None:
        self._function.verify(*args, **kwargs, **self.best(*args, **kwargs))

    def compile(self, *args: Any, **kwargs: Any) -> _core.Plan:
        """The winner's plan. Its calls take the tuned parameters too, as `best` gives them."""
        own = {k: v for k, v in kwargs.items() if k != "target" or hasattr(v, "shape")}
        return self._function.compile(*args, **kwargs, **self.best(*args, **own))

    def __get__(self, instance: object, owner: object = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def _choose(self, kind: Hashable, choices: Sequence[Choice], args: Any, kwargs: Any) -> int:
        if len(choices) == 1:
            return 0
        function = inspect.unwrap(self._function)
        code = getattr(function, "__code__", None)
        name = getattr(function, "__qualname__", type(function).__qualname__)
        hardware = _processor(), self._function._hardware(*args, **kwargs, **choices[0])
        topic = repr((name, code and (code.co_code, code.co_names), choices, kind, hardware))
        if (known := _core.recall(topic)) is not None:
            return int(known)
        winner = self._search(name, choices, args, kwargs)
        _core.remember(topic, str(winner))
        return winner

    def _search(self, name: str, choices: Sequence[Choice], args: Any, kwargs: Any) -> int:
        times: dict[int, float] = {}
        errors: list[Error] = []
        for number, choice in enumerate(choices):
            show_progress(name, number, len(choices), _describe(choice))
            try:
                times[number] = self._function._seconds(*args, **kwargs, **choice)
            except (CompileError, DeviceError):
                raise
            except Error as error:
                errors.append(error)
        if not times:
            show_progress(name, len(choices), len(choices), "no candidate works")
            raise errors[0]
        winner = min(times, key=times.__getitem__)
        verdict = f"{_describe(choices[winner])} takes {times[winner] * 1e3:.3g} ms"
        refused = f"; {len(errors)} refused" if errors else ""
        show_progress(name, len(choices), len(choices), verdict + refused)
        return winner


def autotune(**candidates: Iterable[Any]) -> Callable[[Callable[..., Any]], Tuned]:
    """Decorates a jit function, to try all combinations of `candidates` for its parameters.

    The search runs at the first call of each kind, on copies of the arguments. The winner is kept
    in the kernel cache for this machine. Sizes within a factor of two are of one kind.
    """
    listed = {}
    for name, values in candidates.items():
        if not isinstance(values, Iterable) or isinstance(values, str):
            raise InvalidTypeError(f"[autotune] {name} needs a list of candidates, got {values!r}")
        listed[name] = list(values)
        if not listed[name]:
            raise InvalidValueError(f"[autotune] {name} has no candidates")

    def decorate(function: Callable[..., Any]) -> Tuned:
        jitted = function if isinstance(function, _core.Function) else jit(function)
        if unknown := set(listed) - set(inspect.signature(jitted).parameters):
            raise InvalidValueError(f"[autotune] {jitted!r} has no parameter {min(unknown)!r}")
        return Tuned(jitted, listed)

    return decorate


def _kind_of(value: Any) -> Hashable:
    """What the best choice may depend on. Its repr is the same in every process."""
    if isinstance(value, tuple | list):
        return tuple(map(_kind_of, value))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return _kind_of(attributes_of(value)[1])
    if isinstance(value, dict):
        return tuple((name, _kind_of(item)) for name, item in value.items())
    if hasattr(value, "shape") and hasattr(value, "dtype") and not isinstance(value, type):
        sizes = (int(size).bit_length() for size in value.shape)
        return value.dtype, str(getattr(value, "device", "")), *sizes
    if isinstance(value, int):
        return value.bit_length()
    return value if isinstance(value, str | _core.DType) else type(value).__name__


@functools.cache
def _processor() -> str:
    cpus = Path("/proc/cpuinfo")
    lines = cpus.read_text().partition("\n\n")[0].splitlines() if cpus.exists() else []
    kept = ("model", "cpu family", "CPU part")
    return repr([platform.machine(), *(line for line in lines if line.startswith(kept))])


def _describe(choice: Choice) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in choice.items())
