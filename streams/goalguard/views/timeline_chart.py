"""Draws a timeline, for the console's session page and for each goal of the incident report.

The drawing is a tree of elements, which the console builds into its page and the report writes as HTML. Its numbers
only place shapes. Each caller adds the figures and the time axis, in its reader's own zone and units.
"""

from collections.abc import Callable, Sequence
from typing import Any

from goalguard.views.timeline import Entry

# A tag with its classes, as in `rect.warn`, then its attributes, then its children. A child is an element or text.
Element = list[Any]

PLOT = {"viewBox": "0 0 100 100", "preserveAspectRatio": "none", "role": "img", "aria-label": "Spend over time"}
HEADROOM = 1.08
MAX_LIMIT_RATIO = 8  # a limit that is more times the spend than this is not drawn, since it would flatten the curve
_TONES = {"block": "bad", "deny": "bad", "pause": "warn", "resume": "good", "allow": "info"}


def draw(entries: Sequence[Entry], end: int, *, dollars: bool = False, limit: int = 0) -> list[Element]:
    """Returns the plot of spend, and then a name and a strip for each kind of entry that there is."""
    start = entries[0].at

    def x(at: int) -> float:
        return round(100 * (at - start) / max(end - start, 1), 2)

    def bar(tone: str, entry: Entry, until: int) -> Element:
        box = {"x": f"{x(entry.at)}%", "width": f"{max(x(until) - x(entry.at), 0.3):.2f}%", "height": "100%", "rx": 2}
        return [f"rect.{tone}", box, ["title", {}, entry.text]]

    def next_at(index: int, ends: Callable[[Entry], bool]) -> int:
        return next((entry.at for entry in entries[index + 1 :] if ends(entry)), end)

    lanes: dict[str, list[Element]] = {"Rounds": [], "Jobs": [], "Children": [], "Waits": [], "Decisions": []}
    points, spent = [(0.0, 0)], 0
    for index, entry in enumerate(entries):
        if entry.tokens or entry.kind == "round":
            until = entry.until or next_at(index, lambda later: later.kind == "round")
            points.append((x(entry.at), spent))
            spent += entry.picos if dollars else entry.tokens
            points.append((x(until), spent))
        if entry.kind == "round":
            lanes["Rounds"].append(bar("calm" if entry.calls == 0 else "info", entry, until))
        elif entry.pending:
            settled = next_at(index, lambda later, kind=entry.kind: later.kind == kind)  # type: ignore[misc]
            lanes[entry.kind.capitalize()].append(bar("warn", entry, settled))
        elif entry.decision and not entry.routine:
            # A dry run changed nothing, so it must not look like a block or a wait.
            tone = "calm" if entry.decision.dry_run else _TONES[entry.decision.action]
            dot = {"cx": f"{x(entry.at)}%", "cy": "50%", "r": 5}
            lanes["Decisions"].append([f"circle.{tone}", dot, ["title", {}, entry.text]])
            if tone == "warn":
                lanes["Waits"].append(bar(tone, entry, next_at(index, lambda later: later.kind == "decision")))
    drawing = [_plot([*points, (100, spent)], limit if limit <= spent * MAX_LIMIT_RATIO else 0)]
    for name, shapes in lanes.items():
        if shapes:
            drawing += [["span", {}, name], ["svg.lane", {"aria-hidden": "true"}, *shapes]]
    return drawing


def _plot(points: list[tuple[float, int]], limit: int) -> Element:
    top = max(points[-1][1], limit, 1) * HEADROOM
    line = "M" + "L".join(f"{x} {100 - 100 * spent / top:.2f}" for x, spent in points)
    plot = ["svg.plot", PLOT, ["path.area", {"d": f"{line}V100H0Z"}], ["path.stroke", {"d": line}]]
    if limit:
        plot.append(["path.limit", {"d": f"M0 {100 - 100 * limit / top:.2f}H100"}])
    return plot
