"""Calls PyTorch's OpInfo samples inside jit functions, and compares the calculator with eager.

As a module, it checks every entry or those named, and prints what is refused and what fails.
"""

import argparse
import collections
import warnings
from operator import attrgetter

import torch
from torch.utils._pytree import tree_leaves

import tegula as tg
from gradients.compare import assert_same_gradients, gradients_by_autograd, leaves
from lowering.eager import assert_matches, copies_of
from lowering.samples import ENTRIES, Call, samples_of, spread

_WRAPPED = ("nn.functional.scaled_dot_product_attention", "nn.functional.dropout")
_DRAW_IN_PLACE = ("cauchy", "exponential", "geometric", "log_normal", "normal.in_place", "uniform")
# These keep the order of Tegula's sort.
_OTHER_TIES = "kthvalue median msort nanmedian nanquantile quantile sort topk".split()
# Of values that share a place, PyTorch gives a gradient also to those that were overwritten. The
# entries named `.grad` have no such samples.
_REPEATS_PLACES = [f"nn.functional.max_unpool{dims}d" for dims in (1, 2, 3)]


def detached_call(entry, sample, op):
    call = Call(entry, sample, op)
    tensors = call.tensors = [x.detach() for x in call.tensors]
    if any(x.layout != torch.strided or x.is_complex() for x in tensors):
        raise tg.InvalidTypeError("sparse or complex")
    return call, tensors


def check(entry, sample, op=None, dynamic=True):
    """Raises a `tg.Error` if the sample is refused."""
    call, tensors = detached_call(entry, sample, op)

    def function(*tensors):
        """The arguments too, as they may be written."""
        return [*tree_leaves(call(*tensors)), *tensors]

    # With a tensor among its arguments, even a factory's results are PyTorch's.
    traced = tg.jit(lambda _, *tensors: function(*tensors), dynamic=dynamic)
    results = traced.reference(torch.empty(()), *copies_of(tensors))
    assert_matches(results, function, *tensors, values=call.is_determined())


def check_gradients(entry, sample, op=None):
    call, tensors = detached_call(entry, sample, op)
    given = [x.requires_grad for x in Call(entry, sample, op).tensors]

    def function(*tensors):
        inputs = [(x if on else x.detach()).clone() for x, on in zip(tensors, given, strict=True)]
        results = [y for y in tree_leaves(call(*inputs)) if hasattr(y, "is_floating_point")]
        return torch.cat([y.flatten() for y in results if y.is_floating_point()])

    if entry.full_name in _REPEATS_PLACES or not any(given) or not call.is_determined():
        return
    tg.jit(lambda *tensors: call(*tensors)).reference(*copies_of(tensors))
    # Whole numbers have ties, and lie on the kinks.
    has_other_ties = entry.name in _OTHER_TIES
    whole = [(x / 3).round() if on else x for x, on in zip(tensors, given, strict=True)]
    for each in (tensors, whole):
        if each is tensors or (not has_other_ties and runs_to_finite_gradients(function, each)):
            assert_same_gradients(function, function, each, rtol=1e-7, atol=1e-8)


def runs_to_finite_gradients(function, tensors):
    try:
        return all(y.isfinite().all() for y in gradients_by_autograd(function, leaves(tensors)))
    except RuntimeError:
        return False


def variant_of(entry, variant):
    """A method is looked up on the tensor, which may be a traced one."""
    if entry.full_name in (*_DRAW_IN_PLACE, "item"):
        variant = "method" if entry.name == "item" else "in_place"
    is_method = getattr(entry.op, "__objclass__", None) is torch._C.TensorBase
    if variant == "function" and not is_method:
        # Some entries wrap their function, to seed the generator or to check the sample.
        return attrgetter(entry.name)(torch) if entry.name in _WRAPPED else entry.op
    name = entry.op.__name__ if is_method else entry.name
    name += "_" * (variant == "in_place")
    if not hasattr(torch.Tensor, name) or name == "__rdiv__":
        return None
    return lambda x, *args, **kwargs: getattr(x, name)(*args, **kwargs)


def runs_in_eager(entry, sample, op):
    call = Call(entry, sample, op)
    try:
        call(*copies_of([x.detach() for x in call.tensors]))
    except (RuntimeError, TypeError, ValueError, IndexError, AttributeError):
        return False
    return True


def sweep(names, dtype, most, variant, gradients):
    verdicts = collections.Counter()
    for name in names:
        entry, problems = ENTRIES[name], {}
        op = variant_of(entry, variant)
        samples = spread(samples_of(entry, dtype, gradients), most) if op else []
        samples = [sample for sample in samples if runs_in_eager(entry, sample, op)]
        for place, sample in enumerate(samples):
            try:
                if gradients:
                    check_gradients(entry, sample, op)
                else:
                    check(entry, sample, op, dynamic=place % 3 != 2)
            except tg.InternalError as error:
                problems.setdefault("fails", f"sample {place}: {error!r:.200}")
            except tg.Error as error:
                problems.setdefault("is refused", str(error).partition("\n")[0][:200])
            except Exception as error:
                problems.setdefault("fails", f"sample {place}: {error!r:.200}")
        for verdict, reason in problems.items():
            print(f"{name} {verdict}: {reason}", flush=True)
        if samples:
            verdicts[min(problems, default="passes")] += 1
    print(dtype, variant, dict(verdicts))
    return verdicts["fails"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(ENTRIES))
    parser.add_argument("--dtypes", default="float32,bfloat16,int64,bool")
    parser.add_argument("--variants", default="function,method,in_place")
    parser.add_argument("--samples", type=int, default=1000, help="the most for each entry")
    parser.add_argument("--gradients", action="store_true", help="check these, in float64")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    failures = [
        sweep(options.names, getattr(torch, dtype), options.samples, variant, options.gradients)
        for dtype in (["float64"] if options.gradients else options.dtypes.split(","))
        for variant in options.variants.split(",")
    ]
    raise SystemExit(any(failures))
