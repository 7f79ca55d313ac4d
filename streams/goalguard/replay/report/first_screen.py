"""The top of the report, which tells the incident within one screen of a phone."""

import math
import re

from goalguard.formats.times import show_time
from goalguard.ledger.windows import HOUR, MINUTE
from goalguard.replay import incident_text as text
from goalguard.replay.incident import Incident, Period
from goalguard.replay.report.markup import Markup, tag

BARS = 48
MIN_BAR_MS = 10_000  # a shorter bar would show single model calls, and not a rate


def draw(period: Period, policy: str | None) -> list[str]:
    incident = period.incident
    parts: list[str] = [tag("h1", text.title(incident)), _with_whole_names(text.culprits(incident))]
    if incident is None:
        return [*parts, _chart(period, None, [], policy)]
    moments = text.moments(period, incident)
    rows = (_row(number, moment) for number, moment in enumerate(moments, 1))
    parts += [tiles(text.figures(incident)), _chart(period, incident, moments, policy), tag("ol.moments", *rows)]
    if policy and incident.spent:
        saving, how = text.what_if(incident, policy)
        kind = "p.note.policy" if incident.saved else "p.note.warn"
        parts.append(tag(kind, tag("b", f"What if: {saving}"), " ", how))
    return parts


def tiles(figures: list[text.Figure]) -> Markup:
    each = (tag("div", tag("dt", name), tag("dd", value, tag("small", note))) for name, value, note in figures)
    return tag("dl.tiles", *each)


def _with_whole_names(sentence: str) -> Markup:
    """A browser would break the line at a hyphen in a host's name."""
    return tag("p", *(tag("span.name", word) if "-" in word else word for word in re.split("( )", sentence)))


def _row(number: int, moment: text.Moment) -> Markup:
    sentence = tag("span", moment.text, tag("small", moment.delay))
    return tag("li", tag(f"i.{moment.kind}", str(number)), tag("time", text.clock(moment.at)), sentence)


def _chart(period: Period, incident: Incident | None, moments: list[text.Moment], policy: str | None) -> Markup:
    """Spend a minute as bars, under the numbers of the moments. A long period is cut to the time round the incident."""
    start, end, sessions = period.start, period.end, set(period.charges.labels)
    if incident:
        margin = max(incident.ended - incident.began, 2 * MINUTE)
        start, end, sessions = max(start, incident.began - margin), min(end, incident.ended + margin), incident.sessions
    count = max(min((end - start) // MIN_BAR_MS, BARS), 1)
    length = end - start + 1
    rates, saved = [0.0] * count, [0.0] * count
    for charge in period.charges.between(start, end, sessions):
        rates[(charge.at - start) * count // length] += charge.picos * count * MINUTE / length
        saved[(charge.at - start) * count // length] += charge.after_stop * count * MINUTE / length if policy else 0
    highest = max(*rates, text.CENT)
    step = 10 ** math.floor(math.log10(highest))
    top = math.ceil(highest / step) * step  # a round number, which nobody takes for one more measured rate

    def x(at: int) -> str:
        return f"{100 * (at - start) / length:.1f}%"

    def bar(kind: str, index: int, rate: float) -> Markup:
        height = 100 * rate / top
        box = {"x": f"{100 * index / count:.2f}%", "width": f"{88 / count:.2f}%", "y": f"{100 - height:.1f}%"}
        title = tag("title", f"{text.usd(round(rates[index]))} a minute")
        return tag(f"rect.{kind}", title, **box, height=f"{height:.1f}%")

    shapes = [bar("saved", index, rate) for index, rate in enumerate(rates) if saved[index]]
    shapes += [bar("spent", index, rate - saved[index]) for index, rate in enumerate(rates) if rate > saved[index]]
    keys = [tag("span.spent", "spend a minute")]
    if any(saved):
        keys = [tag("span", "Per minute:"), tag("span.spent", "spent anyway"), tag("span.saved", "would be saved")]
    if incident and incident.usual is not None:
        y = f"{100 - 100 * incident.usual / top:.1f}%"
        shapes += [tag("line.usual", x1=0, x2="100%", y1=y, y2=y), tag("text.usual", "usual rate", y=y, dy=-5)]
    if policy and incident and incident.blocks and incident.blocks[0].at >= start:
        # It did not happen, so it has no number among the moments.
        where = x(incident.blocks[0].at)
        line = tag("line", x1=where, x2=where, y1=-26, y2="100%")
        shapes.append(tag("g.policy", line, tag("text", "what if", x=where, y=-29)))
    gap, place = length // 15, start - length
    for number, moment in enumerate(moments, 1):
        if moment.at <= end:
            # A number stands over its line, unless it would cover another, or leave no room for those that follow.
            place = min(max(moment.at, place + gap), end - gap * (len(moments) - number))
            line = tag("line", x1=x(moment.at), x2=x(moment.at), y1=-4, y2="100%")
            label = tag("circle", cx=x(place), cy=-12, r=8), tag("text", str(number), x=x(place), y=-8)
            shapes.append(tag(f"g.{moment.kind}", line, *label))
    part = slice(11, 19) if length < 12 * HOUR else slice(5, 16)  # the time of day, or the date too
    times = (tag("span", show_time(at)[part]) for at in (start, end))
    plot = tag("svg", *shapes, role="img", **{"aria-label": "Spend a minute"})
    scale = tag("div.scale", tag("span", text.usd(top).removesuffix(".00")), tag("span", "$0"))
    axis = tag("div.axis", *times)
    return tag("figure.rate.tried" if policy else "figure.rate", scale, plot, axis, tag("figcaption", *keys))
