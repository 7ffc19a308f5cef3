"""The tuner's search and memory. Candidates differ in work by far more than any noise."""

import numpy as np
import pytest

import tegula as tg


def add_one(x, rows=1, spins: tg.Size = 0):
    tg.check(rows < 100, "too many rows")
    for i in tg.parallel(x.shape[0], step=rows):
        tile = tg.view(x, (rows, x.shape[1]), (i, 0))
        wasted = tg.clone(tile)
        for _ in tg.loop(0, spins):
            wasted[...] = tg.tanh(wasted)
        tg.assemble_(x, tile + 1 + wasted * 0, (i, 0))


@pytest.fixture(autouse=True)
def no_winners(monkeypatch):
    notes = {}
    monkeypatch.setattr(tg._core, "recall", notes.get)
    monkeypatch.setattr(tg._core, "remember", notes.__setitem__)


def test_the_search_leaves_the_arguments_alone_and_runs_once_for_each_kind(capsys):
    tuned = tg.autotune(rows=[200, 4], spins=[30000, 0])(add_one)
    x = np.zeros((9, 16), np.float32)
    tuned(x)
    assert (x == 1).all()
    first, last = capsys.readouterr().err.splitlines()
    assert "[....................] 0/4" in first
    assert "[####################] 4/4 rows=4, spins=0 takes" in last
    assert last.endswith("2 refused")

    before = tg.stats().launches
    tuned(x[:8])
    assert (tg.stats().launches - before, capsys.readouterr().err) == (1, "")
    assert tuned.best(x[:2], spins=1) == {"rows": 4}
    assert "2/2" in capsys.readouterr().err
    tuned.verify(x)
    tuned.compile(x)(x, **tuned.best(x))
    assert x[:, 0].tolist() == [3] * 8 + [2]


def test_inlined_it_takes_the_first_candidates(capsys):
    x = np.zeros((9, 16), np.float32)
    tg.jit(lambda x: tg.autotune(rows=[4, 200])(add_one)(x)).reference(x)
    assert (x == 1).all()
    assert capsys.readouterr().err == ""


def test_the_winner_is_remembered_for_this_machine_and_thread_count(fresh_process):
    code = """
        tuned = tg.autotune(power=[2, 3])(lambda x, power: x**power)
        print(tuned.best(np.ones(4)), tg.stats().launches > 0)
    """
    winner, _, searched = fresh_process(code, OMP_NUM_THREADS="1").rpartition(" ")
    assert searched == "True"
    assert fresh_process(code, OMP_NUM_THREADS="1") == f"{winner} False"
    assert fresh_process(code, OMP_NUM_THREADS="2").endswith("True")


def test_mistakes_are_clear():
    with pytest.raises(TypeError, match="rows needs a list of candidates, got 4"):
        tg.autotune(rows=4)
    with pytest.raises(ValueError, match="rows has no candidates"):
        tg.autotune(rows=[])
    with pytest.raises(ValueError, match="has no parameter 'columns'"):
        tg.autotune(columns=[1])(add_one)
    with pytest.raises(tg.Error, match="too many rows"):
        tg.autotune(rows=[200, 300])(add_one)(np.zeros((9, 16)))
