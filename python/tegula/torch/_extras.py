"""Registers the operators of docs/extra-operators.md, which Python has only in `torch.ops`."""

import dataclasses
import inspect
from collections.abc import Sequence
from typing import Any

import torch
from torch._subclasses.functional_tensor import FunctionalTensorMode

import tegula as tg
from tegula import _core
from tegula.torch import _autocast, _autograd
from tegula.torch._operator import Arguments, Operator
from tegula.torch._schema import MASK, Parameter, parameter_for, requested, schema_of

_LIBRARY = torch.library.Library("tegula", "FRAGMENT")


def _function_of(name: str) -> tg.Function:
    return _core.extras[name.partition(".")[0]]


def _parameters(name: str) -> list[Parameter]:
    """Where the descriptor offers a tensor or a float, the plain overload takes the float."""
    function, choice = _function_of(name), 0 if "." in name else -1
    return [
        parameter_for(name, each, function._types[each.name].split("|")[choice])
        for each in inspect.signature(function).parameters.values()
    ]


def _call(name: str, arguments: Arguments) -> Sequence[tg.Tensor]:
    results = _function_of(name)(**arguments)
    return results if isinstance(results, tuple) else (results,)


def _define(name: str) -> Operator:
    def body(arguments: Arguments) -> Sequence[tg.Tensor]:
        return _call(name, arguments)

    return Operator(
        _LIBRARY, name, _parameters(name), list(_function_of(name)._fields), body, dynamic=True
    )


def _define_detached(name: str) -> Operator:
    operator = _define(name)
    _autograd.detach_results(operator)
    return operator


def _define_backward(forward: Operator, **options: Any) -> None:
    name = forward.name + "_backward"
    gradients = list(_function_of(name)._fields)

    def body(arguments: Arguments) -> Sequence[tg.Tensor | None]:
        needed = requested(name, gradients, arguments.pop(MASK.name))
        results = zip(gradients, _call(name, arguments), strict=True)
        return [result if needed is None or field in needed else None for field, result in results]

    parameters = [*_parameters(name), MASK]
    backward = Operator(_LIBRARY, name, parameters, gradients, body, dynamic=True)
    _autograd.differentiate_by(_autograd.Derivative(forward, backward, **options))
    _autograd.refuse_backward(backward)


def _define_random(name: str) -> None:
    """PyTorch's own `randint` takes the key from the generator, so every device and compiler knows
    what is random here. The rest is a pure function."""
    keyed = _define_detached(name + ".keyed")
    parameters = [*keyed.parameters[:-1], Parameter("generator", "Generator?", None)]
    names = [each.name for each in parameters]

    def draw(*args: Any) -> Any:
        arguments = dict(zip(names, args, strict=False))
        generator = arguments.pop("generator", None)
        key = torch.randint(2**63 - 1, (), generator=generator, device=args[0].device)
        return keyed.overload(**arguments, key=key)

    tags = (torch.Tag.pt2_compliant_tag, torch.Tag.nondeterministic_seeded)
    _LIBRARY.define(name + schema_of(parameters, keyed.fields), tags=tags)
    _LIBRARY.impl(name, draw, "CompositeImplicitAutograd")


def _define_adam() -> None:
    name = "apply_adam"
    state = list(_function_of(name)._fields)
    steps = [each for each, kind in _function_of(name)._types.items() if "|" in kind]

    def update_copies(arguments: Arguments) -> Sequence[tg.Tensor]:
        return _call(name, arguments | {each: tg.clone(arguments[each]) for each in state})

    def update(arguments: Arguments) -> Sequence[tg.Tensor]:
        _call(name, arguments)
        return ()

    def functionalize(mode: Any, op: Any, _: object, args: Any, kwargs: Any) -> None:
        """PyTorch's own way hides the call in a wrapper, which a compiler could not fuse."""
        arguments = pure.bind(args, kwargs)
        with mode:
            for each in steps:
                if not isinstance(arguments[each], torch.Tensor):
                    arguments[each] = args[0].new_full((), arguments[each], dtype=torch.float64)
            for each, result in zip(state, pure.overload(**arguments), strict=True):
                arguments[each].copy_(result)

    for overload in (name + ".Tensor", name):
        writer = Operator(_LIBRARY, overload, _parameters(overload), (), update, True)
        _autograd.refuse_gradients(writer)
        torch.library.register_torch_dispatch(
            writer.overload, FunctionalTensorMode, functionalize, lib=_LIBRARY
        )
    # Last, or it would take the calls that are meant for the first.
    parameters = [
        dataclasses.replace(each, type=each.type.partition("(")[0])
        for each in _parameters(name + ".Tensor")
    ]
    fields = ["new_" + each for each in state]
    pure = Operator(_LIBRARY, name + ".functional", parameters, fields, update_copies, dynamic=True)
    _autograd.detach_results(pure)


def _register_all() -> None:
    for name in """iou nms_with_mask batch_nms bounding_box_encode bounding_box_decode
        grid_assign_positive masked_fill_range one_hot normalize_batch""".split():
        _define_detached(name)
    _define_random("sub_sample")
    _define_random("random_choice_with_mask")
    # Overloads are tried in order, and one with floats would read a tensor back to the host.
    _define_detached("ifmr.Tensor")
    _define_detached("ifmr")
    _define_adam()

    _define_backward(_define("dropout_seeded"))
    _define_backward(
        _define("confusion_transpose"),
        derive=lambda arguments: {"x_shape": list(arguments["x"].shape)},
    )
    product = _define("bmm_v2")
    _define_backward(product)
    _autocast.cast_by(product, _autocast.POLICIES["lower_precision"])


_register_all()
