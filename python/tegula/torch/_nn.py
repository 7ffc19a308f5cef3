"""Registers each function of `tg.nn` in `torch.ops.tegula`, by its descriptor."""

import inspect
import itertools
from collections.abc import Sequence
from typing import Any

import torch

import tegula as tg
from tegula import _core
from tegula.torch import _autocast, _autograd, _quantizers
from tegula.torch._operator import Arguments, Operator
from tegula.torch._schema import MASK, Parameter, destinations_for, parameter_for, requested


def _row_shape(arguments: Arguments) -> Arguments:
    """The backward does not get beta, which alone may tell it the row."""
    is_told = arguments["shape"] is not None or arguments["beta"] is None
    return {} if is_told else {"shape": list(arguments["beta"].shape)}


# An operator's backward is the one of its name with "_backward". This is what names cannot say.
_DERIVATIVES: dict[str, dict[str, Any]] = {
    "add_rms_norm": {"addends": ("x1", "x2")},
    "add_layer_norm": {"addends": ("x1", "x2", "bias")},
    "layer_norm": {"derive": _row_shape},
}


class Registered:
    """A function of `tg.nn`, and its two overloads."""

    def __init__(self, library: torch.library.Library, name: str, function: tg.Function) -> None:
        self.name, self.function = name, function
        # The named tuple, unless the result is a lone tensor.
        self.result_type: Any = getattr(tg.nn, function.__annotations__["return"], None)
        self.fields, self.default_mask = tuple(function._fields), list(function._fields.values())

        self.quantizers: tuple[str, ...] = ()
        parameters: list[Parameter] = []
        signature = inspect.signature(function)
        self.parameter_names = tuple(signature.parameters)
        for each in signature.parameters.values():
            kind = function._types.get(each.name)
            if kind in ("Quantizers", "Static?"):
                self.quantizers = ("quant1", "quant2") if kind == "Quantizers" else ("quant",)
                for prefix in self.quantizers:
                    parameters += _quantizers.parameters_for(prefix, prefix == "quant1")
            elif kind is not None:
                parameters.append(parameter_for(name, each, kind))
        parameters.append(MASK)
        self.destinations = destinations_for(self.fields)
        self.default = Operator(library, name, parameters, self.fields, self._trace)
        self.out = Operator(
            library, name + ".out", parameters + self.destinations, self.fields, self._trace
        )

    def _trace(self, arguments: Arguments) -> Sequence[tg.Tensor | None]:
        given = [_quantizers.pop_quantizer(self.name, each, arguments) for each in self.quantizers]
        if quantizers := [each for each in given if each is not None]:
            arguments["quant"] = quantizers[0] if len(quantizers) == 1 else quantizers
        arguments[MASK.name] = requested(self.name, self.fields, arguments[MASK.name])
        places = zip(self.fields, self.destinations, strict=True)
        offered = {field: arguments.pop(each.name, None) for field, each in places}
        out = {field: place for field, place in offered.items() if place is not None}
        returned = self.function(**arguments, out=out)
        results = itertools.zip_longest(
            self.fields, returned if isinstance(returned, tuple) else [returned]
        )
        # An operator that writes may not also return what it wrote to.
        return [None if field in out else result for field, result in results]


def _register_all(library: torch.library.Library) -> dict[str, Registered]:
    table = {name: Registered(library, name, function) for name, function in _core.nn.items()}
    for name, each in table.items():
        _autograd.refuse_gradients(each.out)
        if name.endswith("_backward"):
            _autograd.refuse_backward(each.default)
            continue
        _autocast.cast_by(each.default, _autocast.rule_of(name))
        if each.quantizers:
            _autograd.detach_results(each.default)
        else:
            backward = table[name + "_backward"].default
            options: Any = _DERIVATIVES.get(name, {}) | {"default_mask": each.default_mask}
            _autograd.differentiate_by(_autograd.Derivative(each.default, backward, **options))
            _autograd.serve_torch_func(each.default)
    return table


# A fragment, so that other modules can add to the namespace.
_LIBRARY = torch.library.Library("tegula", "FRAGMENT")
REGISTERED = _register_all(_LIBRARY)
