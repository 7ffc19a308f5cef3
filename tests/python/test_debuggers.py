"""Tracing watches Python's instructions, and so do debuggers, profilers and coverage tools."""

import cProfile
import io
import pdb
import sys

import numpy as np
import pytest

import tegula as tg

X = np.ones(1)


class Program:
    def __init__(self, interlude=lambda: None):
        self.k, self.interlude = 2, interlude

    def helper(self):
        return self.k

    def run(self, x):
        self.interlude()
        y = x + 0
        return y * self.helper()

    def follows_a_change(self, function):
        self.k += 1
        return function.reference(X) == self.k


@pytest.fixture(autouse=True)
def outer_tools():
    trace, profile = sys.gettrace(), sys.getprofile()
    yield
    sys.settrace(trace)
    sys.setprofile(profile)


@pytest.mark.parametrize(
    ("install", "installed"), [(sys.settrace, sys.gettrace), (sys.setprofile, sys.getprofile)]
)
def test_a_tool_sees_what_it_would_without_jit(install, installed):
    def events_of(function):
        events = []

        def tool(frame, event, _):
            if frame.f_code.co_name in ("run", "helper") and not event.startswith("c_"):
                events.append((event, frame.f_lineno))
            return tool

        install(tool)
        function(X)
        assert installed() is tool
        install(None)
        return events

    program = Program()
    function = tg.jit(program.run)
    assert events_of(function.reference) == events_of(program.run) != []
    assert program.follows_a_change(function)


@pytest.mark.parametrize("tool", [None, lambda *_: None])
def test_a_tool_may_start_or_stop_during_a_trace(tool):
    program = Program(lambda: sys.settrace(tool))
    function = tg.jit(program.run)
    function.reference(X)
    assert sys.gettrace() is tool
    assert program.follows_a_change(function)


def test_a_profiler_counts_the_traced_calls():
    program = Program()
    function = tg.jit(program.run)
    with cProfile.Profile() as profile:
        function.reference(X)
    calls = {entry.code: entry.callcount for entry in profile.getstats()}
    assert calls[Program.helper.__code__] == 1
    assert program.follows_a_change(function)


def debugger(commands):
    # `breakpoint()` uses sys.monitoring where pdb can.
    options = {"backend": "monitoring"} if sys.version_info >= (3, 14) else {}
    return pdb.Pdb(
        stdin=io.StringIO(commands), stdout=io.StringIO(), nosigint=True, readrc=False, **options
    )


def test_a_debugger_steps_through_a_trace():
    session = debugger("next\np y.shape\nnext\np y.shape\ncontinue\n")
    program = Program(session.set_trace)
    function = tg.jit(program.run)
    assert function.reference(X) == 2
    assert "(1,)" in session.stdout.getvalue()
    program.k = 3
    session.stdin = io.StringIO("continue\n")
    assert function.reference(X) == 3


def test_a_function_that_is_first_called_at_a_prompt_is_guarded():
    program = Program()
    function = tg.jit(program.run)
    session = debugger("p function.reference(X).item()\ncontinue\n")
    session.set_trace()
    assert program.follows_a_change(function)
    assert "(Pdb) 2.0" in session.stdout.getvalue()
