"""`Plan.report`."""

import html.parser

import numpy as np
import pytest

import tegula as tg

from . import hostile

X = np.ones((40, 30), np.float32)


class Page(html.parser.HTMLParser):
    def __init__(self, plan, path):
        super().__init__()
        self.elements, self.text = [], ""
        plan.report(path)
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes), len(self.text)))

    def handle_data(self, data):
        self.text += data


def attention(q, k):
    scores = q @ k.T * 0.5
    return tg.softmax(scores, -1)


def test_the_page_has_the_source_the_graph_each_pass_and_the_code(tmp_path):
    plan = tg.jit(attention).compile(X, X)
    page = Page(plan, tmp_path / "plan.html")
    for part in ["scores = q @ k.T * 0.5", plan.explain(), *(k.source for k in plan.kernels)]:
        assert part in page.text
    for name in ("lower_regions", "simplify", "expand_casts", "fuse", "tile", "layout"):
        assert f"after {name}" in page.text

    links = [(a, at) for tag, a, at in page.elements if tag == "a" and "tag" not in a["class"]]
    boxes = {page.text[at:].partition(":")[0]: (a["class"], a["href"]) for a, at in links}
    first, second = ("k0", "#kernel0"), ("k1", "#kernel1")
    assert boxes == {"matmul": first, "mul": first, "softmax": second}
    assert sum(tag == "path" for tag, *_ in page.elements) == 5
    assert {a.get("id") for _, a, _ in page.elements} == {None, "kernel0", "kernel1"}


def test_the_users_text_stays_text_and_nothing_is_fetched(tmp_path):
    page = Page(tg.jit(hostile.function_in(tmp_path)).compile(X), tmp_path / "plan.html")
    assert hostile.SHOWN in page.text
    assert hostile.SOURCE.splitlines()[2] in page.text
    assert not {"script", "img", "link"} & {tag for tag, *_ in page.elements}
    assert all(a.get("href", "#").startswith("#") for _, a, _ in page.elements)


def test_a_function_without_a_file_and_a_loaded_plan(tmp_path):
    plan = tg.jit(eval("lambda x: x * 2")).compile(X)
    assert "This file cannot be read" in Page(plan, tmp_path / "plan.html").text
    plan.export(tmp_path / "export")
    text = Page(tg.Plan.load(tmp_path / "export"), tmp_path / "plan.html").text
    assert "has no source or IR" in text
    assert plan.explain() in text
    with pytest.raises(tg.FileError, match=r"\[Plan.report\] cannot write"):
        plan.report(tmp_path)
