"""Shared memory, PyTorch's modes and modules, and what is refused."""

import numpy as np
import pytest
import torch
from torch.nn import functional

import cuda_device  # noqa: F401
import tegula as tg
import tegula.torch
from gradients.compare import assert_same_gradients
from tegula import _core

from .lines import assert_as_eager, function_of, tensors


def counted(function):
    traces = []
    return tg.jit(lambda *arguments: (traces.append(1), function(*arguments))[1]), traces


@pytest.mark.parametrize(
    "line",
    [
        "v = x.view(-1); x.mul_(2); v + 0",
        "torch.narrow(x, 1, 2, 3).fill_(1); x",
        "a, c = torch.unbind(x[:2]); a.add_(c); x",
        "torch.einsum('ij->ji', x).clamp_(min=0); x",
        "x.to(x.device).neg_(); x",
        "x.type_as(y).neg_(); x",
        "v = x.half(); v.neg_(); x, v",
        "v = torch.cat([x]); v.neg_(); x, v",
        "v = x.roll(0); x.zero_(); v",
        "v = F.pad(x, (0, 0)); v.zero_(); x",
        "v = torch.zeros(2, 8); v[0] += x[0]; v",
        "v = (x * 2).t().contiguous(); v += 1; v",
        "v = (x.t() * 2).t().view(-1); v",
        "v = torch.tensor(x); v += 1; x, v",
        "x.add_(1) is x",
        "x * (x.half() is x), x * (x.clone() is x), x * isinstance(x.shape, (tuple, torch.Size))",
        "v = x; v @= w[:8]; x, v",
        "v = x; v @= w.T; x, v",
        "x.data -= y; x",
        "v = x[:, i]; v.view(-1).add_(1); v",
        "x.index_select(0, i[1]), x.index_select(dim=-1, index=i[1])",
        "s = x[0, 0] * 1; t = s * 1; s[s > -99] = 0; t[t > 99] = 0; s, t",
    ],
)
@pytest.mark.filterwarnings("ignore:To copy construct")
def test_memory_is_shared_as_in_eager(line):
    function, arguments = function_of(line)
    assert_as_eager(tg.jit(function).reference, function, arguments)


@pytest.mark.parametrize(
    ("line", "error", "words"),
    [
        ("x.contiguous().add_(1)", tg.TraceError, "[contiguous] this result is a copy here"),
        ("torch.reshape(x, (-1,)).add_(1)", tg.TraceError, "x.view(shape) to share"),
        ("x.diagonal().zero_()", tg.TraceError, "[diagonal] this result is a copy here"),
        ("((v := x.T * 2).T.flatten(), v.zero_())[0] + 0", tg.TraceError, "[flatten] this result"),
        ("x[[i[0], i[1]]]", tg.TraceError, "a list of tensors as a tuple"),
        ("x[i[0].byte()]", tg.TraceError, "a uint8 index for a mask"),
        ("torch.tensor([x.sum(), x.max()])", tg.TraceError, "Use torch.stack"),
        ("type(x) is torch.Tensor", tg.TraceError, "Test the type in the caller"),
        ("x.float() is x", tg.TraceError, "may be one in PyTorch"),
        ("x.contiguous() is not +x", tg.TraceError, "may be one in PyTorch"),
        ("isinstance(x.shape, torch.Size)", tg.TraceError, "Test for tuple"),
        ("isinstance(x.shape[1:], (list, torch.Size))", tg.TraceError, "Test for tuple"),
        ("x.unsqueeze_(0)", tg.TraceError, "without the underscore"),
        ("F.dropout(x, 0.5)", tg.TraceError, "[dropout] draws from PyTorch's generator"),
        ("torch.randn_like(x)", tg.TraceError, "tg.uniform(shape, key)"),
        ("torch.rand(x.size(0), 8)", tg.TraceError, "tg.uniform(shape, key)"),
        ("x.normal_()", tg.TraceError, "PyTorch's generator"),
        ("x + torch.randn(8)", tg.TraceError, "pass it as an argument"),
        ("torch.nonzero(x)", tg.TraceError, "depends on data"),
        ("torch.equal(x, y)", tg.TraceError, "needs a tensor's values"),
        ("torch.linalg.qr(x)", tg.TraceError, "no lowering for aten.linalg_qr"),
        ("x.stride()", tg.TraceError, "has no memory"),
        ("x.requires_grad", tg.TraceError, "autograd graph"),
        ("torch.ones(2, requires_grad=True)", tg.TraceError, "autograd graph"),
        ("x.to('meta')", tg.TraceError, "none can be on meta"),
        ("torch.tensor([0.0] * 2000)", tg.TraceError, "Pass the tensor as an argument"),
        ("torch.sigmoid(tg.cast(x, tg.int4))", tg.TraceError, "PyTorch has no tensors of int4"),
        ("torch.mm(x, y)", tg.InvalidValueError, "[mm] "),
        ("torch.diagonal(x, 0, 0, 5)", tg.OutOfRangeError, "[diagonal] "),
        ("ids.mul_(0.5)", tg.InvalidTypeError, "cannot be written to int64"),
        ("g.add_(x)", tg.InvalidValueError, "is written to has [8]"),
        ("F.cross_entropy(x, labels + 8)", tg.Error, "[cross_entropy] "),
    ],
)
def test_a_refusal_names_the_call_and_its_line(line, error, words):
    function, arguments = function_of(line)
    with pytest.raises(error) as caught:
        tg.jit(function).reference(*arguments)
    assert words in str(caught.value)
    assert "at <line>:2" in str(caught.value)


@pytest.mark.parametrize("line", ["x**0.5", "x**-0.5", "x.pow(0.5)", "x **= 0.5; x"])
def test_a_power_of_a_half_is_a_root(line):
    function, _ = function_of(line)
    x = torch.tensor([-torch.inf, -1.0, -0.0, 0.0, 4.0, torch.inf])
    found, expected = tg.jit(function)(x.clone()), function(x.clone())
    torch.testing.assert_close(found, expected, equal_nan=True)
    assert found[2].signbit() == expected[2].signbit()


def test_a_call_is_one_op_of_the_plan():
    function, arguments = function_of("torch.logit(x)")
    with tg.check_finite(), pytest.raises(tg.NonFiniteError, match=r"(?s)\[logit\].*<line>:2"):
        tg.jit(function)(*arguments)


def test_pytorchs_methods_need_its_tensors():
    f = tg.jit(lambda x: x.std())
    torch.testing.assert_close(f.reference(torch.arange(4.0)), torch.arange(4.0).std())
    with pytest.raises(AttributeError, match="PyTorch's tensors"):
        f.reference(np.arange(4.0))


def test_a_size_that_pytorch_really_uses_is_guarded():
    f = tg.jit(lambda x: x * torch.Size([x.shape[0]]).numel() * len(torch.randperm(x.shape[1] - 1)))
    for rows in (2, 3):
        assert f.reference(torch.ones(rows, 2))[0, 0] == rows


def test_the_default_dtype_is_guarded():
    f, x = tg.jit(lambda x: torch.ones(2) * x), torch.ones(2, dtype=torch.int32)
    assert f.reference(x).dtype == torch.float32
    torch.set_default_dtype(torch.float64)
    try:
        assert f.reference(x).dtype == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


def test_tiles_take_elementwise_functions_only():
    def tiled(function):
        def f(x):
            out = torch.empty_like(x)
            for row in tg.parallel(x.shape[0], step=4):
                tg.assemble_(out, function(tg.view(x, (4, 8), (row, 0))), (row, 0))
            return out

        return tg.jit(f).reference

    x = tensors(batch=6)["x"]
    torch.testing.assert_close(tiled(lambda t: torch.tanh(t.double()).float())(x), x.tanh())
    with pytest.raises(tg.TraceError, match="may be ragged"):
        tiled(lambda t: functional.layer_norm(t, (4, 8)))(x)


def test_a_module_that_is_imported_while_tracing_makes_real_tensors(tmp_path, monkeypatch):
    (tmp_path / "made_on_import.py").write_text("import torch\nTHREE = torch.ones(3).sum().item()")
    monkeypatch.syspath_prepend(tmp_path)
    f = tg.jit(lambda x: x * __import__("made_on_import").THREE)
    assert f.reference(torch.ones(())) == 3


def test_a_custom_op_may_be_written_in_pytorch():
    def forward(x, w):
        return functional.linear(x, w) + torch.arange(x.size(0))[:, None] * torch.ones(x.size(0), 1)

    def backward(dy, x, w):
        return dy @ w, dy.t() @ x

    project = tegula.torch.custom_op("spellings::project", tg.jit(forward), tg.jit(backward))
    x, w = tensors()["x"], tensors()["w"]
    expected = forward(x, w)
    with torch.autocast("cpu"):
        torch.testing.assert_close(project(x, w), expected)
    compiled = torch.compile(lambda x, w: project(x, w) + 0, backend="aot_eager", dynamic=True)
    torch.testing.assert_close(compiled(x, w), expected)

    outer = tg.jit(lambda x, w: project(x, w))
    torch.testing.assert_close(outer.reference(x, w), expected)


class TestModules:
    def test_those_without_parameters_are_followed(self):
        layers = torch.nn.Sequential(torch.nn.LeakyReLU(0.5), torch.nn.Dropout()).eval()
        (f, traces), x = counted(layers), tensors()["x"]
        for slope in (0.5, 0.5, 0.25):
            layers[0].negative_slope = slope
            torch.testing.assert_close(f.reference(x), layers(x))
        assert len(traces) == 2
        layers.train()
        with pytest.raises(tg.TraceError, match="PyTorch's generator"):
            f.reference(x)

    def test_a_parameter_is_refused_at_the_users_line(self):
        layer = torch.nn.Linear(8, 2)
        with pytest.raises(tg.TraceError, match=r"(?s)module's parameter.*argument.*test_rules.py"):
            tg.jit(lambda x: layer(x)).reference(tensors()["x"])

    def test_a_backward_of_the_users_is_not_dropped(self):
        class Rounded(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                return x.round()

        f, x = tg.jit(lambda x: Rounded.apply(x)), tensors()["x"]
        with pytest.raises(tg.TraceError, match="backward of a torch.autograd.Function"):
            f.reference(x)


@pytest.mark.parametrize("copy", [lambda a: a.flatten(), lambda a: a.float()])
def test_a_write_to_an_overlapping_argument_reaches_what_may_be_a_view(copy):
    f = tg.jit(lambda a, b: (copy(a), b.add_(1))[0] + 0)
    x = torch.zeros(2, 2)
    assert not f.reference(x, x.clone()).any()
    for other in (x, x[0]):
        with pytest.raises(tg.TraceError, match="this result is a copy here"):
            f.reference(x, other)


def test_integers_give_the_default_dtype():
    line = "i / 3, 3 / i, i * 0.1, i.sqrt(), i.div(3), i**0.5, i.float(), i * g[0], i * g[:3]"
    function, arguments = function_of(line)
    f = tg.jit(function)
    try:
        for dtype in [torch.float32, torch.float64] * 2:
            torch.set_default_dtype(dtype)
            for ours, theirs in zip(f.reference(*arguments), function(*arguments), strict=True):
                torch.testing.assert_close(ours, theirs, equal_nan=True)
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize("needs_gradients", [False, True])
@pytest.mark.parametrize(
    "way", [lambda f: f, lambda f: torch.compile(lambda *each: f(*each), backend="aot_eager")]
)
class TestTheCallersObjects:
    @pytest.fixture(autouse=True)
    def fresh_dynamo(self):
        torch.compiler.reset()

    def test_an_attribute_is_not_missed(self, way, needs_gradients):
        f = way(tg.jit(lambda x: x * getattr(x, "scale", 2)))
        x = torch.ones(2, requires_grad=needs_gradients)
        assert f(x).tolist() == [2, 2]
        x.scale = 3
        with pytest.raises(tg.TraceError, match=r"such as `scale`"):
            f(x)

    def test_nor_is_one_tensor_that_is_passed_twice(self, way, needs_gradients):
        f = way(tg.jit(lambda q, k: q * 2 if q is k else q + k + 1))
        x = torch.ones(2, requires_grad=needs_gradients)
        assert f(x, x * 1).tolist() == [3, 3]
        with pytest.raises(tg.TraceError, match=r"passed twice"):
            f(x, x)


class TestAutocast:
    @pytest.mark.parametrize(
        "line",
        [
            "x @ w.T, x.matmul(w.T), x + y, x.bfloat16().prod(1)",
            "F.linear(h, w, b), torch.einsum('ij,kj->ik', x, w), F.conv2d(images, filters)",
            "F.scaled_dot_product_attention(q, q, q), F.cross_entropy(x.bfloat16(), labels)",
            "torch.cat([x, y.bfloat16()]), torch.cdist(x, y + 3)",
            "x * torch.is_autocast_enabled('cpu')",
        ],
    )
    def test_around_the_function(self, line):
        function, arguments = function_of(line)
        f, traces = counted(function)
        for dtype in [None, torch.bfloat16, torch.float16] * 2:
            if dtype == torch.float16 and "torch.cat" in line:
                continue
            with torch.autocast("cpu", dtype, enabled=dtype is not None):
                assert_as_eager(f.reference, function, arguments)
        assert len(traces) <= 3

    @pytest.mark.parametrize("inside", [False, True])
    def test_inside_the_function(self, inside):
        def function(x, w):
            with torch.autocast(x.device.type, torch.bfloat16, enabled=inside):
                y = x @ w.T
            return y, functional.linear(x, w)

        f, traces = counted(function)
        for outside in [False, True] * 2:
            with torch.autocast("cpu", enabled=outside):
                assert_as_eager(f.reference, function, [tensors()["x"], tensors()["w"]])
        assert len(traces) == 2


class TestNoGrad:
    @pytest.mark.parametrize("block", [torch.no_grad, torch.inference_mode])
    def test_values_are_unchanged(self, block):
        def function(x, y):
            with block():
                scale = x.abs().amax(1, keepdim=True)
                scale.clamp_(min=1)
                y.mul_(0.5).add_(x)
            return x / scale

        f, traces = counted(function)
        for _ in range(2):
            assert_as_eager(f.reference, function, [tensors()["x"], tensors()["y"]])
        assert len(traces) == 1

    def test_what_leaves_the_block_is_detached(self):
        def function(x):
            with torch.no_grad():
                row = x[0]
                twice = x * 2
            return row.add_(1) * twice * x

        assert_as_eager(tg.jit(function).reference, function, [tensors()["x"]])

        def product(x):
            with torch.no_grad():
                twice = x * 2
            return twice * x

        assert_same_gradients(product, product, [tensors(dtype=torch.float64)["x"]])

    @pytest.mark.parametrize(
        "call",
        [
            # These give the tensor itself.
            "v.double()",
            "v.to(torch.float64)",
            "v.to(v)",
            "v.type_as(v)",
            "v.cpu()",
            "+v",
            "v.flatten(1)",
            "torch.flatten(v, -1)",
            "F.dropout(v, training=False)",
            "torch.atleast_2d(v)",
            "torch.as_tensor(v)",
            "v.conj()",
            "v.sum_to_size(v.shape)",
            "torch.broadcast_tensors(v, v)[0]",
            # These give a new one.
            "v.to(v.dtype, copy=True)",
            "v.reshape(v.shape)",
            "v.view_as(v)",
            "v.expand(v.shape)",
            "v[...]",
            "v.ravel().view(v.shape)",
            "v.clone()",
        ],
    )
    def test_a_call_that_changes_nothing(self, call):
        function, arguments = function_of(
            f"v = x * 2; with torch.no_grad(): u = {call}; u * x", dtype=torch.float64
        )
        assert_same_gradients(function, function, arguments)

    @pytest.mark.parametrize(
        "call", ["v.contiguous()", "v.to(memory_format=torch.contiguous_format)"]
    )
    def test_a_gradient_that_would_depend_on_strides_is_refused(self, call):
        def made(source, use):
            lines = f"with torch.no_grad(): v = {source}; with torch.no_grad(): u = {call}; {use}"
            return function_of(lines, dtype=torch.float64)

        function, (x,) = made("x", "u * x")
        with pytest.raises(tg.DerivativeError, match=r"as its strides have it"):
            tg.jit(function)(x.clone().requires_grad_()).sum().backward()
        for source, use in [("x * 2", "u * x"), ("x", "u.detach() * x")]:
            function, arguments = made(source, use)
            assert_same_gradients(function, function, arguments)

    def test_a_tile_program_gets_no_extra_copy(self):
        @tg.jit
        @torch.no_grad()
        def doubled(x):
            out = tg.empty_like(x)
            for row in tg.parallel(x.shape[0]):
                out[row] = x[row] * 2
            return out

        x = tensors()["x"]
        assert len(doubled.compile(x).kernels) == 1
        assert torch.equal(doubled(x), x * 2)

    def test_as_a_decorator(self):
        @torch.no_grad()
        def step(x, y):
            x -= 0.5 * y
            return tg.with_dim_order(x * 2, (1, 0))

        x, y = tensors()["x"], tensors()["y"]
        expected = (x - 0.5 * y) * 2
        result = tg.jit(step).reference(x, y)
        assert torch.equal(result, expected)
        assert result.stride() == (1, 4)

    @pytest.mark.parametrize("use", [lambda v: v, lambda v: v * 2])
    def test_gradients_pass_a_write_as_if_it_had_not_happened(self, use):
        def function(x):
            v = x * 2
            with torch.no_grad():
                v.clamp_(min=0)
            return use(v)

        assert_same_gradients(function, function, [tensors(dtype=torch.float64)["x"]])
        with torch.no_grad():
            assert_as_eager(tg.jit(function).reference, function, [tensors()["x"]])


def test_a_function_without_pytorchs_calls_loads_no_lowerings(fresh_process):
    code = """
        import sys
        tg.jit(lambda x: x[x.argsort()] @ x).reference(np.ones(2))
        assert "torch" not in sys.modules
        import torch
        tg.jit(lambda x: x @ x).reference(torch.ones(2))
        assert "tegula.torch" not in sys.modules
        tg.jit(lambda x: torch.cat([torch.sigmoid(x), x.half()]).t()).reference(torch.ones(2))
        print("torch._dynamo" in sys.modules)
    """
    assert fresh_process(code) == "False"


@pytest.mark.cuda
def test_a_trace_for_a_gpu_has_its_device_and_its_autocast(monkeypatch):
    """Each method whose op autocast knows must give what PyTorch's function gives."""
    monkeypatch.setattr(torch.cuda, "_lazy_init", lambda: None)
    kernels = torch._C._dispatch_get_registrations_for_dispatch_key("AutocastCUDA")
    names = {name.removeprefix("aten::").partition(".")[0] for name in kernels}
    names = names & set(vars(tg.Tensor)) & set(dir(torch.Tensor)) - {"index_put"}
    seen = {}

    def f(x, wide):
        operands = dict.fromkeys(("atan2", "matmul", "pow"), (wide,)) | {"prelu": (wide[0],)}
        operands |= dict.fromkeys(
            ("cumprod", "cumsum", "log_softmax", "logsumexp", "softmax"), (1,)
        )
        for name in names:
            others = operands.get(name, ())
            seen[name] = getattr(x, name)(*others).dtype, getattr(torch, name)(x, *others).dtype
        seen["device"] = x.device, torch.device("cuda", 0)
        seen["**"] = (x**2).dtype, torch.float32
        return torch.arange(4, device=x.device) + torch.ones(4).to(x.device) + functional.silu(x)

    arguments = [_core.Placeholder(dtype, [4, 4], [4, 1], 0) for dtype in (tg.float16, tg.float32)]
    torch.set_autocast_enabled("cuda", True)
    try:
        assert tg.jit(f).compile(*arguments).kernels
    finally:
        torch.set_autocast_enabled("cuda", False)
    assert seen["exp"][0] == torch.float32
    assert [name for name, (ours, theirs) in seen.items() if ours != theirs] == []
