"""The host fallback, through operators that have only a CPU kernel."""

import warnings

import pytest
import torch

from device.calls import assert_matches_cpu, assert_raises_as_cpu, assert_same, on, with_gradients

pytestmark = pytest.mark.filterwarnings("ignore:.*runs on the host")


@pytest.fixture
def define():
    """Defines an operator for one test."""
    with torch.library._scoped_library("fallback_tests", "FRAGMENT") as library:

        def define_one(schema, kernel, tags=()):
            name = library.define(schema, tags=tags)
            library.impl(name, kernel, "CPU")
            return getattr(torch.ops.fallback_tests, name)

        torch.tegula.fallbacks(clear=True)
        yield define_one


def test_it_is_counted_and_warns_once(define):
    twice = define("twice(Tensor x) -> Tensor", lambda x: x * 2)
    x = torch.randn(3, 4).T
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(3):
            assert_matches_cpu(twice, x)
    assert ["fallback_tests::twice runs on the host" in str(w.message) for w in caught] == [True]
    assert torch.tegula.fallbacks(clear=True) == {"fallback_tests::twice": 3}
    assert torch.tegula.fallbacks() == {}


def test_writes_that_the_schema_hides_reach_the_device(define):
    def tally(x, counts):
        counts += 1
        return x.clone()

    op = define("tally(Tensor x, Tensor counts) -> Tensor", tally)
    # The first operand sees the write to the second.
    assert_matches_cpu(lambda x: op(x[1:], x[2:, ::2]), torch.randn(4, 6))


def test_strict_refuses_before_any_write(define, option):
    bump = define("bump(Tensor(a!) x) -> Tensor(a!)", lambda x: x.add_(1))
    x = torch.zeros(3).to("tegula")
    option("strict", True)
    with pytest.raises(RuntimeError, match="bump would run on the host.*no lowering.*strict"):
        bump(x)
    option("strict", False)
    assert bump(x) is x and x.tolist() == [1, 1, 1]


def test_a_destination_is_resized(define):
    def fill(x, out):
        out.resize_(x.shape).copy_(x)

    op = define("fill(Tensor x, Tensor(a!) out) -> ()", fill)
    assert_matches_cpu(op, torch.randn(2, 3), torch.empty(0))


def test_random_numbers_follow_the_devices_generator(define):
    noise = define("noise(Tensor x) -> Tensor", torch.rand_like, torch.Tag.nondeterministic_seeded)
    x, state = torch.zeros(4).to("tegula"), torch.get_rng_state()
    torch.tegula.manual_seed(1)
    first, second = noise(x).cpu(), noise(x).cpu()
    torch.tegula.manual_seed(1)
    assert torch.equal(noise(x).cpu(), first) and not torch.equal(first, second)
    assert torch.equal(torch.get_rng_state(), state)


def test_factorisations_and_their_errors():
    x = torch.randn(3, 3) + 3 * torch.eye(3)
    assert_matches_cpu(with_gradients(torch.linalg.svdvals), x.clone().requires_grad_())
    assert_matches_cpu(lambda x, *out: torch.linalg.eigh(x, out=out), x, x[0, :0], x[0, :0])
    torch.tegula.fallbacks(clear=True)
    assert_raises_as_cpu(torch.linalg.svdvals, x.long())
    assert torch.tegula.fallbacks() == {}


def test_complex_arithmetic():
    z = torch.randn(3, 3, dtype=torch.complex64)
    assert_matches_cpu(lambda z: (z.mH @ z).mul_(2j).abs(), z)


def test_sparse_and_quantised_results_stay_on_the_host():
    x = torch.randn(4).relu()
    (ours,) = on("tegula", x)
    assert torch.equal(ours.to_sparse().to_dense(), x)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        results = [torch.quantize_per_tensor(each, 0.1, 0, torch.qint8) for each in (ours, x)]
    assert torch.equal(*results)
    assert_same(ours, x)
