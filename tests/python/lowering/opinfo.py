"""Checks the table against PyTorch's OpInfo samples.

As a module, it checks every entry or those named, and prints what falls back and what fails.
"""

import argparse
import collections
import warnings

import torch

from lowering.eager import assert_matches, with_gradients
from lowering.lowered import Lowered, graph_of, ops_of
from lowering.samples import ENTRIES, Call, samples_of, spread
from tegula.torch.lowering import LOWERINGS
from tegula.torch.lowering.table import UnsupportedError


def check(entry, sample, dynamic=True, compiled=False):
    """Raises an `UnsupportedError` if the sample would fall back."""
    call = Call(entry, sample)
    function, tensors = with_gradients(call), call.tensors
    if any(x.layout != torch.strided or x.is_complex() for x in tensors):
        raise UnsupportedError("sparse or complex")

    try:
        graph = graph_of(function, *tensors)
    except Exception as error:
        raise UnsupportedError(f"PyTorch cannot trace it: {str(error)[:60]}") from error
    ops = ops_of(graph)
    if missing := sorted(str(op) for op in ops if op not in LOWERINGS):
        raise UnsupportedError(" ".join(missing))
    lowered = Lowered(graph, dynamic=dynamic)
    copies = [x.detach().clone() for x in tensors]
    results = lowered(*copies) if compiled else lowered.reference(*copies)
    assert_matches(results, function, *tensors, values=call.is_determined())


def sweep(names, dtype, most, compiled):
    verdicts = collections.Counter()
    for name in names:
        problems = {}
        samples = spread(samples_of(ENTRIES[name], dtype), most)
        for place, sample in enumerate(samples):
            try:
                check(ENTRIES[name], sample, dynamic=place % 2 == 0, compiled=compiled)
            except UnsupportedError as error:
                problems.setdefault("falls back", str(error))
            except Exception as error:
                problems.setdefault("fails", f"sample {place}: {error!r:.300}")
        for verdict, reason in problems.items():
            print(f"{name} {verdict}: {reason}", flush=True)
        if samples:
            verdicts[min(problems, default="passes")] += 1
    print(dtype, dict(verdicts))
    return verdicts["fails"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(ENTRIES))
    parser.add_argument("--dtypes", default="float32,bfloat16,int64,bool")
    parser.add_argument("--samples", type=int, default=1000, help="the most for each entry")
    parser.add_argument("--compiled", action="store_true", help="instead of the calculator")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    dtypes = [getattr(torch, name) for name in options.dtypes.split(",")]
    failures = [sweep(options.names, d, options.samples, options.compiled) for d in dtypes]
    raise SystemExit(any(failures))
