"""`tegula.torch.custom_op`."""

import math

import pytest
import torch
import torch.nn.functional as F

import tegula as tg
from tegula.torch import custom_op
from tegula.torch._operator import OPERATORS


@tg.jit
def norm_forward(x, gamma=None, *, eps=1e-6):
    rstd = tg.rsqrt((x * x).mean(-1, keepdim=True) + eps)
    return x * rstd * (1 if gamma is None else gamma), rstd


@tg.jit
def norm_backward(dy, x, rstd, gamma):
    h, g = x * rstd, dy * (1 if gamma is None else gamma)
    return rstd * (g - h * (g * h).mean(-1, keepdim=True)), (dy * h).sum(0)


norm = custom_op("tests::norm", norm_forward, norm_backward, results=("y", "rstd"))


@tg.jit
def passes_on(dy):
    return dy


def random(*shape, device="cpu"):
    return torch.randn(shape, dtype=torch.float64, device=device, requires_grad=True)


def compiled(function):
    return torch.compile(function, fullgraph=True, dynamic=True, backend="aot_eager")


def test_gradients_and_opcheck(device):
    x, gamma = random(5, 7, device=device), random(7, device=device)
    y, rstd = norm(x, gamma, eps=0.1)
    torch.testing.assert_close(y, F.rms_norm(x, (7,), gamma, 0.1))
    assert not rstd.requires_grad
    assert torch.autograd.gradcheck(lambda *inputs: torch.ops.tests.norm(*inputs)[0], (x, gamma))
    assert torch.autograd.gradcheck(lambda x: norm(x)[0], (x,))
    assert set(torch.library.opcheck(norm, (x, gamma)).values()) == {"SUCCESS"}
    (dx,) = torch.autograd.grad(y, x, x, create_graph=True)
    with pytest.raises(tg.DerivativeError, match="norm_backward.*double backward"):
        dx.sum().backward()


def test_only_what_is_named_is_saved_and_only_what_is_needed_is_computed():
    x, gamma = random(5, 7), random(7)
    y, rstd = norm(x, gamma.detach())
    assert {t.data_ptr() for t in y.grad_fn.saved_tensors} == {
        t.data_ptr() for t in (x, gamma, rstd)
    }
    backward = OPERATORS[torch.ops.tests.norm_backward.default].function
    with torch.no_grad():
        plans = [backward.compile(y, x, rstd, gamma, outputs=[True, on]) for on in (False, True)]
    lone, both = (sum(len(kernel.source) for kernel in plan.kernels) for plan in plans)
    assert lone < both


def test_several_differentiable_results():
    @tg.jit
    def forward(x, index):
        return x * 2, x * x, x * 3, index + 1

    @tg.jit
    def backward(x, da, db, dc=None):
        return da * 2 + db * 2 * x + (0 if dc is None else dc * 3), None

    op = custom_op("tests::several", forward, backward, results=("a", "b", "c", "following"))
    assert torch.autograd.gradcheck(lambda x: op(x, torch.arange(3))[:3], (random(3),))


def test_arguments_that_are_returned_are_copied():
    forward, backward = tg.jit(lambda a, b, c: a), tg.jit(lambda dy: (dy, dy * 0, None))
    op = custom_op("tests::first", forward, backward)
    a, b, c = random(3), random(3), random(3)
    assert set(torch.library.opcheck(op, (a, b, c)).values()) == {"SUCCESS"}
    op(a, b, c).sum().backward()
    assert (a.grad.tolist(), b.grad.tolist(), c.grad) == ([1] * 3, [0] * 3, None)


def test_the_schema_follows_annotations_and_defaults():
    @tg.jit
    def forward(
        x: tg.Tensor,
        n: tg.Size,
        bias: "tg.Tensor | None",
        scale: float = 1,
        dims: tuple[int, ...] = (0, 1),
        *,
        flag=False,
        limit: float | None = None,
        text='a "b"',
        dtype=tg.float16,
    ):
        assert (dims, text) == ((0, 1), 'a "b"')
        return (x * n * scale).to(dtype)

    op = custom_op("tests::typed", forward, tg.jit(lambda dy, n: (dy * n, None)))
    assert str(op._schema) == (
        "tests::typed(Tensor x, SymInt n, Tensor? bias, float scale=1., int[] dims=[0, 1], *, "
        r'bool flag=False, float? limit=None, str text="a \"b\"", ScalarType dtype=5) -> Tensor'
    )
    x = torch.ones(3, requires_grad=True)
    assert op(x, 2, None).dtype == torch.float16
    with tg.no_compile():
        y = op(x, 5, None, 0.5)
    y.backward(torch.ones_like(y))
    assert (y.tolist(), x.grad.tolist()) == ([2.5] * 3, [5] * 3)


def test_shapes_and_guards_come_from_the_trace():
    @tg.jit
    def forward(x, n: tg.Size):
        part = x[1 : n + 1 : 2].reshape(-1)
        return part if x.shape[0] > 8 else tg.cat([part, part])

    op = custom_op("tests::odd_rows", forward, passes_on)

    def padded(x, n):
        y = op(x, n)
        return torch.cat([y, torch.arange(y.shape[0])])

    run = compiled(padded)
    for turn, (rows, width, n) in enumerate([(9, 4, 5), (20, 3, 8), (11, 5, 30), (6, 3, 4)]):
        x = torch.randn(rows, width)
        with torch.compiler.set_stance("fail_on_recompile" if turn == 1 else "default"):
            assert torch.equal(run(x, n), padded(x, n))


def test_a_size_from_float_arithmetic_or_from_data():
    @tg.jit
    def forward(x):
        return x[: math.floor(x.shape[0] * 0.4)], tg.zeros([(x > 0).sum(), 2])

    op = custom_op("tests::sized", forward, passes_on, results=("y", "places"))

    def sizes(x):
        return [torch.ones(each.shape) for each in op(x)]

    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        for length in (10, 17):
            x = torch.randn(length)
            torch.testing.assert_close(compiled(sizes)(x), sizes(x))


@pytest.mark.parametrize(
    ("policy", "inputs", "expected"),
    [
        (None, (torch.float16, torch.float16), torch.float16),
        ("lower_precision", (torch.float32, torch.float16), torch.bfloat16),
        ("lower_precision", (torch.float64, torch.float32), torch.float64),
        ("float32", (torch.bfloat16, torch.bfloat16), torch.float32),
        ("promote", (torch.bfloat16, torch.float32), torch.float32),
    ],
)
def test_autocast(policy, inputs, expected, device):
    forward, backward = tg.jit(lambda a, b: a), tg.jit(lambda dy: (dy, None))
    # Each case replaces the operator of the last.
    op = custom_op("tests::cast", forward, backward, autocast=policy)
    a, b = (torch.ones(3, dtype=dtype, device=device, requires_grad=True) for dtype in inputs)
    with torch.autocast(device, torch.bfloat16):
        y = op(a, b)
    y.backward(torch.ones_like(y))
    assert (y.dtype, a.grad.dtype) == (expected, a.dtype)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"name": "plain"}, "must look like"),
        ({"name": "tegula::mine"}, "is taken"),
        ({"name": "tests::norm_backward"}, "already has an operator"),
        ({"forward": lambda x: x}, "must be a tg.jit function"),
        ({"forward": tg.jit(lambda *xs: xs[0])}, r"cannot have the parameter '\*xs'"),
        ({"forward": tg.jit(lambda x, f=abs: x)}, "cannot have the parameter 'f="),
        ({"forward": tg.jit(lambda x, top=math.inf: x)}, "finite constant"),
        ({"forward": tg.jit(lambda n=1: n)}, "needs a tensor"),
        ({"forward": tg.jit(lambda x, y: x)}, "'y' names more than one"),
        ({"backward": tg.jit(lambda grad: grad)}, "can ask for x, y, dy"),
        ({"backward": tg.jit(lambda x: x)}, "must take the gradient"),
        ({"results": "y"}, "tuple of names"),
        ({"autocast": "half"}, "autocast must be"),
    ],
)
def test_bad_definitions(change, message):
    arguments = {"name": "tests::bad", "forward": tg.jit(lambda x: x), "backward": passes_on}
    with pytest.raises(tg.Error, match=message):
        custom_op(**arguments | change)


def test_functions_are_held_to_the_schema():
    @tg.jit
    def writes(x):
        x += 1
        return x

    x = torch.zeros(3)
    with pytest.raises(tg.TraceError, match="wrote to an argument"):
        custom_op("tests::broken", writes, passes_on, writes=())(x)
    assert not x.any()
    with pytest.raises(tg.InvalidTypeError, match=r"for each of \(y\), but returned \(Tensor, T"):
        custom_op("tests::broken", tg.jit(lambda x: (x, x)), passes_on)(x)
    y = custom_op("tests::broken", tg.jit(lambda a, b: a), passes_on)(x.requires_grad_(), x)
    with pytest.raises(tg.InvalidTypeError, match=r"or None for each of \(da, db\)"):
        y.sum().backward()


@pytest.mark.parametrize("batch", [1, 2])
def test_dim_orders_are_the_same_for_fake_and_real_tensors(batch):
    @tg.jit(order="keep")
    def forward(x, bias):
        y = bias + x
        return y, y.flatten(0, 1), tg.with_dim_order(x, (3, 2, 1, 0))

    op = custom_op(
        "tests::ordered", forward, tg.jit(lambda dy: (dy, None)), results=("y", "flat", "reversed")
    )
    x = random(batch, 3, 4, 5).detach().contiguous(memory_format=torch.channels_last)
    bias = random(3, 1, 1).detach()
    real = op(x, bias)
    assert torch.equal(real[0], bias + x)
    assert [each.dim_order() for each in real[::2]] == [(0, 2, 3, 1), (3, 2, 1, 0)]
    for given in (x, x.contiguous(), x[:, :, ::2], x[:1].expand(2, -1, -1, -1)):
        meta = torch.empty_strided(given.shape, given.stride(), dtype=x.dtype, device="meta")
        fake = op(meta, bias.to("meta"))
        assert [each.stride() for each in fake] == [each.stride() for each in op(given, bias)]
    traced = compiled(lambda x, bias: op(x, bias)[0].stride())
    assert traced(x, bias) == real[0].stride()
