"""Updates of a part of an argument are done in place, and custom operators write without copies."""

import re

import pytest
import torch

import tegula.torch

from .checks import check, compiled, plan_counts

ROWS = 4099
SOME = torch.tensor([5, 4000, 5, 17])
PLACES = SOME[:, None].expand(4, 6)


def has_copy(report):
    """Whether any temporary or output is as long as the argument."""
    explained = "".join(plan.explain() for graph in report.graphs for plan in graph.plans)
    return bool(re.search(rf"(temporary|output) \d+ \((b?float)\d+\[[^]]*{ROWS}", explained))


def assign(cache, where, value):
    cache[where] = value


def through_views(cache, x):
    cache[1, 2:4] = x[0, :2]
    cache.view(-1)[7:9] += 1
    cache.t()[3, 10:14].zero_()
    cache.split(1000)[2][:4][SOME % 4, 1] = 2.0
    cache.unsqueeze(0)[0, 20:28:2] *= x
    cache[30:33] = cache[31:34].clone()


def swap_rows(cache, x):
    cache[SOME[:2]] = cache[SOME[1::2]]
    cache[40] = cache[0]


UPDATES = {
    "index_copy": lambda cache, x: cache.index_copy_(0, SOME[1:], x[1:]),
    "index_put": lambda cache, x: assign(cache, SOME[1:], x[1:]),
    "accumulate": lambda cache, x: cache.index_put_((SOME, -SOME % 6), x[:, 0], accumulate=True),
    "index_add": lambda cache, x: cache.index_add_(0, SOME, x, alpha=2),
    "index_fill": lambda cache, x: cache.index_fill_(0, -SOME, 3),
    "index_reduce": lambda cache, x: cache.index_reduce_(0, SOME, x, "mean", include_self=False),
    "scatter": lambda cache, x: cache.scatter_(0, PLACES[1:], x),
    "scatter_add": lambda cache, x: cache.scatter_add_(0, PLACES, x),
    "scatter_reduce": lambda cache, x: cache.scatter_reduce_(0, PLACES, x, "amax"),
    "put": lambda cache, x: cache.put_(-SOME, x[:, 0], accumulate=True),
    "slice": lambda cache, x: assign(cache, slice(7, 11), x),
    "diagonal": lambda cache, x: cache.diagonal(-9).add_(x[0]),
    "views": through_views,
    "own rows": swap_rows,
}


@pytest.mark.filterwarnings("ignore:index_reduce")
def test_each_kind_of_update_touches_only_what_it_writes():
    def update_each(caches, x):
        before = [cache[:20].sum(0) for cache in caches]
        for cache, update in zip(caches, UPDATES.values(), strict=True):
            update(cache, x)
        return before, [cache[:20].sum(0) for cache in caches]

    report = check(update_each, [torch.randn(ROWS, 6) for _ in UPDATES], torch.randn(4, 6))
    assert not has_copy(report)


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_cache_with_gaps_is_written_and_returned(dynamic):
    def update(cache, position, x):
        cache[:, :, position : position + x.shape[2]] = x
        cache.index_copy_(2, torch.tensor([0]), 2 * x[:, :, :1])
        return cache[:, 1]

    run = compiled(update, dynamic=dynamic)
    ours, theirs = (torch.zeros(2, 2, 3, ROWS, 5)[:, 0].transpose(0, 1) for _ in range(2))
    for position in (3, 9):
        x = torch.randn(3, 2, 2, 5)
        result = run(ours, position, x)
        assert torch.equal(result, update(theirs, position, x)) and torch.equal(ours, theirs)
        assert result.data_ptr() == ours[:, 1].data_ptr()
    assert not has_copy(tegula.torch.report())


def test_sums_of_halves_still_round_once():
    cache, ones = torch.full((ROWS, 2), 256.0).bfloat16(), torch.ones(8, 2).bfloat16()
    compiled(lambda cache: cache.index_add_(0, torch.full((8,), 3), ones))(cache)
    assert cache[2:5, 0].tolist() == [256, 264, 256]


def test_what_the_backward_saved_keeps_its_value():
    def step(w, cache, x):
        cache[2] = x
        return (w * cache.clone()).sum()

    w, cache = torch.ones(5, 3, requires_grad=True), torch.zeros(5, 3)
    run = compiled(step)
    losses = [run(w, cache, torch.full((3,), value)) for value in (1.0, 10.0)]
    sum(losses).backward()
    assert w.grad[:, 0].tolist() == [0, 0, 11, 0, 0]


def test_a_write_between_fallbacks_is_seen_by_the_later_one_only():
    def update(cache, x):
        before = torch.linalg.det(cache[:3])
        cache[SOME[:1] % 3] = x
        return before, torch.linalg.det(cache[:3])

    report = check(update, torch.randn(ROWS, 3), torch.randn(1, 3), strict=False)
    assert not has_copy(report)


def test_a_bad_position_is_an_error():
    run = compiled(lambda cache, i, x: cache.index_copy_(0, i, x))
    with pytest.raises(IndexError, match="index_copy_"):
        run(torch.zeros(9, 2), torch.tensor([9]), torch.ones(1, 2))


ADDRESSES = []


@torch.library.custom_op("tegula_test::add_to", mutates_args=["target"])
def add_to(target: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
    ADDRESSES.append(target.data_ptr())
    return target.add_(x).sum()


add_to.register_fake(lambda target, x: x.new_empty(()))


@torch.library.custom_op("tegula_test::bump_and_read", mutates_args=["target"])
def bump_and_read(target: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
    target.add_(1)
    return x.clone()


bump_and_read.register_fake(lambda target, x: torch.empty_like(x))


def test_a_custom_operator_writes_the_arguments_own_memory():
    def update(cache, x):
        before, made = cache[1].sum(), x * 2
        kept = made + 1
        totals = add_to(cache[1], x), add_to(cache[4:6], x), add_to(made, x)
        return before, kept, made, totals, cache[:6].sum(0)

    run, x = compiled(update, strict=False), torch.randn(6)
    for start in (0, 8):
        ours = torch.randn(ROWS + 10, 6)[start:][:ROWS]
        theirs, ADDRESSES[:] = ours.clone(), []
        results = run(ours, x)
        assert [each.data_ptr() for each in (ours[1], ours[4:6], results[2])] == ADDRESSES
        torch.testing.assert_close((results, ours), (update(theirs, x), theirs))
    assert {each.op for each in tegula.torch.report().fallbacks} == {"tegula_test.add_to.default"}


@pytest.mark.parametrize(
    "update",
    [
        lambda a, b: torch._foreach_mul_([a, a], 2),
        lambda a, b: torch._foreach_add_([a, b], [b, a]),
        lambda a, b: torch._foreach_add_([a[:2], b[:2]], [b[2:], a[1:3]]),
        lambda a, b: bump_and_read(a, a),
        lambda a, b: bump_and_read(a[1:], a[:2]),
    ],
)
def test_an_operator_that_takes_a_tensor_twice_sees_its_own_write(update):
    check(update, torch.randn(4), torch.randn(4), strict=False)


def test_parts_of_one_tensor_that_lie_apart_stay_in_the_plan():
    def update(flat):
        torch._foreach_addcmul_([flat[:2], flat[2:4]], [flat[4:], flat[4:]], [flat[4:], flat[4:]])

    check(lambda flat: torch._foreach_mul_([flat[:2], flat[2:]], 2), torch.randn(6))
    check(update, torch.randn(6))


def test_a_custom_write_to_a_part_of_a_view_lands_where_it_should():
    def update(cache, x):
        return add_to(cache[1], x), add_to(cache[4:6], x)

    cache = torch.zeros(10, 2)
    compiled(update, strict=False)(cache[3:], torch.ones(2))
    assert cache[:, 0].nonzero().flatten().tolist() == [4, 7, 8]


def test_our_operators_write_within_the_plan():
    def step(h, residual, gamma, norms):
        rstd = torch.ops.tegula.add_rms_norm(h + 1, residual, gamma, out_y=h, out_sum=residual)[2]
        torch.ops.tegula.softmax(h, out=norms[2:5])
        return h * rstd

    tensors = (torch.randn(shape) for shape in [(3, 8), (3, 8), (8,), (ROWS, 8)])
    report = check(step, *tensors)
    assert plan_counts(report) == [1] and not has_copy(report)


def test_a_token_reads_only_the_filled_part_of_a_cache():
    """The rest holds NaNs, which any product with them would spread. A group's heads are not
    repeated in memory either."""

    def attend(q, keys, values, position, k, v):
        keys.index_copy_(2, position, k)
        values.index_copy_(2, position, v)
        shared = (x[:, :, None].expand(1, 2, 3, -1, 8).flatten(1, 2) for x in (keys, values))
        mask = torch.arange(keys.shape[2]) <= position
        return torch.nn.functional.scaled_dot_product_attention(q, *shared, mask[None])

    q, caches, new = (
        torch.randn(1, 6, 1, 8),
        torch.randn(2, 1, 2, ROWS, 8),
        torch.randn(2, 1, 2, 1, 8),
    )
    with torch.no_grad():
        expected = attend(q, *caches.clone(), torch.tensor([100]), *new)
        caches[..., 128:, :] = torch.nan
        actual = compiled(attend)(q, *(x.clone() for x in caches), torch.tensor([100]), *new)
    torch.testing.assert_close(actual, expected)
    assert not has_copy(tegula.torch.report())
