"""Registers the operators of docs/extra-operators.md, which Python has only in `torch.ops`."""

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


def _parameters(name: str, types: str) -> list[Parameter]:
    """`types` has a word for each parameter. Names and defaults are those of the binding."""
    given = inspect.signature(_core.extras[name.partition(".")[0]]).parameters.values()
    return [parameter_for(name, *each) for each in zip(given, types.split(), strict=True)]


def _call(name: str, arguments: Arguments) -> Sequence[tg.Tensor]:
    results = _core.extras[name.partition(".")[0]](**arguments)
    return results if isinstance(results, tuple) else (results,)


def _define(name: str, types: str, fields: str = "y") -> Operator:
    def body(arguments: Arguments) -> Sequence[tg.Tensor]:
        return _call(name, arguments)

    return Operator(_LIBRARY, name, _parameters(name, types), fields.split(), body, dynamic=True)


def _define_detached(name: str, types: str, fields: str = "y") -> Operator:
    operator = _define(name, types, fields)
    _autograd.detach_results(operator)
    return operator


def _define_backward(forward: Operator, types: str, fields: str = "dx", **options: Any) -> None:
    name, gradients = forward.name + "_backward", fields.split()

    def body(arguments: Arguments) -> Sequence[tg.Tensor | None]:
        needed = requested(name, gradients, arguments.pop(MASK.name))
        results = zip(gradients, _call(name, arguments), strict=True)
        return [result if needed is None or field in needed else None for field, result in results]

    parameters = [*_parameters(name, types), MASK]
    backward = Operator(_LIBRARY, name, parameters, gradients, body, dynamic=True)
    _autograd.differentiate_by(_autograd.Derivative(forward, backward, **options))
    _autograd.refuse_backward(backward)


def _define_random(name: str, types: str, fields: str = "y") -> None:
    """PyTorch's own `randint` takes the key from the generator, so every device and compiler knows
    what is random here. The rest is a pure function."""
    keyed = _define_detached(name + ".keyed", types + " Tensor", fields)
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
    name, state = "apply_adam", ("var", "m", "v")
    steps, options = ("beta1_power", "beta2_power", "lr"), " float float float bool"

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

    for overload, kind in ((".Tensor", " Tensor"), ("", " float")):
        types = "Tensor(a!) Tensor(b!) Tensor(c!) Tensor" + kind * len(steps) + options
        writer = Operator(_LIBRARY, name + overload, _parameters(name, types), (), update, True)
        _autograd.refuse_gradients(writer)
        torch.library.register_torch_dispatch(
            writer.overload, FunctionalTensorMode, functionalize, lib=_LIBRARY
        )
    # Last, or it would take the calls that are meant for the first.
    parameters = _parameters(name, "Tensor " * 7 + options)
    fields = ["new_" + each for each in state]
    pure = Operator(_LIBRARY, name + ".functional", parameters, fields, update_copies, dynamic=True)
    _autograd.detach_results(pure)


def _register_all() -> None:
    _define_detached("iou", "Tensor Tensor int")
    _define_detached("nms_with_mask", "Tensor float", "boxes index keep")
    _define_detached(
        "batch_nms", "Tensor Tensor float float SymInt SymInt", "boxes scores classes count"
    )
    _define_detached("bounding_box_encode", "Tensor Tensor float[] float[]")
    _define_detached("bounding_box_decode", "Tensor Tensor float[] float[] SymInt[] float")
    _define_detached("grid_assign_positive", "Tensor " * 7 + "float float bool")
    _define_random("sub_sample", "Tensor SymInt float")
    _define_random("random_choice_with_mask", "Tensor SymInt", "index valid")
    _define_detached("masked_fill_range", "Tensor Tensor Tensor Tensor int")
    _define_detached("one_hot", "Tensor SymInt int Scalar Scalar ScalarType?")
    _define_detached("normalize_batch", "Tensor Tensor int")
    # Overloads are tried in order, and one with floats would read a tensor back to the host.
    for overload, bound in ((".Tensor", "Tensor"), ("", "float")):
        types = f"Tensor {bound} {bound} Tensor float float float float float bool"
        _define_detached("ifmr" + overload, types, "scale offset")
    _define_adam()

    dropout = _define("dropout_seeded", "Tensor Tensor float", "y mask next_seed")
    _define_backward(dropout, "Tensor Tensor float")
    _define_backward(
        _define("confusion_transpose", "Tensor int[] SymInt[] bool"),
        "Tensor SymInt[] int[] SymInt[] bool",
        derive=lambda arguments: {"x_shape": list(arguments["x"].shape)},
    )
    product = _define("bmm_v2", "Tensor Tensor SymInt[]")
    _define_backward(product, "Tensor Tensor Tensor SymInt[]", "da db")
    _autocast.cast_by(product, _autocast.POLICIES["lower_precision"])


_register_all()
