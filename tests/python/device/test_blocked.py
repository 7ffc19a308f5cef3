"""Blocked (NZ) storage."""

import contextlib
import copy
import ctypes
import io
import pickle

import pytest
import torch

from device.calls import assert_same, launches_of, no_new_kernels

pytestmark = pytest.mark.usefixtures("strict")


def cast(x, format="nz"):
    return torch.ops.tegula.format_cast(x.to("tegula"), format)


def format_of(x):
    return torch.ops.tegula.get_format(x)


@pytest.mark.parametrize("dtype", [torch.int8, torch.float32])
@pytest.mark.parametrize("shape", [(2, 17, 35), (16, 32), (5,), (), (0, 3)])
def test_the_layout(shape, dtype):
    x = torch.randint(1, 100, shape, dtype=dtype)
    blocked = cast(x)
    assert (format_of(blocked), format_of(cast(blocked, "nd"))) == ("nz", "nd")
    assert_same([blocked, cast(blocked, "nd")], [x, x], rtol=0, atol=0)

    matrices = x.reshape(*shape, *(1,) * (2 - len(shape)))
    *batch, rows, columns = matrices.shape
    width = 32 if dtype == torch.int8 else 16
    expected = x.new_zeros(*batch, -(-columns // width), -(-rows // 16), 16, width)
    for i in range(rows):
        for j in range(columns):
            expected[..., j // width, i // 16, i % 16, j % width] = matrices[..., i, j]
    assert blocked.untyped_storage().nbytes() == expected.nbytes
    if torch.tegula.memory_kind() == "host" and x.numel():
        assert ctypes.string_at(blocked.data_ptr(), expected.nbytes) == expected.numpy().tobytes()


def test_elementwise_results_keep_the_first_inputs_format():
    x = torch.randn(17, 35)
    blocked, plain = cast(x), x.to("tegula")
    results = blocked + plain, plain + blocked, blocked.clone(), blocked.double(), blocked.sum(0)
    assert list(map(format_of, results)) == ["nz", "nd", "nz", "nz", "nd"]
    assert_same(results, (x + x, x + x, x, x.double(), x.sum(0)))
    assert_same(blocked[3:, 20].clone(), x[3:, 20])
    assert blocked[16, 34].item() == x[16, 34].item()


def stored_bytes(x):
    return ctypes.string_at(x.data_ptr(), x.untyped_storage().nbytes())


@pytest.mark.parametrize(
    "function",
    [
        lambda a, b, plain: a + b,
        lambda a, b, plain: a.exp(),
        lambda a, b, plain: a > plain,
        lambda a, b, plain: a * b.mT,
        lambda a, b, plain: a - plain[0, 0],
        lambda a, b, plain: plain.mT / b,
        lambda a, b, plain: a.add_(b, alpha=2).sub_(b, alpha=2),
        lambda a, b, plain: torch.bmm(plain, b),
        lambda a, b, plain: torch.baddbmm(b, a.mT, b),
        lambda a, b, plain: torch.bmm(a, b.mT),
    ],
)
def test_kernels_index_the_blocks(function):
    for size in (35, 50):
        values = torch.rand(3, 2, size, size) + 1
        plain = [each.to("tegula") for each in values]
        operands = cast(values[0]), cast(values[1]), plain[2]
        with no_new_kernels() if size == 50 else contextlib.nullcontext():
            result = function(*operands)
        assert_same(result, function(*values))
        assert launches_of(lambda: function(*operands)) == launches_of(lambda: function(*plain))  # noqa: B023
        if format_of(result) == "nz" and torch.tegula.memory_kind() == "host":
            again = cast(result.cpu())
            assert stored_bytes(result) == stored_bytes(again)


def test_an_out_form_converts_nothing():
    x = torch.randn(35, 50)
    blocked, out = cast(x), cast(x * 0)
    assert launches_of(lambda: torch.add(blocked, blocked, out=out)) == 2
    assert_same(out, x + x)


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x[1, 70],
        lambda x: x[1, 3:9, 17:40:2].T,
        lambda x: x.view(-1, 50)[298:303],
        lambda x: x.view(-1)[1234:1400:7],
        lambda x: x[2, :5].diagonal(14),
        lambda x: x[2, 299, 49],
        lambda x: x[1, 3:3],
    ],
)
def test_a_call_on_a_part_converts_only_that(view):
    x = torch.randn(30, 300, 50)
    blocked = cast(x)
    torch.tegula.synchronize()
    before = torch.tegula.memory_allocated()
    torch.tegula.reset_peak_memory_stats()
    for each in x, blocked:
        view(each).mul_(view(each).sum())
    assert torch.tegula.max_memory_allocated() - before < x.nbytes / 10
    assert_same(blocked, x, rtol=1e-4, atol=1e-4)


def test_the_padding_is_no_divisor():
    x = torch.randint(1, 100, (5, 7))
    assert_same(cast(x * x) // cast(x), x)
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        (cast(x) // cast(x * 0)).cpu()


def test_a_product_with_a_number_from_the_host_is_refused():
    with pytest.raises(RuntimeError, match="matrix|2D"):
        torch.mm(cast(torch.ones(3, 3)), torch.tensor(2.0))


def test_destinations_keep_their_format():
    x = torch.randn(17, 35)
    blocked, plain = cast(x), x.to("tegula")
    for each in x, blocked:
        assert each.add_(each) is each
        each[2:5].zero_()
        each[:, 33] = torch.arange(17.0)
    out = cast(torch.empty(0))
    assert torch.mm(blocked, blocked.T, out=out) is out
    torch.add(blocked, blocked, out=plain)
    assert list(map(format_of, (blocked, out, plain))) == ["nz", "nz", "nd"]
    assert_same((blocked, out, plain), (x, x @ x.T, x + x), rtol=1e-4, atol=1e-4)


def test_gradients_come_back_in_the_inputs_format():
    x, weight = torch.randn(3, 20).to("tegula").requires_grad_(), torch.randn(3, 20)
    (gradient,) = torch.autograd.grad(cast(x), x, cast(weight))
    assert format_of(gradient) == "nd"
    assert_same(gradient, weight, rtol=0, atol=0)


def test_saving_copying_and_growing_keep_the_values():
    x = torch.randn(3, 20)
    blocked, file = cast(x), io.BytesIO()
    torch.save(blocked, file)
    file.seek(0)
    assert torch.equal(torch.load(file, map_location="cpu"), x)
    for each in copy.deepcopy(blocked), pickle.loads(pickle.dumps(blocked)), blocked._lazy_clone():
        assert_same(each, x)
    assert_same(blocked.resize_(100, 20)[:3], x)


def test_bad_formats():
    with pytest.raises(ValueError, match="'format' must be"):
        cast(torch.ones(2), "zn")
    with pytest.raises(ValueError, match="is on cpu"):
        torch.ops.tegula.format_cast(torch.ones(2), "nz")
