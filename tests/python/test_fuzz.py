import pytest

from fuzz.check import report, shrink
from fuzz.programs import generate
from tegula._core import supported_isas


@pytest.mark.parametrize("seed", range(150))
def test_a_random_program_is_right(seed, monkeypatch):
    monkeypatch.setenv("TEGULA_ISA", supported_isas()[seed % len(supported_isas())])
    found = report(generate(seed))
    assert found is None, found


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
