"""Python that a compiled loop could not follow is refused, with its line and the fix."""

import itertools
import linecache
import re
import textwrap

import numpy as np
import pytest

import tegula as tg
from fuzz import model

IN_PLACE = r"update (it )?in place"
USE_WHEN = r"tg\.when"

# The error must name each line that is marked with a `#`.
REFUSED = {
    "a running maximum that is rebound": (IN_PLACE, """
        m = x[0] + 0
        for i in tg.loop(3):  #
            m = tg.maximum(m, x[i])  #
    """),
    "a sum that starts as a Python number": (IN_PLACE, """
        total = 0.0
        for i in tg.parallel(3):  #
            total += x[i]  #
    """),
    "a swap of tensors": (IN_PLACE, """
        a, b = x[0] + 0, x[1] + 0
        for i in tg.loop(3):  #
            a += b  #
            a, b = b, a
    """),
    "a swap that only shows after the loop": (IN_PLACE, """
        a, b = x[0], x[1]
        for i in tg.loop(3):  #
            a, b = b, a
        return a
    """),
    "a swap inside a tuple": (IN_PLACE, """
        pair = (x[0], x[1])
        for i in tg.loop(3):  #
            pair = pair[::-1]
        return pair[0]
    """),
    "an offset that advances": ("from the loop variable", """
        offset = 0
        for i in tg.loop(3):  #
            x[i] += tg.view(x, (1, 3), (offset, 0))[0]  #
            offset += 1
    """),
    "a counter that first shows in the third iteration": ("`count`.* from the loop variable", """
        count = 0
        for i in tg.loop(4):  #
            x[i] = count // 2
            count += 1
    """),
    "enumerate": ("`k`.* from the loop variable", """
        for k, i in enumerate(tg.loop(4)):  #
            x[i] = k % 4 == 3
    """),
    "a float that decays": ("from the loop variable", """
        rate = [1.0]
        for i in tg.loop(3):  #
            x[i] = rate[0]  #
            rate[0] *= 0.5
    """),
    "a zero that changes its sign": ("from the loop variable", """
        zero = [0.0]
        for i in tg.loop(3):  #
            x[i] = zero[0]  #
            zero[0] = -zero[0]
    """),
    "a first-iteration flag": ("from the loop variable", """
        first = True
        for i in tg.loop(3):  #
            if first:
                x[i] = 0  #
            first = False
    """),
    "state of an outer loop that an inner one reads": ("from the loop variable", """
        rows = [0, 1]
        for i in tg.parallel(3):  #
            for j in tg.loop(3):
                with tg.when(j > i):
                    x[rows[0], j] = 1  #
            rows.reverse()
    """),
    "the previous loop variable": (IN_PLACE, """
        previous = 0
        for i in tg.loop(3):  #
            x[i] = previous  #
            previous = i
    """),
    "a count that is used after the loop": (IN_PLACE, """
        count = 0
        for i in tg.loop(3):  #
            count += 1
        return x * count
    """),
    "a number that the loop may or may not set": (IN_PLACE, """
        factor = 1
        for i in tg.loop(n[3]):  #
            factor = 2
        x *= factor  #
    """),
    "a flag that a branch sets": (IN_PLACE, """
        flag = False
        with tg.when(n[0] > 5):  #
            flag = True
        x += 1 if flag else 2  #
    """),
    "a name that a branch rebinds": (IN_PLACE, """
        y, z = x, x + 1
        with tg.when(n[0] > 5):  #
            y = z
        y *= 2  #
    """),
    "a tensor from a branch": (IN_PLACE, """
        with tg.when(n[0] > 5):  #
            y = x + 1
        x += y  #
    """),
    "a tensor from a parallel body that is returned": (IN_PLACE, """
        for i in tg.parallel(3):  #
            y = x[i] + 1
        return y
    """),
    "a view from an inner loop": (IN_PLACE, """
        for i in tg.parallel(3):
            for j in tg.loop(3):  #
                cell = x[i, j]
            cell += 1  #
    """),
    "the loop variable after the loop": (IN_PLACE, """
        for i in tg.loop(3):  #
            x[i] = 0
        x[i] = 1  #
    """),
    "a list of tiles": (IN_PLACE, """
        parts = [x[i] for i in tg.loop(3)]  #
        x[:2] = tg.stack(parts)  #
    """),
    "break": (USE_WHEN, """
        for i in tg.loop(3):  #
            x[i] = 1
            break
    """),
    "break from an inner loop": (USE_WHEN, """
        for i in tg.parallel(3):
            for j in tg.loop(3):  #
                break
    """),
    "return from a parallel body": (USE_WHEN, """
        for i in tg.parallel(3):  #
            return x
    """),
    "an exception that is caught outside the body": (USE_WHEN, """
        try:
            with tg.when(n[0] > 0):  #
                raise KeyError
        except KeyError:
            x += 1
    """),
    **{
        f"{jump} under a condition": ("opposite condition", f"""
        for i in tg.loop(3):
            with tg.when(i == 1):
                {jump}  #
            x[i] = 1
        """)
        for jump in ["break", "continue", "return x"]
    },
    **{
        line: (USE_WHEN, f"""
        for i in tg.loop(3):
            {line}  #
        """)
        for line in [
            "if i > 1: x[i] = 0", "if x[i, 0] > 1: x[i] = 0", "if n[i]: x[i] = 0",
            "while i < 2: pass", "x[i] = min(i, 1)", "x[i] = not i", "x[i] = 0 < i < 2",
            "x[i] = [4, 5, 6][i]", "x[i] = {0: 1}.get(i, 5)", "x[i] = i in (0, 1)",
            "x[i] = len(range(i))", "x[i] = float(i)", "x[i] = 1 if i * 0.5 else 2",
        ]
    },
    "if in place of with": (r"with tg\.when", """
        if tg.when(n[0] > 0):  #
            x[0] = 1
    """),
    "two loops in step": ("in the for or with statement", """
        for i, j in zip(tg.loop(3), tg.loop(3)):  #
            x[i, j] = 0
    """),
    "a count in a list": (IN_PLACE, """
        count = [0]
        for i in tg.loop(4):  #
            count[0] += 1  #
        x *= count[0]
    """),
    "a list that grows": (IN_PLACE, """
        seen = []
        for i in tg.parallel(4):  #
            seen.append(0)  #
        x *= len(seen)  #
    """),
    "a list that a later iteration measures": (IN_PLACE, """
        seen = []
        for i in tg.loop(4):  #
            x[i] = len(seen) // 2
            seen.append(0)  #
    """),
    "a list that is returned": (IN_PLACE, """
        seen = []
        with tg.when(n[0] > 5):  #
            seen += [1]  #
        return seen
    """),
    "an item that a branch sets": (IN_PLACE, """
        state = {"k": 4}
        with tg.when(n[0] > 5):  #
            state["k"] = 9  #
        x *= state["k"]  #
    """),
    "a key that a branch adds": (IN_PLACE, """
        state = {}
        with tg.when(n[0] > 5):  #
            state.update(k=9)  #
        x *= state.get("k", 1)  #
    """),
    "an attribute that a helper sets": (IN_PLACE, """
        class State:
            k = 1
            def bump(self):
                self.k = 2  #
        state = State()
        for i in tg.loop(n[3]):  #
            state.bump()
        x *= state.k  #
    """),
    "a global that a branch sets": (IN_PLACE, """
        global mode
        mode = "a"
        with tg.when(n[0] > 5):  #
            mode = "bb"  #
        x *= len(mode)  #
    """),
    "a closure that counts": (IN_PLACE, """
        count = 0
        def tick():
            nonlocal count
            count += 1  #
            return count // 3
        for i in tg.loop(4):  #
            x[i] = tick()
    """),
    "a string that a branch rebinds": (IN_PLACE, """
        name = "a"
        with tg.when(n[0] > 5):  #
            name = "bb"  #
        x *= len(name)  #
    """),
    **{
        line: (IN_PLACE, f"""
        {line}  #
        """)
        for line in [
            "x *= len([0 for i in tg.loop(4)])", "x *= len({0: 1 for i in tg.loop(n[3])})",
            "x *= sum(1 for i in tg.loop(4))", "x *= len(list(tg.loop(4)))",
            "x *= len([*tg.parallel(4)])",
        ]
    },
    "a method that C code calls": (IN_PLACE, """
        seen = []
        for i in tg.loop(4):  #
            list(map(seen.append, [1]))  #
        x *= len(seen)
    """),
    "zip with a list": (IN_PLACE, """
        for i, weight in zip(tg.loop(4), [0, 0, 2, 2]):  #
            x[i] *= weight
    """),
    "an iterator that the body advances": (IN_PLACE, """
        weights = (k // 2 for k in range(4))
        for i in tg.loop(4):  #
            x[i] *= next(weights)
    """),
    "an iterator that a branch advances": (IN_PLACE, """
        weights = iter([1, 2])
        with tg.when(n[0] > 5):  #
            next(weights)  #
        x *= next(weights)  #
    """),
    **{
        f"{call} that is never entered": (f"never entered.*`{fix} tg", f"""
        tg.{call}  #
        x += 1
        """)
        for call, fix in
        [("when(n[0] > 5)", "with"), ("loop(3)", "for i in"), ("parallel(3)", "for i in")]
    },
    "a loop that is run twice": ("in the for or with statement", """
        rows = tg.loop(3)  #
        for i in rows:
            x[i] += 1
        for i in rows:
            x[i] += 1
    """),
}  # fmt: skip

# Each must do what Python does with real loops.
ACCEPTED = {
    "augmented assignment to a tensor from outside": """
        total = x[0] + 0
        for i in tg.loop(1, 4):
            total += x[i]
            total *= 2
        x[0] = total
    """,
    "names that each iteration sets before it reads them": """
        t = x + 1
        for i in tg.loop(3):
            t, offset = x[i], 0
            t = t * 2
            for column in range(2):
                x[i, offset] = t[column]
                offset += 1
            i += 1
            x[i] += i
    """,
    "Python loops around and inside compiled ones": """
        for k in range(2):
            for i in tg.parallel(3):
                for column in range(k + 1):
                    x[i, column] += k + 1
            for i in tg.loop(3):
                for column in range(3):
                    x[i, column] *= column
        for column in range(2):
            x[3] += column
    """,
    "jumps that belong to a Python loop in a branch": """
        for i in tg.loop(4):
            with tg.when(n[i] > 1):
                for column in range(3):
                    if column == 1:
                        continue
                    x[i, column] = 0
                    if column == 2:
                        break
    """,
    "containers and objects that an iteration makes for itself": """
        class Pair:
            def __init__(self, a):
                self.items = [a]

        for i in tg.loop(4):
            pair, sizes = Pair(x[i]), {}
            for k, weight in zip(range(2), [2, 3]):
                pair.items.append(x[i] * weight)
                sizes[k] = len(sizes)
            with tg.when(i > 0):
                x[i] = sum(pair.items) + sum(size for size in sizes.values())
    """,
    "state that a body only reads, puts back, or leaves to be replaced": """
        weights, stack, last = {"a": [2, 3]}, [1], [0]
        for i in tg.loop(4):
            stack.append(max(weights["a"]))
            last[0] = 5
            x[i] *= stack[-1] + last[0]
            stack.pop()
        last[0] = 7
        x += len(stack) + last[0] + sum(weights["a"])
    """,
    "whole loops in a generator that is collected": """
        def totals():
            for row in range(2):
                total = x[row, 0] * 0
                for j in tg.loop(3):
                    total += x[row, j]
                yield total

        x[3] = sum(totals())
    """,
    "continue and if on what tracing knows": """
        for i in tg.loop(3):
            if x.shape[1] == 3:
                x[i] += 1
                continue
            x[i] = 0
    """,
    "helpers that loop, branch and return": """
        def total(row):
            result = row[0] * 0
            for j in tg.loop(3):
                with tg.when(j != 1):
                    result += row[j]
            return result

        for i in tg.parallel(4):
            with tg.when(i > 0):
                x[i] = total(x[i]) + total(x[i] * 2)
    """,
    "a generator of tiles": """
        def rows(t):
            for i in tg.loop(t.shape[0]):
                yield i, t[i]

        for i, row in rows(x):
            row += i
    """,
    "sizes that turn out equal in the middle of a body": """
        for i in tg.loop(2):
            for a, b in tg.parallel((x.shape[0], x.shape[1]), 8):
                tile = tg.view(x, (8, 8), (a, b))
                tile += tg.sum(tg.view(x * 0 + 1, (8, 16), (0, n[3])), 1, True)
            x[...] = x % 5 - tg.full((4, 3), i, dtype=x.dtype)
    """,
    "a size that turns out to be zero in the middle of a body": """
        empty = x[4:]
        for i in tg.loop(2):
            for a in tg.parallel(empty.shape[0], 8):
                tg.view(empty, (8, 3), (a, 0))[...] = tg.sum(tg.view(x, (8, 3), (a, i)), 1, True)
            empty[...] = tg.zeros((0, 3), dtype=x.dtype)
            x[i] += int(x.shape[0])
    """,
    "bad indices in bodies that do not run": """
        with tg.when(x.shape[0] > 10):
            x[10] = 1
        for i in tg.loop(n[3]):
            x[10] = 1
        for i in tg.parallel(4):
            with tg.when(i > 0):
                x[i, i - 1] += tg.view(n, (1,), (i - 1,))[0]
    """,
}

_files = itertools.count()


def source_of(body):
    return "def f(x, n):\n" + textwrap.indent(textwrap.dedent(body).strip(), "    ") + "\n"


def function_of(body, has_file=True):
    source, file = source_of(body), f"<program {next(_files)}>"
    if has_file:
        linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
    names = {"tg": tg}
    exec(compile(source, file, "exec"), names)
    return tg.jit(names["f"], dynamic=True), file


def arguments():
    return {"x": np.arange(12.0).reshape(4, 3), "n": np.array([1, 2, 3, 0])}


@pytest.mark.parametrize("case", REFUSED)
def test_it_is_refused_with_its_lines_and_the_fix(case):
    fix, body = REFUSED[case]
    function, file = function_of(body)
    marked = {k + 1 for k, line in enumerate(source_of(body).split("\n")) if line.endswith("#")}
    for run in (function, function.reference):
        given = arguments()
        with pytest.raises(tg.TraceError, match=fix) as caught:
            run(**given)
        assert set(map(int, re.findall(rf"{file}:(\d+)", str(caught.value)))) >= marked
        assert (given["x"] == arguments()["x"]).all()
    assert tg.neg.reference(np.ones(1)) == -1  # no trace was left open


@pytest.mark.parametrize("jump", ["break", "continue", "return x"])
def test_a_jump_is_refused_even_without_the_source_file(jump):
    function, _ = function_of(REFUSED[f"{jump} under a condition"][1], has_file=False)
    with pytest.raises(tg.TraceError, match="opposite condition"):
        function.reference(**arguments())


@pytest.mark.parametrize("has_file", [True, False])
@pytest.mark.parametrize("case", ACCEPTED)
def test_it_is_accepted_and_does_what_python_would(case, has_file):
    given, expected = arguments(), arguments()
    model.run(source_of(ACCEPTED[case]), expected)
    function_of(ACCEPTED[case], has_file)[0].reference(**given)
    assert given["x"].tolist() == expected["x"].tolist() != arguments()["x"].tolist()


def test_a_loop_body_is_traced_twice_and_a_branch_once():
    seen = []

    @tg.jit
    def f(x):
        for _ in tg.parallel(100):
            seen.append("parallel")
            for _ in tg.loop(0):
                seen.append("loop")
        with tg.when(x[0] > 0):
            seen.append("when")

    f.reference(np.ones(1))
    assert seen == ["parallel", "loop", "loop"] * 2 + ["when"]


def test_control_flow_needs_jit():
    for statement in (tg.parallel, tg.loop, tg.when):
        with pytest.raises(tg.TraceError, match=r"@tg\.jit"):
            statement(1)
