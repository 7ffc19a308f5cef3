"""Where PyTorch's tracing departs from eager, the backend does not."""

import pytest
import torch
from torch.nn import functional

import tegula as tg
import tegula.torch

from .checks import check, compiled, plan_counts
from .fuzz.programs import generate, report


def image(*shape):
    return torch.randn(shape).contiguous(memory_format=torch.channels_last)


def test_results_have_the_strides_of_the_kernel_and_not_of_its_decomposition():
    def function(x, table):
        rolled = x.roll(1, 0)
        normal = functional.batch_norm(table, None, None, training=True)
        return rolled, functional.channel_shuffle(x, 2), functional.logsigmoid(x), normal

    assert plan_counts(check(function, image(2, 4, 3, 2), torch.randn(3, 5).T)) == [1]


def test_a_write_keeps_the_strides_of_its_target():
    def function(x):
        y = x + 1
        y.tril_()
        return y, y.as_strided((5,), (1,)) * 2

    check(function, torch.randn(4, 4).T, strict=False)


def test_an_op_with_nothing_to_do_still_gives_a_new_tensor():
    x = torch.randn(2, 2, 3, 3)
    y = compiled(lambda x: functional.channel_shuffle(x, 2))(x)
    assert torch.equal(x, y)
    assert x.data_ptr() != y.data_ptr()


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x.expand(2, 5)[1],
        lambda x: x.unfold(0, 2, 2),
        lambda x: x.as_strided((2,), (2,))[1:],
    ],
)
def test_writes_through_views_that_cannot_be_undone(view):
    def function(x):
        view(x).add_(1)
        return x * 2

    (call,) = check(function, torch.randn(5), strict=False).fallbacks
    assert call.reason == "it writes through a view from expand, unfold or as_strided"


def test_out_is_a_view_whose_strides_are_not_those_of_the_operands():
    def function(x):
        out = torch.zeros(12, 5).view(4, 3, 5)
        return torch.add(x, 1, out=out)

    check(function, torch.randn(4, 5, 3).mT, strict=False)


def test_as_strided_sees_between_the_elements_of_a_written_argument():
    def function(x):
        return x.neg_().as_strided((4,), (1,)) * 1

    x = torch.arange(1.0, 5)
    assert compiled(function, strict=False)(x[::2]).tolist() == [-1, 2, -3, 4]


def test_a_write_that_would_change_the_strides_of_an_argument_has_its_gradient():
    leaf = torch.zeros(2, 3, requires_grad=True)
    compiled(lambda x: x.tril_())(leaf.clone().T).sum().backward()
    assert torch.equal(leaf.grad, torch.ones(2, 3).triu())


def test_a_piece_of_a_written_argument_is_its_view_in_training():
    x = torch.ones(4, requires_grad=True).clone()
    piece = compiled(lambda x: x.mul_(2).chunk(2)[1], strict=False)(x)
    assert piece.data_ptr() == x[2:].data_ptr()


def test_a_view_of_a_written_argument_keeps_its_gaps():
    ours = compiled(lambda x: x.neg_()[x.shape[0] // 2 :], dynamic=True, strict=False)
    assert ours(torch.arange(8.0)[::2]).tolist() == [-4, -6]


def test_a_view_that_is_returned_twice_is_one_tensor():
    def function(x):
        rows = x[1:]
        return rows, rows.flatten(1)

    first, second = compiled(function)(torch.ones(3, 2))
    assert first is second


def test_a_view_is_returned_beside_its_detached_twin():
    def function(x):
        y = x.sin()
        turned = y.T
        return y, turned, turned.detach()

    check(function, torch.randn(3, 3, requires_grad=True))


def test_only_calls_whose_written_arguments_overlap_run_in_eager():
    def function(a, b):
        return a.mul_(3) - b

    ours = compiled(function, strict=False)
    for first, second, is_apart in [(0, 1, True), (0, 2, False), (1, 0, True), (4, 0, False)]:
        x, y = torch.arange(12.0), torch.arange(12.0)
        before = tg.stats().launches
        actual, expected = (
            call(z[first::2][:4], z[second::2][:4]) for call, z in [(ours, x), (function, y)]
        )
        torch.testing.assert_close((actual, x), (expected, y))
        assert (tg.stats().launches > before) == is_apart


def test_arguments_may_overlap_without_sharing_a_storage():
    def function(a, b):
        return a.add_(1) * b

    ours, memory = compiled(function, strict=False), torch.zeros(5).numpy()
    ours(torch.zeros(4), torch.zeros(4))
    product = ours(torch.from_numpy(memory[:4]), torch.from_numpy(memory[1:]))
    assert product.tolist() == [1, 1, 1, 0]


@pytest.mark.parametrize(
    "function, x",
    [
        (lambda x: 2 - x, torch.tensor([True, False])),
        (functional.gelu, torch.arange(3)),
        (lambda x: x[1:].add_(x[:-1]), torch.ones(4)),
    ],
)
def test_what_only_the_real_kernel_refuses_is_refused(function, x):
    with pytest.raises(RuntimeError) as eager:
        function(x.clone())
    ours = compiled(function, strict=False)
    for _ in range(2):
        with pytest.raises(eager.type) as error:
            ours(x.clone())
        assert str(error.value) == str(eager.value)


def test_a_call_that_fails_only_on_made_up_data_is_compiled():
    def function(x):
        return torch.linalg.cholesky(x) * 2

    ours, x = compiled(function, strict=False), torch.eye(3) + 1
    ours(x)
    before = tg.stats().launches
    torch.testing.assert_close(ours(x), function(x))
    assert tg.stats().launches > before


def test_interpolation_is_not_decomposed():
    def function(line, picture, pixels):
        return (
            functional.interpolate(line, scale_factor=1.1, mode="linear"),
            functional.interpolate(picture, scale_factor=1.3),
            torch.nn.Upsample(size=(2, 5), mode="bilinear")(picture),
            functional.interpolate(pixels, size=(3, 4), mode="bilinear"),
        )

    picture = torch.tensor([[[[1.0, 2, 3], [4, torch.inf, 6]]]])
    pixels = torch.randint(256, (1, 1, 2, 3), dtype=torch.uint8)
    line = torch.randn(1, 2, 5, requires_grad=True)
    (call,) = check(function, line, picture, pixels, strict=False).fallbacks
    assert "bytes" in call.reason


def test_a_margin_loss_checks_its_targets():
    ours, x = compiled(functional.multilabel_margin_loss), torch.randn(1, 3)
    targets = torch.tensor([[2, -1, 0]])
    torch.testing.assert_close(ours(x, targets), functional.multilabel_margin_loss(x, targets))
    with pytest.raises(RuntimeError):
        ours(x, torch.tensor([[2, -3, 0]]))


def test_numbers_beyond_a_dtype():
    def function(x, pixels):
        return x.to(torch.float8_e4m3fn).view(torch.uint8), pixels.clamp(-1, 300)

    x = torch.tensor([1.0, 448, 464, 470, -3e4, torch.inf])
    check(function, x, torch.tensor([0, 7, 255], dtype=torch.uint8))


def test_a_lack_of_memory_has_the_type_of_eager():
    x = torch.ones(1).expand(1 << 28)
    with pytest.raises(RuntimeError) as eager:
        torch.outer(x, x)
    with pytest.raises(eager.type) as ours:
        compiled(torch.outer)(x, x)
    assert isinstance(ours.value, torch.OutOfMemoryError)
    assert isinstance(ours.value, tg.OutOfMemoryError)


@pytest.mark.parametrize("seed", range(12))
def test_random_programs(seed):
    failure = report(generate(seed), shrinks=False)
    assert failure is None, failure
