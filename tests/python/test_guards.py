"""A jit function follows the Python state that it reads, as the plain function does."""

import gc
import textwrap
import threading
import weakref

import numpy as np
import pytest

import tegula as tg

PRELUDE = """
import collections, contextvars, dataclasses, enum, functools, itertools, math, operator, os
import random, threading, types
import numpy as np
class Box:
    k = 2
box = Box()
"""

# What is set up, what the function multiplies by, and the changes that are then made one by one.
CHANGES = {
    "global": ("k = 2", "k", "k = 3 | k = 3.5 | k = 2"),
    "sign of zero": ("k = 0.0", "math.copysign(1, k)", "k = -0.0"),
    "type alone": ("k = 1", "len(repr(k))", "k = True | k = 1.0"),
    "shadowed built-in": ("", "abs(-2)", "abs = lambda v: 7 | del abs"),
    "closure": ("""
        def make(k):
            def put(value):
                nonlocal k
                k = value
            return (lambda: k), put
        get, put = make(2)""", "get()", "put(3) | put(4)"),
    "helper": ("def g(): return 2", "g()", "def g(): return 3 | g.__code__ = (lambda: 4).__code__"),
    "helper of a helper": ("k = 2\ndef h(): return k\ndef g(): return h()", "g()", "k = 3"),
    "defaults": ("def g(a=2, *, b=1): return a * b", "g()",
                 "g.__defaults__ = (3,) | g.__kwdefaults__['b'] = 2"),
    "attribute": ("", "box.k", "Box.k = 3 | box.k = 4 | vars(box)['k'] = 5 | del box.k"),
    "store that Python has specialised": ("""
        def put(to, k): to.k = k
        put(box, 2)
        for _ in range(999): put(Box(), 0)""", "box.k",
        "put(box, 3) | [put(box, 4) for _ in range(999)] | put(box, 5)"),
    "another instance": ("box.k = 5", "box.k", "box = Box() | box.__dict__ = {'k': 7}"),
    "base class": ("class Sub(Box): pass\nbox = Sub()", "box.k", "Box.k = 3 | Sub.k = 4"),
    "class of an instance": ("class Other: k = 9", "box.k", "box.__class__ = Other"),
    "method": ("Box.get = lambda self: self.k", "box.get()", "box.k = 3 | Box.get = lambda _: 4"),
    "property": ("Box.p = property(lambda self: self.k + 1)", "box.p",
                 "box.k = 3 | Box.p.fget.__code__ = (lambda self: 9).__code__"),
    "cached property": ("""
        class Lazy(Box):
            @functools.cached_property
            def p(self): return self.k
        box = Lazy()""", "box.p", "box.p = 3 | box.k = 4; del box.p"),
    "super": ("""
        class Sub(Box):
            def get(self): return super().k
        box = Sub()""", "box.get()", "Box.k = 3"),
    "__call__": ("Box.__call__ = lambda self: self.k", "box()", "Box.__call__ = lambda self: 3"),
    "operator": ("Box.__neg__ = lambda self: 2", "-box", "Box.__neg__ = lambda self: 3"),
    "__getattr__": ("d = {'a': 2}\nBox.__getattr__ = lambda _, name: d[name]", "box.a",
                    "d['a'] = 3 | box.a = 4"),
    "getattr": ("", "getattr(box, 'a', 2) + hasattr(box, 'b')", "box.a = 3 | box.b = 0"),
    "attrgetter": ("b = Box(); b.a = 2", "operator.attrgetter('a')(b)", "b.a = 3"),
    "slots": ("class S: __slots__ = ('k',)\ns = S(); s.k = 2", "s.k", "s.k = 3"),
    "namespace": ("n = types.SimpleNamespace(k=2)", "n.k", "n.k = 3"),
    "module": ("m = types.ModuleType('m'); m.k = 2", "m.k", "m.k = 3"),
    "dataclass": ("c = dataclasses.make_dataclass('C', ['k'])(2)",
                  "dataclasses.replace(c).k + dataclasses.asdict(c)['k']", "c.k = 3"),
    "enum": ("E = enum.Enum('E', 'a b'); e = E.a", "e.value", "e = E.b"),
    "nested containers": ("d = {'a': [1, ({'b': 2},)]}", "d['a'][-1][0]['b']",
                          "d['a'][1][0]['b'] = 3 | d['a'].append([{'b': 4}])"),
    "missing key": ("d = {}", "d.get('a', 2) + ('b' in d)", "d['a'] = 3 | d['b'] = 0"),
    "setdefault": ("d = {'a': 2}", "d.setdefault('a', 1)", "d['a'] = 3"),
    "length and truth": ("v = []", "len(v) + (5 if v else 1)", "v.append(0) | v.append(0)"),
    "sum of a list": ("v = [1, 2]", "sum(v)", "v[0] = 5 | v.pop()"),
    "comprehension": ("v = [box, Box()]", "sum([b.k for b in v]) + sum(b.k for b in v)",
                      "box.k = 3 | v.pop()"),
    "order of a dict": ("d = {'a': 2, 'b': 3}", "[*d.values()][0]", "d['a'] = d.pop('a')"),
    "OrderedDict": ("d = collections.OrderedDict(a=2, b=3)", "[*d.values()][0]",
                    "d.move_to_end('a')"),
    "view of a dict": ("d = {'a': 2}; v = d.values()", "sum(v)", "d['b'] = 1"),
    "comparison": ("v = [[1]]", "2 + (v == [[1]])", "v[0][0] = 2"),
    "spread": ("v, d = [1], {'b': 2}", "(lambda a, b: a + b)(*v, **d)", "v[0] = 2 | d['b'] = 5"),
    "slice": ("v = [1, 2, 3]", "v[1:][0]", "v[1] = 5"),
    "set": ("s = {1}", "2 + (2 in s)", "s.add(2)"),
    "deque": ("q = collections.deque([2])", "q[0]", "q.appendleft(3)"),
    "format": ("v = [1]", "len(f'{v}')", "v.append(2)"),
    "partial": ("p = functools.partial(lambda a: a.k, a=box)", "p()", "box.k = 3"),
    "callback of C code": ("k = 2", "sum(map(lambda a: a * k, (1, 2)))", "k = 3"),
    "method as a callback": ("d = {'a': 2}", "sum(map(d.get, 'a'))", "d['a'] = 3"),
    "partial of a built-in": ("v = [2]; p = functools.partial(sum, v)", "p()", "v.append(1)"),
    "NumPy's function": ("v = [2]", "int(np.prod(v))", "v.append(3)"),
    "match": ("""
        def g():
            match b:
                case Box(k=2): return 5
            return 6
        b = Box()""", "g()", "b.k = 3"),
    "after an exception": ("""
        def g():
            try: return {}[0]
            except KeyError: return box.k""", "g()", "box.k = 3"),
    "long code": ("def g():\n" + "".join(f" hasattr(box, 'k') or a{i}\n" for i in range(300))
                  + " box.n += 1\n return box.k\nbox.n = 0", "g()", "box.k = 3"),
    "element of an array": ("w = np.ones(3)", "float(w[1])", "w[1] = 3"),
    "sum of an array": ("w = np.ones(3)", "float(w.sum())", "w[1] = 3"),
    "shape of an array": ("w = np.ones(3)", "w.shape[0] + len(w)", "w = np.ones(4)"),
    "environment": ("", "int(os.environ.get('TEST_FACTOR', 2))",
                    "os.environ['TEST_FACTOR'] = '3' | del os.environ['TEST_FACTOR']"),
    "thread-local": ("t = threading.local(); t.k = 2", "t.k", "t.k = 3"),
    "context variable": ("c = contextvars.ContextVar('c', default=2)", "c.get()", "c.set(3)"),
    "state that is put back": ("""
        def g():
            old, box.k = box.k, 10
            try: return box.k + old
            finally: box.k = old
        box.k = 2""", "g()", "box.k = 3"),
}  # fmt: skip

# Each is the body of a function that changes state which it depends on.
STATEFUL = {
    "counter": "box.k += 1; return box.k",
    "counter that is read first": "k = box.k; box.k = k + 1; return k",
    "length of a log": "log.append(0); return len(log)",
    "stack": "return stack.pop()",
    "sum of counts": "counts['a'] += 1; return sum(counts.values())",
    "first call": "first, box.k = box.k == 2, 0; return 5 if first else 7",
    "iterator": "return next(numbers)",
    "random": "return chance.random()",
    "NumPy's random": "return float(generator.random())",
}
# These change state too, but nothing depends on it.
HARMLESS = {
    "count": "global calls; calls += 1",
    "count spelt out": "box.k = box.k + 1",
    "count in a dict": "counts['b'] = counts.get('b', 0) + 1",
    "count in a Counter": "counts['c'] += len(stack)",
    "log": "log.append(0); box.last = 1",
    "scratch list": "log.clear(); log.append(0); assert len(log) == 1",
    "own generator": "assert next(iter(stack)) + random.Random(0).random() < 1",
    "own cycle": "a = [0]; a.append(a); a[0] = a[0] * 2 + 1; b = a[0]; a[0] = 5; a.pop(0)",
    "print and logging": "import logging; print(end=''); logging.getLogger('a').debug('')",
}
STATE = """
calls, log, stack, numbers = 0, [], list(range(9)), itertools.count(1)
counts, chance, generator = collections.Counter(a=0), random.Random(0), np.random.default_rng(0)
"""

X = np.ones(1)


def program(setup, factor):
    names = {"__name__": "program", "traces": []}
    function = f"def f(x):\n    traces.append(0)\n    return x * ({factor})"
    exec("\n".join([PRELUDE, textwrap.dedent(setup), function]), names)
    return names


@pytest.mark.parametrize("case", CHANGES)
def test_a_change_is_followed_and_nothing_else_causes_a_trace(case):
    setup, factor, changes = CHANGES[case]
    names = program(setup, factor)
    plain, before = names["f"], None
    function = tg.jit(plain).reference
    for change in ["", *changes.split(" | ")]:
        exec(change, names)
        assert function(X) == function(X) == plain(X) != before
        before = plain(X)
        names["traces"].clear()
        exec("unrelated = Box.unrelated = box.unrelated = object()", names)
        assert function(X) == before
        assert names["traces"] == []


@pytest.mark.parametrize("case", STATEFUL)
def test_a_function_that_changes_what_it_depends_on_does_so_in_each_call(case):
    ours, theirs = (program(f"{STATE}def g(): {STATEFUL[case]}", "g()")["f"] for _ in range(2))
    function = tg.jit(ours)
    assert [function.reference(X) for _ in range(4)] == [theirs(X) for _ in range(4)]


@pytest.mark.parametrize("case", HARMLESS)
def test_a_change_that_nothing_depends_on_causes_no_trace(case):
    names = program(f"{STATE}def g(): {HARMLESS[case]}", "g() or 2")
    function = tg.jit(names["f"])
    assert [function.reference(X) for _ in range(3)] == [2] * 3
    assert len(names["traces"]) == 1


def test_state_that_is_set_up_on_first_use_settles_and_can_be_compiled_for():
    names = program("d = {}", "d['k'] if d else d.setdefault('k', 2)")
    function = tg.jit(names["f"])
    assert function.compile(X)(X) == function(X) == function(X) == 2
    assert len(names["traces"]) == 2
    names["d"].clear()
    assert function(X) == 2
    assert names["d"] == {"k": 2}


def test_an_earlier_state_finds_its_trace_again():
    names = program("", "box.k")
    function = tg.jit(names["f"])
    for k in [2, 3, 2, 3, 2]:
        names["box"].k = k
        assert function.reference(X) == k
    assert len(names["traces"]) == 2


def test_functions_that_are_inlined_or_passed_are_followed():
    k = 2
    inner = tg.jit(lambda x: x * k)
    outer = tg.jit(lambda x, act, shift=0: act(inner(x)) + shift)

    def act(x):
        return x + k

    assert outer.reference(X, act) == 4
    k = 3
    assert outer.reference(X, act) == 6
    outer.__wrapped__.__defaults__ = (1,)
    assert outer.reference(X, act) == 7


def test_a_list_that_an_op_reads_is_followed():
    shape, x = [2, 3], np.zeros(6)
    functions = [tg.jit(lambda x: x.reshape(shape)), tg.jit(lambda x: tg.reshape(x, shape))]
    for _ in range(2):
        assert [list(f.reference(x).shape) for f in functions] == [shape] * 2
        shape.reverse()


def test_a_plan_refuses_a_call_after_a_change_and_names_it():
    names = program("d = {'k': 2}", "d['k']")
    plan = tg.jit(names["f"]).compile(X)
    names["d"]["k"] = 3
    with pytest.raises(tg.TraceError, match=rf"(?s)'k'.*global `d` has changed.*{__file__}"):
        plan(X)
    names["d"]["k"] = 2
    assert plan(X) == 2


def test_a_guard_keeps_no_object_alive():
    names = program("box.weights = np.ones(3)", "box.k")
    function = tg.jit(names["f"])
    function.reference(X)
    weights = weakref.ref(names["box"].weights)
    exec("box = Box(); box.k = 3", names)
    assert weights() is None
    assert function.reference(X) == 3


def test_a_finaliser_that_runs_meanwhile_hides_nothing():
    names = program("Box.__del__ = lambda self: None\ndef g(_): return box.k", "[*map(g, news)][1]")
    exec(
        "class News:\n  def __iter__(self): return map(Box.__new__, [Box] * 2)\nnews = News()",
        names,
    )
    function = tg.jit(names["f"])
    for k in (2, 3):
        names["box"].k = k
        gc.collect()
        assert function.reference(X) == k


def test_threads_that_trace_at_once_each_guard_their_own_reads():
    meeting, factors, results = threading.Barrier(2), [2, 3], {}

    class Meet:
        """Waits in code that has no bearing on a trace."""

        def __del__(self):
            meeting.wait(60)

    def work(i):
        @tg.jit
        def function(x):
            Meet()
            k = factors[i]
            Meet()
            return x * k

        first = function.reference(X)
        factors[i] *= 10
        results[i] = [first, function.reference(X)]

    threads = [threading.Thread(target=work, args=(i,)) for i in range(2)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert results == {0: [2, 20], 1: [3, 30]}


def test_a_custom_op_is_followed():
    torch = pytest.importorskip("torch")
    from tegula.torch import custom_op

    k = 2.0
    scale = custom_op("guards::scale", tg.jit(lambda x: x * k), tg.jit(lambda dy: dy * k))
    for k in (2.0, 3.0):
        x = torch.ones(1, dtype=torch.float64, requires_grad=True)
        y = scale(x)
        assert y == torch.autograd.grad(y, x)[0] == k


def test_a_pytorch_module_is_followed():
    torch = pytest.importorskip("torch")

    class Scaled(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = torch.nn.Dropout(0.25)
            self.register_buffer("scale", torch.full((2000,), 2.0))

        def forward(self, x):
            kept = 1 - self.inner.p if self.training else 1
            return x * kept * self.scale[5].item() + torch.is_grad_enabled()

    layer = Scaled()
    function = tg.jit(lambda x: layer(x))
    changes = [
        lambda: None,
        lambda: setattr(layer, "inner", torch.nn.Dropout(0.5)),
        layer.eval,
        lambda: layer.scale.mul_(2),
        lambda: layer.scale.data.add_(1),
        lambda: layer.register_forward_hook(lambda _, arguments, result: result + 1),
    ]
    for change in changes:
        change()
        assert function.reference(X) == layer(X)
    with torch.no_grad():
        assert function.reference(X) == layer(X)

    drawn = tg.jit(lambda x: x * torch.rand(()).item())
    assert drawn.reference(X) != drawn.reference(X)
