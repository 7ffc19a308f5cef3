"""Draws speed-ups as an SVG chart: panels of cases, a series for each workload, a log scale."""

import math
from collections.abc import Iterator, Mapping, Sequence
from html import escape

Panel = Mapping[str, Mapping[str, float]]

WIDTH, MARGIN, GAP = 900, 44, 24
LEGEND_HEIGHT, ROW_HEIGHT, PLOT_HEIGHT = 58, 230, 175
PANELS_IN_FIRST_ROW = 2
# Okabe and Ito's colours, which stay apart for colour-blind readers.
COLOURS = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00"]


def label(x: float, y: float, words: str, anchor: str = "middle", bold: bool = False) -> str:
    weight = ' font-weight="bold"' if bold else ""
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}"{weight}>{escape(words)}</text>'


def dot(x: float, y: float, colour: str) -> str:
    return f'<circle cx="{x:.1f}" cy="{y:.1f}" r="3.5" fill="{colour}"/>'


def draw_panel(
    panel: Panel, series: Sequence[str], powers: range, floor: float, width: float
) -> Iterator[str]:
    def height_of(ratio: float) -> float:
        return PLOT_HEIGHT * (powers[-1] - math.log2(ratio)) / (len(powers) - 1)

    rules = {2.0**power: 'stroke="#ddd"' for power in powers}
    rules |= {1.0: 'stroke="#333"', floor: 'stroke="#c00" stroke-dasharray="4 3"'}
    for ratio, style in rules.items():
        yield f'<path d="M0 {height_of(ratio):.1f}h{width:.0f}" {style}/>'
    step = width / len(panel)
    for column, (case, ratios) in enumerate(panel.items()):
        middle = (column + 0.5) * step
        yield label(middle, PLOT_HEIGHT + 16, case)
        for number, name in enumerate(series):
            if name in ratios:
                shift = (number - (len(series) - 1) / 2) * 6
                yield dot(middle + shift, height_of(ratios[name]), COLOURS[number])


def draw_chart(panels: Mapping[str, Panel], series: Sequence[str], floor: float) -> str:
    ratios = [r for panel in panels.values() for case in panel.values() for r in case.values()]
    lowest, highest = math.log2(min(floor, *ratios)), math.log2(max(2, *ratios))
    powers = range(math.floor(lowest), math.ceil(highest) + 1)
    heading = f"Speed-up on the better of PyTorch eager and torch.compile (dashed: {floor}x)"
    parts = [label(MARGIN, 20, heading, "start", bold=True)]
    x: float = MARGIN
    for name, colour in zip(series, COLOURS, strict=False):
        parts += [dot(x + 4, 38, colour), label(x + 12, 42, name, "start")]
        x += 30 + 6.5 * len(name)

    titles = list(panels)
    for row, shown in enumerate([titles[:PANELS_IN_FIRST_ROW], titles[PANELS_IN_FIRST_ROW:]]):
        top = LEGEND_HEIGHT + row * ROW_HEIGHT + 22
        for place, power in enumerate(reversed(powers)):
            y = top + 4 + place * PLOT_HEIGHT / (len(powers) - 1)
            parts.append(label(MARGIN - 6, y, f"{2.0**power:g}x", "end"))
        # Each case gets room for its label and its dots.
        needs = [len(panels[t]) * max(7, *map(len, panels[t])) for t in shown]
        x = MARGIN
        for title, need in zip(shown, needs, strict=True):
            width = (WIDTH - MARGIN - GAP * len(shown)) * need / sum(needs)
            parts.append(f'<g transform="translate({x:.0f} {top})">')
            parts.append(label(0, -8, title, "start", bold=True))
            parts += [*draw_panel(panels[title], series, powers, floor, width), "</g>"]
            x += width + GAP
    size = f'width="{WIDTH}" height="{LEGEND_HEIGHT + 2 * ROW_HEIGHT}"'
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    )
    return "\n".join([head, f'<rect {size} fill="#fff"/>', *parts, "</svg>\n"])
