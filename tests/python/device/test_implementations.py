"""An operator's list of implementations, and the machines that choose from it."""

import os

import pytest
import torch
import torch.nn.functional as F

import tegula as tg
from device.calls import assert_matches_cpu, no_new_kernels, on
from device.processes import import_device, in_new_process

aten = torch.ops.aten
GELU = aten.gelu.default


def ran(function, *values, **tolerances):
    """The calls that it makes, once the results are found right."""
    assert_matches_cpu(function, *values, **tolerances)
    ours = on("tegula", *values)
    with torch.tegula.record_calls() as calls:
        function(*ours)
    return calls


def names(calls, op):
    return [call.implementation for call in calls if call.op == op.name()]


def scatter(x):
    torch.use_deterministic_algorithms(True)
    try:
        return x.scatter_add(0, x.long() * 0, x)
    finally:
        torch.use_deterministic_algorithms(False)


def upsample(x):
    return F.interpolate(x, scale_factor=2)


@pytest.mark.filterwarnings("ignore:.*runs on the host")
@pytest.mark.parametrize(
    ("machine", "op", "function", "implementation"),
    [
        ("auto", aten.cat.default, lambda x: torch.cat([x] * 5), "copies"),
        ("auto", aten.cat.default, lambda x: torch.cat([x] * 2), "plan"),
        ("auto", aten.upsample_nearest2d.default, upsample, "plan"),
        (
            "auto",
            aten.upsample_nearest2d.default,
            lambda x: upsample(x.permute(0, 3, 1, 2)),
            "channels-last plan",
        ),
        (
            "auto",
            aten.index_fill_.int_Scalar,
            lambda x: x.index_fill_(3, x[0, 0, 0, :1].long(), 0),
            "in-place plan",
        ),
        ("auto", aten.nonzero.default, torch.nonzero, "steps"),
        ("auto", aten._linalg_svd.default, torch.linalg.svdvals, "host"),
        ("cuda:sm_90", aten.scatter_add.default, scatter, "host"),
    ],
)
def test_each_of_our_own_runs_where_it_fits(option, machine, op, function, implementation):
    option("machine", machine)
    assert implementation in torch.tegula.implementations(op)
    assert names(ran(function, torch.rand(2, 3, 4, 16)), op) == [implementation]


def test_the_first_that_fits_the_named_machine_runs(implements, option):
    def gelu(x):
        return x * 0.5 * (1 + tg.erf(x * 0.5**0.5))

    @implements(GELU, when=lambda machine, x, **options: "avx2" in machine.features)
    def on_avx2(x):
        return gelu(x)

    @implements(GELU, when=lambda machine, x: machine.generation >= 89)
    def from_ada(x):
        return gelu(x)

    @implements(
        GELU, when=lambda machine, x: machine.generation == 90 and machine.driver >= (12, 4)
    )
    def on_hopper(x):
        return gelu(x)

    assert torch.tegula.implementations(GELU)[:3] == ["on_hopper", "from_ada", "on_avx2"]
    expected = {
        "cuda:sm_90@12.10": "on_hopper",
        "cuda:sm_90@12.2": "from_ada",
        "cuda:sm_90": "from_ada",
        "cuda:sm_80@13.0": "plan",
    }
    if torch.tegula.memory_kind() == "host":
        expected |= {"cpu:zen3": "on_avx2", "cpu:generic": "plan"}
    for machine, implementation in expected.items():
        option("machine", machine)
        assert names(ran(F.gelu, torch.randn(5, 7)), GELU) == [implementation]


def test_a_condition_may_turn_on_any_size_or_number(implements):
    op = aten.leaky_relu.default

    @implements(op, when=lambda machine, x, slope=0.01: x.shape[-1] == 64 and slope < 0.5)
    def narrow(x, slope=0.01):
        return tg.maximum(x, x * slope)

    for width, slope, is_own in (
        (80, 0.2, False),
        (64, 0.2, True),
        (64, 0.7, False),
        (80, 0.2, False),
    ):
        calls = ran(F.leaky_relu, torch.randn(3, width), slope)
        assert (names(calls, op) == ["narrow"]) == is_own
    x = torch.randn(5, 64)
    with no_new_kernels():
        assert names(ran(F.leaky_relu, x, 0.3), op) == ["narrow"]
    assert names(ran(F.leaky_relu_, x, 0.3), aten.leaky_relu_.default) == ["narrow"]
    assert names(ran(lambda x: aten.leaky_relu.out(x, 0.3, out=x), x), op) == ["narrow"]


def test_an_implementation_sees_the_python_state_of_each_call(implements):
    scale = [2.0]

    @implements(aten.neg.default)
    def scaled(x):
        return x * scale[0]

    x = torch.ones(3).to("tegula")
    assert (-x).tolist() == [2.0] * 3
    scale[0] = 3.0
    assert (-x).tolist() == [3.0] * 3


def test_an_error_in_an_implementation_or_its_condition_is_not_hidden(implements):
    x = torch.ones(3).to("tegula")
    implements(GELU)(lambda x: x.no_such_method())
    with pytest.raises(AttributeError):
        F.gelu(x)
    implements(GELU, when=lambda machine, x: x[0].item() > 0)(lambda x: x)
    with pytest.raises(RuntimeError, match="meta"):
        F.gelu(x)


@pytest.mark.parametrize(
    ("op", "message"),
    [
        (aten.gelu, "must be an overload"),
        (aten.linear.default, "made of other operators"),
        (aten.view.default, "has no list"),
        (aten.gelu_.default, "write to none"),
        (aten.native_dropout.default, "no random numbers"),
    ],
)
def test_an_operator_that_would_never_use_one_is_refused(implements, op, message):
    with pytest.raises((TypeError, ValueError), match=message):
        implements(op)


@pytest.mark.parametrize("name", ["hopper", "cuda:sm_90@12", "cpu:pentium", 90])
def test_an_unknown_machine_is_refused(name):
    with pytest.raises(ValueError, match="machine|processor"):
        torch.tegula.set_option("machine", name)
    assert torch.tegula.get_option("machine") == "auto"


def test_records_nest_and_end():
    x = torch.ones(3).to("tegula")
    with torch.tegula.record_calls() as outer:
        with torch.tegula.record_calls() as inner:
            x.exp()
        x.neg()
    x.abs()
    assert [[call.op for call in calls] for calls in (inner, outer)] == [
        ["aten::exp"],
        ["aten::exp", "aten::neg"],
    ]


@pytest.mark.parametrize("isa", ["amx-model", "generic"])
@in_new_process(TEGULA_MEMORY="host")
def test_a_record_shows_the_unit_that_a_plan_chose(isa):
    os.environ["TEGULA_ISA"] = isa
    import_device()
    (call,) = ran(torch.mm, *torch.ones(2, 32, 32, dtype=torch.bfloat16))
    assert any("on AMX" in step.schedule for step in call.steps) == (isa == "amx-model")
