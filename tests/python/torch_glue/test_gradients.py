"""`tg.nn` on tensors that need gradients, against autograd in float64."""

import dataclasses
import math

import numpy as np
import pytest
import torch
from torch.autograd import forward_ad

import tegula as tg
from torch_glue import formulas

f16, bf16, f32 = torch.float16, torch.bfloat16, torch.float32


@dataclasses.dataclass
class Random:
    shape: tuple[int, ...]
    dtype: torch.dtype = f32
    mean: float = 0
    scale: float = 1
    zero_row: bool = False

    def make(self, device):
        values = torch.randn(self.shape) * self.scale + self.mean
        if self.zero_row:
            values[0] = 0
        return values.to(device, self.dtype).requires_grad_()


X, D = Random((3, 5, 37)), Random((37,))
ZEROS = Random(X.shape, zero_row=True)
FAR = Random(X.shape, mean=40000, scale=50)
HUGE, D16 = Random(X.shape, f16, scale=3000), Random(D.shape, f16)
XB, DB = Random(X.shape, bf16), Random(D.shape, bf16)
PLANE, EMPTY = Random((5, 37)), Random((0, 5, 37))
IMAGE, C = Random((3, 6, 5, 7)), Random((6,))
SCORES, BIAS = Random((2, 3, 2, 5, 7)), Random((2, 5, 7))


def case(name, through=("y",), **arguments):
    """`through` are the fields that the loss uses, and the only ones requested."""
    return pytest.param(name, through, arguments, id=name)


CASES = [
    *[case("rms_norm", x=x, gamma=D) for x in (X, ZEROS, FAR, EMPTY)],
    case("rms_norm", x=HUGE, gamma=D16),
    case("rms_norm", x=XB, gamma=PLANE, beta=PLANE, eps=0.1, unit_offset=True),
    case("add_rms_norm", ("y", "sum"), x1=ZEROS, x2=ZEROS, gamma=D, beta=D),
    case("add_rms_norm", ("y",), x1=XB, x2=X, gamma=D, eps=0.1),
    case("add_rms_norm", ("y", "sum", "y32"), x1=HUGE, x2=HUGE, gamma=D16),
    case("add_rms_norm", ("y32",), x1=XB, x2=XB, gamma=DB),
    case("add_rms_norm", ("sum",), x1=X, x2=X, gamma=D),
    *[case("layer_norm", x=x, gamma=D, beta=D) for x in (X, ZEROS, FAR, EMPTY)],
    case("layer_norm", x=HUGE, eps=0.1),
    case("layer_norm", x=X, beta=PLANE),
    case("layer_norm", x=XB, shape=(5, 37)),
    case("add_layer_norm", ("y", "sum"), x1=FAR, x2=X, gamma=D, beta=D, bias=D),
    case("add_layer_norm", ("y",), x1=XB, x2=XB, gamma=D, bias=XB, eps=0.1),
    case("add_layer_norm", ("y", "sum"), x1=X, x2=Random(X.shape, f16), gamma=D),
    case("add_layer_norm", ("sum",), x1=X, x2=X, gamma=D, bias=D),
    case("deep_norm", x=FAR, gx=X, gamma=D, beta=D),
    case("deep_norm", x=HUGE, gx=HUGE, gamma=D16, alpha=1.7, eps=0.1),
    case("group_norm", x=Random(IMAGE.shape, mean=40000, scale=50), groups=3, gamma=C, beta=C),
    case("group_norm", x=Random(IMAGE.shape, zero_row=True), groups=3, gamma=C, beta=C),
    case("group_norm", x=Random((3, 6, 11), f16, scale=3000), groups=2, beta=C, eps=0.1),
    case("batch_norm_elemt", x=IMAGE, mean=C, invstd=C, gamma=C, beta=C),
    case("batch_norm_elemt", x=Random((7, 6), bf16), mean=Random((6,), bf16), invstd=C),
    *[case("softmax", x=x) for x in (X, ZEROS, Random(X.shape, mean=40000))],
    case("softmax", x=XB, dim=1),
    case(
        "masked_softmax_with_rel_pos_bias", x=SCORES, bias=BIAS, mask=Random((3, 5, 7)), scale=0.4
    ),
    case(
        "masked_softmax_with_rel_pos_bias",
        x=Random((6, 2, 5, 7)),
        bias=Random((1, 2, 5, 7)),
        mask=Random((1, 3, 1, 5, 7)),
    ),
    case(
        "masked_softmax_with_rel_pos_bias",
        x=Random(SCORES.shape, f16),
        bias=Random(BIAS.shape, f16),
    ),
    case("vector_norm", x=X),
    *[case("vector_norm", x=ZEROS, ord=p, dim=-1) for p in (1, 2, 3.5, math.inf)],
    case("vector_norm", x=X, ord=-math.inf, dim=(0, 2), keepdim=True),
    case("vector_norm", x=HUGE, dim=-1, dtype=tg.float32),
]


def tolerance(dtypes, arguments):
    """As a share of the largest element: the roundings of a half-precision result and of what its
    backward reads, or float32 sums, whose centring loses the bits that the mean takes up."""
    spread = max(1, *(a.mean / a.scale for a in arguments.values() if isinstance(a, Random)))
    coarsest = max(torch.finfo(dtype).eps for dtype in dtypes)
    return 2 * coarsest + (16 + 2 * min(spread, 1000)) * torch.finfo(f32).eps


def assert_near(got, expected, share, what):
    assert got.shape == expected.shape, what
    largest = expected.abs().max().item() if expected.numel() else 0
    torch.testing.assert_close(
        got.double(), expected, rtol=0, atol=share * largest, msg=lambda text: f"{what}: {text}"
    )


@pytest.mark.parametrize(("name", "through", "arguments"), CASES)
def test_gradients_match_float64(name, through, arguments, device):
    inputs = {k: v.make(device) for k, v in arguments.items() if isinstance(v, Random)}
    exact = {k: v.detach().double().requires_grad_() for k, v in inputs.items()}
    data = [inputs[k].dtype for k in ("x", "x1", "x2") if k in inputs]
    dtype = f32 if f32 in data else data[0]

    returned = getattr(tg.nn, name)(**(arguments | inputs), outputs=set(through))
    fields = {"y": returned} if torch.is_tensor(returned) else returned._asdict()
    assert {k for k, v in fields.items() if v is not None} == set(through)
    expected = getattr(formulas, name)(dtype, **(arguments | exact))
    grads = [torch.randn_like(fields[k]) for k in through]
    torch.autograd.backward([fields[k] for k in through], grads)
    torch.autograd.backward([expected[k] for k in through], [g.double() for g in grads])

    for k in through:
        assert_near(fields[k], expected[k], tolerance([fields[k].dtype], arguments), k)
    for k, tensor in inputs.items():
        if exact[k].grad is None:
            assert tensor.grad is None, k
            continue
        assert tensor.grad.dtype == tensor.dtype
        # Only the softmaxes read a rounded result, so other float32 gradients are that precise.
        dtypes = [tensor.dtype, dtype] if "softmax" in name else [tensor.dtype]
        assert_near(tensor.grad, exact[k].grad, tolerance(dtypes, arguments), "d" + k)


def test_a_count_has_no_slope():
    x = X.make("cpu")
    tg.nn.vector_norm(x, 0, -1).sum().backward()
    assert not x.grad.any()


class Calls(torch.utils._python_dispatch.TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.masks = {}

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func.namespace == "tegula":
            self.masks[func.__name__] = kwargs.get("outputs")
        return func(*args, **kwargs)


@pytest.mark.parametrize("needed", ["x", "gamma", "beta"])
def test_only_the_needed_gradients_are_requested(needed):
    inputs = {"x": X.make("cpu"), "gamma": D.make("cpu"), "beta": D.make("cpu")}
    with Calls() as calls:
        y = tg.nn.layer_norm(**{k: v.requires_grad_(k == needed) for k, v in inputs.items()}).y
        y.backward(torch.ones_like(y))
    assert calls.masks["layer_norm_backward.default"] == [k == needed for k in inputs]


def test_statistics_and_quantised_results_are_not_differentiable():
    x, gamma = X.make("cpu"), D.make("cpu")
    result = tg.nn.layer_norm(x, gamma, gamma)
    assert [each.requires_grad for each in result] == [True, False, False]
    result = tg.nn.add_rms_norm_quant(x, x, gamma, quant=tg.nn.Dynamic())
    assert [each.requires_grad for each in result if each is not None] == [False] * 3
    results = torch.ops.tegula.add_rms_norm_quant(x, x, gamma, quant1_mode="dynamic")
    assert not any(each.requires_grad for each in results)


def test_double_backward_is_an_error():
    x, gamma = X.make("cpu"), D.make("cpu").detach()
    # The sum is not requested, and is the only way from the gradient back to x.
    y = tg.nn.add_rms_norm(x, x, gamma, outputs={"y"}).y
    (dx,) = torch.autograd.grad(y, x, torch.ones_like(y), create_graph=True)
    with pytest.raises(tg.DerivativeError, match="add_rms_norm_backward.*double backward"):
        (dx.sum() + x.sum()).backward()


@pytest.mark.parametrize("needs_gradients", [False, True])
def test_forward_mode_is_an_error(needs_gradients):
    x = torch.randn(3, 5, 37, requires_grad=needs_gradients)
    with forward_ad.dual_level(), pytest.raises(tg.DerivativeError, match="forward-mode"):
        torch.ops.tegula.softmax(forward_ad.make_dual(x, torch.ones_like(x)))
    with forward_ad.dual_level(), pytest.raises(tg.Error, match="forward-mode"):
        tg.nn.softmax(forward_ad.make_dual(x, torch.ones_like(x)))
    with pytest.raises(tg.DerivativeError, match="forward-mode"):
        torch.func.jvp(torch.ops.tegula.softmax, (x,), (x,))


def test_a_change_to_a_saved_tensor_is_noticed():
    x = X.make("cpu")
    y = tg.nn.softmax(x)
    with torch.no_grad():
        torch.ops.tegula.softmax(x, out=y)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_destinations_are_errors():
    x, gamma, out = X.make("cpu"), D.make("cpu"), torch.zeros(X.shape)
    for call in (
        lambda: tg.nn.rms_norm(x, gamma, out={"y": out}),
        lambda: tg.nn.softmax(out, out=x),
        lambda: torch.ops.tegula.softmax(x, out=out),
        lambda: torch.ops.tegula.softmax(out, out=x),
    ):
        with pytest.raises(tg.InvalidValueError, match="'out' is not differentiable"):
            call()
    assert not out.any()


@pytest.mark.parametrize(
    "bad",
    [
        {"outputs": set()},
        {"outputs": {"z"}},
        {"outputs": "y"},
        {"eps": -1.0},
        {"eps": "small"},
        {"gamma": None},
        {"gamma": torch.ones(36)},
        {"unit_offset": "no"},
        {"eps": torch.ones(())},
    ],
    ids=str,
)
def test_errors_are_those_of_a_call_without_gradients(bad):
    def error(x):
        with pytest.raises(tg.Error) as caught:
            tg.nn.rms_norm(x, **{"gamma": torch.ones(37)} | bad)
        return caught.type, str(caught.value)

    x = X.make("cpu")
    assert error(x) == error(x.detach())


def test_numpy_gives_numbers_but_not_arrays():
    x, gamma = X.make("cpu"), D.make("cpu")
    y = tg.nn.rms_norm(x, gamma, eps=np.float32(0.5)).y
    assert torch.equal(y, tg.nn.rms_norm(x, gamma, eps=0.5).y)
    with pytest.raises(tg.InvalidTypeError, match="'gamma' is a ndarray"):
        tg.nn.rms_norm(x, np.ones(37, np.float32))
