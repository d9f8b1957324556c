"""Draws saved results as the README's chart: chart.py RESULTS.json CHART.svg.

The chart has no background, and its colours are mid-tones that show on white and on black alike.
"""

import math
import re
import statistics
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from html import escape
from pathlib import Path

from harness import Row
from results import Results

# Each section's title, and its parts. A part with a label is one bar for all its rows.
SECTIONS: dict[str, dict[str, str | None]] = {
    "Generating text: tensord over HTTP, and llama.cpp in process": {"generation": None},
    "Texts in, embeddings out": {"bulk": None, "queries": None, "llama": None},
    "ONNX files: tensord over HTTP, and the best peer in process": {"onnx": None, "int8": None},
    "Kernels: the median shape, with the worst and the best": {
        "gemm": "Products with MiniLM's weights",
        "softmax": "Softmax",
        "attention": "Attention",
    },
}

INK, AHEAD, BEHIND = "#747d88", "#2f8fd8", "#d9772b"
WIDTH, LINE, BAR_HEIGHT = 860, 22, 14
PEER_X, BARS_X, BARS_WIDTH = 310, 500, 310


@dataclass
class Bar:
    work: str
    peer: str
    ratios: list[float]


def peer_name(row: Row) -> str:
    """Without its version and settings."""
    return re.split(r" \S*\d|,", row.peer)[0]


def bars_by_work(rows: list[Row]) -> Iterator[Bar]:
    """One for each kind of work, over the types of weights."""
    for work in dict.fromkeys(row.work.partition(", ")[2] for row in rows):
        ratios = [row.ratio for row in rows if row.work.partition(", ")[2] == work]
        yield Bar(f"SmolLM2-360M, {work}", peer_name(rows[0]), ratios)


def bars_of(rows: list[Row], parts: dict[str, str | None]) -> Iterator[Bar]:
    for part, label in parts.items():
        timed = [row for row in rows if row.part == part and "cosine" not in row.work]
        if part == "generation":
            yield from bars_by_work(timed)
        elif label is None:
            yield from (Bar(row.work, peer_name(row), [row.ratio]) for row in timed)
        elif timed:
            yield Bar(label, peer_name(timed[0]), [row.ratio for row in timed])


def element(tag: str, text: str = "", **attributes: object) -> str:
    pairs = (
        f'{name.replace("_", "-")}="{round(value, 1) if isinstance(value, float) else value}"'
        for name, value in attributes.items()
    )
    return f"<{tag} {' '.join(pairs)}>{escape(text)}</{tag}>"


def draw_bar(bar: Bar, y: int, unit: float) -> Iterator[str]:
    """`y` is the baseline of its text, and `unit` the width of a ratio of 1."""
    ratio, top = statistics.median(bar.ratios), y - BAR_HEIGHT + 2
    least, most = (BARS_X + unit * extreme(bar.ratios) for extreme in (min, max))

    yield element("text", bar.work.replace(" x ", " \N{MULTIPLICATION SIGN} "), x=10, y=y)
    yield element("text", bar.peer, x=PEER_X, y=y)
    paint = {"fill": AHEAD if ratio >= 1 else BEHIND, "opacity": 1 if least == most else 0.5}
    yield element("rect", "", x=BARS_X, y=top, width=unit * ratio, height=BAR_HEIGHT, **paint)
    if least < most:
        whisker = f"M{least:.1f} {top + 3}v8m0 -4H{most:.1f}m0 -4v8"
        yield element("path", d=whisker, fill="none", stroke=INK, stroke_width=2)

    label = f"{ratio:.2f}\N{MULTIPLICATION SIGN}"
    yield element("text", label, x=max(most, BARS_X + unit) + 6, y=y, font_weight="bold")


def draw(results: Results) -> str:
    sections = {title: list(bars_of(results.rows, parts)) for title, parts in SECTIONS.items()}
    ratios = [ratio for bars in sections.values() for bar in bars for ratio in bar.ratios]
    if not ratios:
        sys.exit("the results hold none of the parts that the chart shows")
    unit = BARS_WIDTH / max(1.5, math.ceil(2 * max(ratios)) / 2)
    level = BARS_X + unit

    title = "How many times as fast as its peer tensord is"
    shapes = [element("text", title, x=10, y=LINE, font_size=16, font_weight="bold")]
    y = LINE
    for heading, bars in sections.items():
        if bars:
            y += LINE + 10
            shapes.append(element("text", heading, x=10, y=y, font_weight="bold"))
        for bar in bars:
            y += LINE
            shapes.extend(draw_bar(bar, y, unit))

    shapes += [
        element("path", d=f"M{level:.1f} {2 * LINE + 14}V{y + 8}", stroke=INK, stroke_dasharray=3),
        element("text", "the peer", x=level, y=2 * LINE + 8, text_anchor="middle"),
        element("text", results.caption(), x=10, y=y + LINE + 8, font_size=12),
    ]
    height = y + 2 * LINE
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" viewBox="0 0 {WIDTH} {height}" '
        f'height="{height}" font-family="Helvetica, Arial, sans-serif" font-size="13" fill="{INK}">'
    )
    return "\n".join([opening, f"<title>{title}</title>", *shapes, "</svg>\n"])


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    Path(sys.argv[2]).write_text(draw(Results.load(Path(sys.argv[1]))))
