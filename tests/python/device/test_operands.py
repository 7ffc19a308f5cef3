"""Host operands, `out=` and overlap."""

import warnings

import pytest
import torch

from device.calls import assert_matches_cpu, assert_same, on

pytestmark = pytest.mark.usefixtures("strict")
COMPARISONS = "eq ne lt le gt ge".split()


def operands():
    return torch.tensor([[1.0, 5, 3], [4, 2, 6]]), torch.tensor([4, 2, 3])


@pytest.mark.parametrize("name", [*COMPARISONS, "maximum", "minimum"])
def test_either_operand_may_be_on_the_host(name):
    function, (x, y) = getattr(torch, name), operands()
    assert_same(function(x.to("tegula"), y), function(x, y))
    assert_same(function(x, y.to("tegula")), function(x, y))
    assert torch.equal(y, operands()[1])

    with pytest.raises(RuntimeError, match=f"{name}.*'out'"):
        function(x.to("tegula"), y, out=function(x, y))
    for left, right in (x, y), (x[0, 0], y[0]):
        with pytest.raises(RuntimeError, match=f"{name}.*'out'"):
            function(left, right, out=function(left, right).to("tegula"))
    out = function(y, y.float()).new_empty(0, device="tegula")
    assert function(x, y.to("tegula"), out=out) is out
    assert_same(out, function(x, y))


@pytest.mark.parametrize("name", COMPARISONS)
def test_in_place_comparisons(name):
    function, (x, y) = getattr(torch.Tensor, name + "_"), operands()
    assert_same(function(x.to("tegula"), y), function(x.clone(), y))
    with pytest.raises(RuntimeError, match=f"{name}.*'self'"):
        function(x, y.to("tegula"))
    with pytest.raises(RuntimeError, match="doesn't match the broadcast shape"):
        function(y.to("tegula"), x)


def test_a_host_operand_may_change_at_once_and_gets_its_gradient_back():
    x, y = (each.float().requires_grad_() for each in operands())
    expected = torch.autograd.grad(torch.maximum(x, y).sum(), y)
    gradients = torch.autograd.grad(torch.maximum(*on("tegula", x), y).sum(), y)
    torch.testing.assert_close(gradients, expected)

    x, y = operands()
    with torch.tegula.stream(torch.Stream("tegula")):
        result = x.to("tegula") < y
        y.zero_()
        assert_same(result, torch.lt(*operands()))


def test_other_operators_take_only_0d_host_tensors_and_indices():
    x, y = operands()
    ours = x.to("tegula")
    assert_same(ours + y[0], x + y[0])
    assert_same(ours[:, y % 3], x[:, y % 3])
    with pytest.raises(RuntimeError, match="add.*'other' on cpu"):
        ours + y
    with pytest.raises(RuntimeError, match="mm.*'self' on cpu"):
        x.T @ ours
    with pytest.raises(RuntimeError, match="'self' on cpu"):
        y[0].float().add_(ours[0, 0])
    with pytest.raises(RuntimeError, match="cat.*'tensors' on cpu"):
        torch.cat([ours, x])


@pytest.mark.parametrize("function", [torch.exp, lambda x, out: torch.cumsum(x, 1, out=out)])
class TestOut:
    def test_it_is_resized_with_a_warning_unless_it_was_empty(self, function):
        x = operands()[0]
        expected = function(x, out=torch.empty(0))
        for _ in range(2):
            with warnings.catch_warnings():
                warnings.simplefilter("error")
                assert_same(function(x.to("tegula"), out=x.new_empty(0).to("tegula")), expected)
            with pytest.warns(UserWarning, match="was resized"):
                assert_same(function(x.to("tegula"), out=x.new_empty(2).to("tegula")), expected)

    def test_a_view_keeps_its_strides_and_its_neighbours(self, function):
        def write(x, whole):
            return function(x, out=whole[1:4, ::3].T)

        assert_matches_cpu(write, operands()[0], torch.randn(5, 6))

    def test_an_expanded_one_is_refused(self, function):
        x, out = on("tegula", operands()[0], torch.zeros(3))
        with pytest.raises(RuntimeError, match="more than one element"):
            function(x, out=out.expand(2, 3))
        assert not out.cpu().any()


def test_the_dtype_of_out():
    x = operands()[0]
    assert_matches_cpu(lambda x, out: torch.add(x, x, out=out), x, x.double())
    assert_matches_cpu(lambda x, out: torch.sum(x, 0, out=out), x * 1e7 + 1, x[0].double())
    ours, out = on("tegula", x, x.long())
    with pytest.raises(RuntimeError, match="can't be cast"):
        torch.add(ours, ours, out=out)
    assert_same(out, x.long())


@pytest.mark.parametrize(
    "views",
    [
        lambda x: (x, x),
        lambda x: (x[:, :2], x[:, 2:4]),
        lambda x: (x[:, ::2], x[:, 1::2]),
        lambda x: (x.as_strided((2, 2), (7, 2)), x.as_strided((2, 2), (5, 3), 3)),
    ],
)
def test_a_destination_may_be_an_input_or_lie_between_its_elements(views):
    assert_matches_cpu(lambda x: torch.Tensor.add_(*views(x)), torch.randn(6, 6))


@pytest.mark.parametrize(
    "views",
    [
        lambda x: (x[1:], x[:-1]),
        lambda x: (x, x.T),
        lambda x: (x, x[0]),
        lambda x: (x[:, 1:], x[:, :-1]),
        lambda x: (x[::2, ::2], x[2:5, 2:5]),
    ],
)
@pytest.mark.parametrize(
    "write", [torch.Tensor.add_, torch.Tensor.hypot_, lambda out, x: torch.neg(x, out=out)]
)
@pytest.mark.filterwarnings("error")
def test_partial_overlap_is_refused_before_any_write(views, write):
    x = torch.randn(6, 6)
    ours = x.to("tegula")
    with pytest.raises(RuntimeError, match="single memory location"):
        write(*views(ours))
    assert_same(ours, x)
