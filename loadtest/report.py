"""Results as Markdown tables, a row at a time, and as a plot."""

import math
from html import escape

PERCENTILES = ("p50 ms", "p99 ms", "p99.9 ms")
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00")
WIDTH, HEIGHT = 760, 420
LEFT, RIGHT, TOP, BOTTOM = 70, 560, 44, 364


def table(title: str, *columns: str) -> None:
    print(f"\n{title}\n")
    row(*columns)
    print("|---" * len(columns) + "|", flush=True)


def row(*cells: object) -> None:
    print("| " + " | ".join(map(shown, cells)) + " |", flush=True)


def shown(cell: object) -> str:
    if isinstance(cell, float):
        return f"{cell:,.0f}" if abs(cell) >= 100 else f"{cell:.3g}"
    return f"{cell:,}" if isinstance(cell, int) else str(cell)


class Axis:
    """Logarithmic, from one round number to another."""

    def __init__(self, values: list[float], start: int, end: int) -> None:
        marks = [step * 10.0**power for power in range(-4, 8) for step in (1, 2, 5)]
        low = max(mark for mark in marks if mark <= min(values))
        high = min(mark for mark in marks if mark >= max(values) and mark > low)
        self.marks = [mark for mark in marks if low <= mark <= high]
        self.start, self.scale = start, (end - start) / math.log(high / low)

    def at(self, value: float) -> float:
        return round(self.start + self.scale * math.log(value / self.marks[0]), 1)


def plot(title: str, servers: dict[str, dict[int, list[float]]]) -> str:
    """An SVG of each server's p50 and p99, from its percentiles at each rate."""
    across = Axis([rate for points in servers.values() for rate in points], LEFT, RIGHT)
    up = Axis([ms for points in servers.values() for found in points.values() for ms in found[:2]], BOTTOM, TOP)
    parts = [f'<rect width="{WIDTH}" height="{HEIGHT}" fill="white"/>']

    def label(x: float, y: float, text: str, anchor: str = "middle") -> None:
        parts.append(f'<text x="{x}" y="{y}" text-anchor="{anchor}">{escape(text)}</text>')

    def line(points: list[tuple[float, float]], colour: str, style: str = "") -> None:
        path = " ".join(f"{x},{y}" for x, y in points)
        parts.append(f'<polyline points="{path}" fill="none" stroke="{colour}" {style}/>')

    for mark in across.marks:
        line([(across.at(mark), TOP), (across.at(mark), BOTTOM)], "#ddd")
        label(across.at(mark), BOTTOM + 18, shown(mark))
    for mark in up.marks:
        line([(LEFT, up.at(mark)), (RIGHT, up.at(mark))], "#ddd")
        label(LEFT - 8, up.at(mark) + 4, f"{shown(mark)} ms", "end")
    label(LEFT, 24, title, "start")
    label((LEFT + RIGHT) / 2, BOTTOM + 42, "Checks offered per second")
    for position, (name, points) in enumerate(servers.items()):
        colour = COLOURS[position % len(COLOURS)]
        for which, share, dashes in ((1, "p99", "none"), (0, "p50", "5 4")):
            style, height = f'stroke-width="2" stroke-dasharray="{dashes}"', TOP + 10 + 50 * position + 20 * (1 - which)
            dots = [(across.at(rate), up.at(found[which])) for rate, found in points.items()]
            line(dots, colour, style)
            parts += [f'<circle cx="{x}" cy="{y}" r="3" fill="{colour}"/>' for x, y in dots]
            line([(RIGHT + 16, height), (RIGHT + 40, height)], colour, style)
            label(RIGHT + 46, height + 4, f"{name} {share}", "start")
    size = f'width="{WIDTH}" height="{HEIGHT}" viewBox="0 0 {WIDTH} {HEIGHT}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    return "\n".join([opening, *parts, "</svg>\n"])
