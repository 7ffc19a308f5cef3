"""PyTorch's OpInfo samples, as functions of their tensors."""

import copy

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from lowering.eager import copies_of

# The jiterator compiles CUDA source, and has no results on a CPU to compare with.
ENTRIES = {entry.full_name: entry for entry in op_db if "jiterator" not in entry.name}


def samples_of(entry, dtype, gradients=False):
    """They are on the CPU. In float32, or if asked, they need gradients, if the entry has them."""
    if dtype not in entry.supported_dtypes("cpu"):
        return []
    has_gradients = entry.supports_autograd and dtype in entry.supported_backward_dtypes("cpu")
    torch.manual_seed(0)
    wants_gradients = has_gradients and (gradients or dtype == torch.float32)
    return list(entry.sample_inputs("cpu", dtype, requires_grad=wants_gradients))


def spread(samples, most):
    """Up to `most` of them, evenly spaced."""
    count = min(most, len(samples))
    return [samples[place * len(samples) // count] for place in range(count)]


class _Draws(TorchDispatchMode):
    seen = False

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        # Attention has the tag even with no dropout.
        self.seen |= torch.Tag.nondeterministic_seeded in op.tags and "attention" not in op.name()
        return op(*args, **(kwargs or {}))


# By entry, the place of the argument `dim`.
_MAY_TIE = {"argsort": 1, "kthvalue": 2, "sort": 1, "topk": 2}


def _with_chosen_values(results, x, dim):
    """Which of equal values wins is unspecified, so an index stands for the value that it names."""
    *values, indices = tree_leaves(results)
    places = indices.cpu() if indices.ndim == x.ndim else indices.cpu().unsqueeze(dim)
    return *values, x.detach().cpu().gather(dim, places)


class Call:
    """Calls `op`, by default the entry's, as the sample does, but on other tensors."""

    def __init__(self, entry, sample, op=None, device="cpu"):
        kwargs = sample.kwargs | ({"device": device} if sample.kwargs.get("device") else {})
        self._entry, self._op = entry, op or entry.op
        self._leaves, self._structure = tree_flatten(((sample.input, *sample.args), kwargs))
        self.tensors = [leaf for leaf in self._leaves if isinstance(leaf, torch.Tensor)]

    def __call__(self, *tensors):
        given = iter(tensors)
        leaves = [next(given) if isinstance(x, torch.Tensor) else x for x in self._leaves]
        args, kwargs = tree_unflatten(leaves, self._structure)
        if self._entry.name == "tensor_split" and isinstance(args[1], torch.Tensor):
            # On any device, PyTorch wants these indices on the host.
            args = args[0], args[1].cpu(), *args[2:]
        results = self._op(*args, **kwargs)
        place = _MAY_TIE.get(self._entry.name)
        if place is None or args[0].dtype == torch.float32 or kwargs.get("stable"):
            return results
        dim = args[place] if place < len(args) else kwargs.get("dim", -1)
        return _with_chosen_values(results, args[0], dim)

    def in_float64(self):
        """The same call, with each argument that names a float dtype made the widest."""
        wide = copy.copy(self)
        wide._leaves = [
            torch.float64 if isinstance(x, torch.dtype) and x.is_floating_point else x
            for x in self._leaves
        ]
        return wide

    def is_determined(self):
        """Whether the results hold neither random nor unwritten values."""
        tensors = copies_of(self.tensors)
        with _Draws() as draws:
            self(*tensors)
        # PyTorch 2.11's entries lack the field.
        return not draws.seen and not getattr(self._entry, "has_nondeterministic_output", False)
