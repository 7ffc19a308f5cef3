import pytest

from fuzz import gradient_programs, indexing, product_programs, tile_programs
from fuzz.check import PRODUCT_TARGETS, TARGETS, check_model, report, shrink, with_random_choices
from fuzz.programs import generate


def case(seed, targets=TARGETS):
    target = targets[seed % len(targets)]
    return pytest.param(seed, target, marks=[pytest.mark.cuda] * (target == "cuda"))


def cases(plain, indexed):
    first = indexing.FIRST_SEED
    return [case(seed) for seed in [*range(plain), *range(first, first + indexed)]]


@pytest.mark.parametrize(("seed", "target"), cases(160, 8))
def test_a_random_program_is_right(seed, target):
    found = report(with_random_choices(generate(seed), seed), target)
    assert found is None, found


@pytest.mark.parametrize(("seed", "target"), cases(8, 1))
def test_a_random_tile_program_is_right(seed, target):
    found = report(tile_programs.generate(seed), target)
    assert found is None, found


@pytest.mark.parametrize(("seed", "target"), [case(seed, PRODUCT_TARGETS) for seed in range(30)])
def test_a_random_layer_is_right(seed, target):
    found = report(with_random_choices(product_programs.generate(seed), seed), target)
    assert found is None, found


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(("seed", "target"), [case(seed) for seed in range(40)])
def test_the_gradients_of_a_random_program_are_right(seed, target):
    """Most stop after the passes, since a backward's kernels take long to build."""
    program = with_random_choices(gradient_programs.generate(seed), seed)
    found = report(program, target, compiles=seed < 6)
    assert found is None, found


def test_random_tile_programs_are_traced_faithfully():
    for seed in [*range(8, 68), *range(indexing.FIRST_SEED, indexing.FIRST_SEED + 10)]:
        check_model(tile_programs.generate(seed))


def test_a_failure_shrinks_to_a_few_lines():
    def fails(program):
        try:
            program.function().reference(**program.arguments())
        except Exception:
            return False
        return any("softmax" in line.code for line in program.lines)

    programs = map(generate, range(1000))
    long = next(program for program in programs if len(program.lines) > 9 and fails(program))
    assert fails(shrink(long, fails))
    assert len(shrink(long, fails).lines) <= 3
