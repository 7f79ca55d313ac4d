"""One goal as an SVG: its spend against the limit, over its rounds, waits and decisions."""

from html import escape

from goalguard.formats.times import show_span, show_time
from goalguard.replay.story import Mark, Story, Timeline
from goalguard.replay.summary import show_tokens
from goalguard_schemas.amounts import show_usd

WIDTH, HEIGHT = 920, 232
LEFT, RIGHT, TOP, BASE = 76, 904, 22, 140
ROUNDS, DECISIONS, AXIS = 162, 188, 220  # the middle of each lane
LABEL_ROOM = 34  # between round numbers
MAX_REACH = 8  # a limit more than this many times the spend is named, since drawing it would flatten the curve


def chart(story: Story, timeline: Timeline) -> str:
    span = max(story.last - story.began, 1)

    def x(at: int) -> float:
        return round(LEFT + (RIGHT - LEFT) * min(max(at - story.began, 0), span) / span, 1)

    parts = []
    for start, end in timeline.waits:
        end = story.last if end is None else end
        box = f'x="{x(start)}" y="{TOP}" width="{max(x(end) - x(start), 1):.1f}" height="{ROUNDS + 8 - TOP}"'
        parts.append(f'<rect class="wait" {box}><title>Waiting, {show_span(max(end - start, 0))}</title></rect>')
    parts += _spend(
        story, timeline, [x(point.at) for point in timeline.points], x(story.stop.at) if story.stop else None
    )
    labelled = float(-LABEL_ROOM)
    for at, number in timeline.rounds:
        parts.append(f'<path class="round" d="M{x(at)} {ROUNDS - 7}v14"><title>Round {number}</title></path>')
        if x(at) - labelled >= LABEL_ROOM:
            labelled = x(at)
            parts.append(_text(labelled, ROUNDS - 10, str(number), "middle", "small"))
    parts += [_mark(x(mark.at), mark) for mark in timeline.decisions]
    parts += [
        _text(LEFT - 10, ROUNDS + 4, "rounds" if story.goal else ""),
        _text(LEFT - 10, DECISIONS + 4, "decisions"),
    ]
    parts.append(f'<path class="grid" d="M{LEFT} {AXIS - 16}H{RIGHT}"/>')
    parts.append(_text(LEFT, AXIS, show_time(story.began), "start"))
    parts += [_text(x(story.began + span * n // 4), AXIS, f"+{show_span(span * n // 4)}", "middle") for n in (1, 2, 3)]
    parts.append(_text(RIGHT, AXIS, f"+{show_span(span)}"))
    about = f"Spend, rounds and decisions over {show_span(span)}"
    return f'<svg viewBox="0 0 {WIDTH} {HEIGHT}" role="img" aria-label="{about}">{"".join(parts)}</svg>'


def _spend(story: Story, timeline: Timeline, xs: list[float], stop: float | None) -> list[str]:
    """In the unit whose limit is nearer."""
    limit, spent = timeline.limit, story.spent
    dollars = bool(limit.picos) and (not limit.tokens or spent.picos * limit.tokens > spent.tokens * limit.picos)
    if story.stop and story.stop.decision.rule in ("maxUsd", "maxTokens"):
        dollars = story.stop.decision.rule == "maxUsd"
    show = show_usd if dollars else show_tokens
    most, bound = (spent.picos, limit.picos) if dollars else (spent.tokens, limit.tokens)
    drawn = 0 < bound <= most * MAX_REACH
    top = max(most, bound if drawn else 0, 1)

    def y(value: int) -> float:
        return round(BASE - (BASE - TOP) * value / top, 1)

    parts = [f'<path class="grid" d="M{LEFT} {BASE}H{RIGHT}M{LEFT} {TOP}H{RIGHT}"/>']
    parts += [_text(LEFT - 10, TOP + 4, show(top)), _text(LEFT - 10, BASE + 4, "0")]
    parts.append(_text(LEFT - 10, (TOP + BASE) // 2 + 4, "dollars" if dollars else "tokens"))
    steps = [(at, y(point.picos if dollars else point.tokens)) for at, point in zip(xs, timeline.points, strict=True)]
    before = [step for step in steps if stop is None or step[0] <= stop]
    parts.append(_curve("spend", LEFT, BASE, before, RIGHT if stop is None else stop))
    if stop is not None:
        parts.append(_curve("after", stop, before[-1][1] if before else BASE, steps[len(before) :], RIGHT))
        parts.append(f'<path class="stop" d="M{stop} {TOP}V{DECISIONS}"/>')
    if bound:
        name = f"{'maxUsd' if dollars else 'maxTokens'} {show(bound)}"
        if drawn:
            parts.append(f'<path class="limit" d="M{LEFT} {y(bound)}H{RIGHT}"/>')
        parts.append(
            _text(LEFT + 6, (y(bound) if drawn else TOP) - 6, name if drawn else f"{name} is far above", "start")
        )
    return parts


def _curve(kind: str, start: float, level: float, steps: list[tuple[float, float]], end: float) -> str:
    line = f"M{start} {level}{''.join(f'H{x}V{y}' for x, y in steps)}H{end}"
    return f'<path class="{kind} area" d="{line}V{BASE}H{start}Z"/><path class="{kind} line" d="{line}"/>'


def _mark(x: float, mark: Mark) -> str:
    """Each action has its own shape, so that colour is never the only sign."""
    shapes = {
        "block": "m-6 -6h12v12h-12z",
        "pause": "m-5 -6h4v12h-4zm6 0h4v12h-4z",
        "resume": "m-4 -6l10 6l-10 6z",
        "deny": "m0 -7l7 7l-7 7l-7 -7z",
        "allow": "m0 -6l6 11h-12z",
    }
    title = escape(f"{show_time(mark.at)}: {mark.action} {mark.code}")
    path = f"M{x} {DECISIONS}{shapes[mark.action]}"
    return f'<path class="mark {mark.action}" d="{path}"><title>{title}</title></path>'


def _text(x: float, y: float, text: str, anchor: str = "end", kind: str = "") -> str:
    return f'<text x="{x}" y="{y:.1f}" text-anchor="{anchor}" class="{kind}">{escape(text)}</text>'
