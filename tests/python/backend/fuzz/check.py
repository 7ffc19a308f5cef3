"""What a printed program imports: its arguments, and the comparison with eager."""

import itertools
from typing import NamedTuple

import torch

import tegula.torch

# Of the largest magnitude about, for the narrowest float that the program has used.
TOLERANCES = {torch.float64: 1e-10, torch.float32: 1e-4, torch.float16: 6e-3, torch.bfloat16: 4e-2}


def values(seed, count, dtype):
    """Floats are a few quarters, so that their sums and products are exact."""
    whole = torch.randint(-8, 9, (count,), generator=torch.Generator().manual_seed(seed))
    if dtype == torch.bool:
        return whole > 0
    return (whole / 4 if dtype.is_floating_point else whole.abs()).to(dtype)


class Memory:
    """Makes the arguments of one call, and keeps all that they are views of."""

    def __init__(self):
        self.leaves, self.blocks = [], []

    def tensor(self, seed, shape, dtype, order, step=1, offset=0, grad=None):
        """`order` has the dims from outermost to innermost. `grad` is "leaf" or "result"."""
        strides, length = [0] * len(shape), step
        for dim in reversed(order):
            strides[dim], length = length, length * max(shape[dim], 1)
        block = values(seed, 2 * length + offset + 1, dtype)
        if grad == "result":
            self.leaves.append(block.requires_grad_())
            block = block.clone()
        self.blocks.append(block)
        tensor = block.as_strided(shape, strides, offset)
        if grad == "leaf":
            tensor = tensor.detach().requires_grad_()
            self.leaves.append(tensor)
        return tensor

    @staticmethod
    def beside(tensor, shift):
        """Alike, but `shift` elements further on in the same memory."""
        place = tensor.shape, tensor.stride(), tensor.storage_offset() + shift
        return (tensor if tensor._base is None else tensor._base).as_strided(*place)


class Outcome(NamedTuple):
    results: tuple
    arguments: tuple
    memory: list
    """All that the arguments are views of, and the module's state."""
    gradients: tuple


def run(module, function, make_arguments):
    memory = Memory()
    arguments = make_arguments(memory)
    results = function(*arguments)
    ends = [x for x in (*results, *arguments) if x.requires_grad]
    leaves = [x for x in (*memory.leaves, *module.parameters()) if x.requires_grad]
    gradients = ()
    if ends and leaves:
        seeds = [values(i, x.numel(), x.dtype).view(x.shape) for i, x in enumerate(ends)]
        gradients = torch.autograd.grad(ends, leaves, seeds, materialize_grads=True)
    outcome = Outcome(results, arguments, [*memory.blocks, *module.buffers()], gradients)
    # As between two steps of training, since the graph behind them has been freed.
    for name, buffer in list(module.named_buffers()):
        setattr(module, name, buffer.detach())
    return outcome


def _strides(x):
    """That of a dim of size 1 says nothing."""
    return [
        stride for size, stride in zip(x.shape, x.stride(), strict=True) if size > 1 <= x.numel()
    ]


def _aliases(outcome):
    """For each two tensors in one storage, how far apart they start."""
    named = [
        *((f"result {place}", x) for place, x in enumerate(outcome.results)),
        *((f"argument {place}", x) for place, x in enumerate(outcome.arguments)),
        *((f"block {place}", x) for place, x in enumerate(outcome.memory)),
    ]
    return {
        (a, b): x.data_ptr() - y.data_ptr()
        for (a, x), (b, y) in itertools.combinations(named, 2)
        if x.numel() and y.numel() and x.untyped_storage() is y.untyped_storage()
    }


def _assert_same(ours, theirs, precision, magnitude):
    for field, actual, expected in zip(Outcome._fields, ours, theirs, strict=True):
        for place, (x, y) in enumerate(zip(actual, expected, strict=True)):
            name = f"{field}[{place}]"
            slack = 0
            if y.is_floating_point() and y.numel():
                largest = y.detach().double().nan_to_num(0, 0, 0).abs().max().item()
                slack = TOLERANCES[precision] * max(magnitude, largest)
            torch.testing.assert_close(
                x,
                y,
                rtol=0,
                atol=slack,
                equal_nan=True,
                msg=lambda text, name=name: f"{name}: {text}",
            )
            if field != "gradients":
                assert _strides(x) == _strides(y), f"{name} has {x.stride()}, not {y.stride()}"
                assert x.requires_grad == y.requires_grad, f"{name} differs in requires_grad"
    assert _aliases(ours) == _aliases(theirs), f"{_aliases(ours)}, not {_aliases(theirs)}"


def _stops_dynamo(module, calls, dynamic, error):
    """Whether the same error comes with no backend, as for some writes to aliased arguments."""
    torch.compiler.reset()
    captured = torch.compile(module, backend="eager", dynamic=dynamic)
    try:
        for call in calls:
            run(module, captured, call)
    except (AssertionError, RuntimeError) as own:
        return str(own) == str(error)
    return False


def _runs_alike(plain, twin, compiled, call, precision, magnitude):
    """False if both refuse the call, after which what was written is unspecified."""
    try:
        expected = run(plain, plain, call)
    except (RuntimeError, TypeError, IndexError, ValueError) as refusal:
        try:
            run(twin, compiled, call)
        except (RuntimeError, type(refusal)):
            return False
        raise AssertionError(f"it ran, though eager says: {refusal}") from None
    _assert_same(run(twin, compiled, call), expected, precision, magnitude)
    return True


def compare(make_module, calls, precision=torch.float32, magnitude=1.0, dynamic=None):
    """One compiled module takes the calls in turn."""
    torch.compiler.reset()
    tegula.torch.report(clear=True)
    plain, twin = make_module(), make_module()
    compiled = torch.compile(twin, backend="tegula", dynamic=dynamic)
    for turn, call in enumerate(calls):
        try:
            if not _runs_alike(plain, twin, compiled, call, precision, magnitude):
                return
        except (AssertionError, RuntimeError) as error:
            if _stops_dynamo(make_module(), calls[: turn + 1], dynamic, error):
                return
            raise AssertionError(f"call {turn}: {error}") from error
