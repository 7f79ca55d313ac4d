"""The report's HTML. Every value passes through `_tag`, which escapes all that is not already markup."""

from collections.abc import Sequence
from html import escape
from importlib.resources import files
from pathlib import Path

from goalguard.errors import UserError
from goalguard.formats.times import show_span, show_time
from goalguard.formats.words import count
from goalguard.replay import summary
from goalguard.replay.report.chart import chart
from goalguard.replay.story import Story, Timeline, short_name
from goalguard.replay.whatif import CAVEAT
from goalguard_schemas.amounts import show_usd
from goalguard_schemas.codes import AUTO_RESUMED_PAUSES

_HEAD = (
    '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
    "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">"
)
_LEGEND = (
    ("spend", "spend"),
    ("after", "spend after the first block"),
    ("limit", "limit"),
    ("wait", "waiting"),
)


class Markup(str):
    __slots__ = ()


def check_target(path: Path) -> None:
    """`--html ~/.dsh/sessions` or `--html policy.yml` is a slip that must not cost a file."""
    if not path.parent.is_dir() or path.is_dir():
        raise UserError(f"--html needs a file in a folder that exists, such as report.html, and got {path}.")
    if path.is_file() and path.stat().st_size and path.suffix.lower() not in (".html", ".htm"):
        raise UserError(f"{path} exists and is not an HTML file, so it is not replaced. Give another name.")


def write(result: summary.Result, path: Path) -> None:
    title = f"What-if: {result.policy}" if result.policy else "Incident report"
    style = Markup(files(__package__).joinpath("style.css").read_text("utf-8"))
    head = _tag("head", Markup(_HEAD), _tag("title", f"goalguard: {title}"), _tag("style", style))
    body = _tag("main", _header(result, title), _findings(result), _index(result), *_goals(result))
    try:
        path.write_text(f'<!doctype html>\n<html lang="en">{head}{_tag("body", body)}</html>\n', "utf-8", "replace")
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror}.") from None


def _tag(name: str, *children: str, kind: str = "", **attributes: str) -> Markup:
    given = {"class": kind, **attributes}
    opening = name + "".join(f' {key}="{escape(value)}"' for key, value in given.items() if value)
    inner = "".join(child if isinstance(child, Markup) else escape(child) for child in children)
    return Markup(f"<{opening}>{inner}</{name}>")


def _header(result: summary.Result, title: str) -> Markup:
    totals, stopped = result.totals, result.totals.stopped.total()
    figures = [
        ("Goals", f"{totals.goals:,}", f"{totals.completed:,} completed"),
        ("Spent", show_usd(totals.spent.picos), count(totals.spent.tokens, "token")),
        ("Would be stopped" if result.policy else "Blocked", f"{stopped:,}", f"and {count(totals.waits, 'wait')}"),
        ("Spent after that", show_usd(totals.after.picos), count(totals.after.tokens, "token")),
        ("Completed after that", f"{totals.stopped_yet_completed:,}", "the policy's cost" if result.policy else ""),
    ]
    if totals.dry_stopped:
        figures.append(("Blocked in a dry run", f"{totals.dry_stopped.total():,}", "and so not stopped"))
    tiles = (_tag("div", _tag("dt", name), _tag("dd", value, _tag("small", note))) for name, value, note in figures)
    return _tag(
        "header",
        _tag("p", f"goalguard replay of {result.source}", kind="over"),
        _tag("h1", title),
        _tag("p", summary.overview(result)),
        _tag("p", _tag("b", " ".join(summary.stops(result)))),
        _tag("dl", *tiles, kind="tiles"),
        _tag("p", CAVEAT, kind="quiet") if result.policy else "",
    )


def _findings(result: summary.Result) -> Markup:
    found = result.findings
    notes = [("Damaged", "bad", note) for note in found.damage] + [("Missing", "warn", note) for note in found.gaps]
    notes += [("Note", "", note) for note in found.remarks]
    if result.verdict:
        word, _, rest = result.verdict.partition(": ")
        notes.insert(0, (word, "good" if word == "Verified" else "bad", rest))
    return _tag("div", *(_tag("p", _tag("b", f"{word}: "), note, kind=f"note {kind}") for word, kind, note in notes))


def _index(result: summary.Result) -> Markup:
    if not result.stories:
        return _tag("p", "There is no goal to show.", kind="quiet")
    amounts = ("Cost in period", "Cost in all") if result.scope.has_period else ("Tokens", "Cost")
    stop = "Would stop" if result.policy else "First block"
    rows = [
        (
            _tag("a", short_name(story.session), href=f"#goal-{number}"),
            show_time(story.began)[5:16],
            story.rounds_in_brief,
            show_usd(story.in_period.picos) if result.scope.has_period else f"{story.spent.tokens:,}",
            show_usd(story.spent.picos),
            show_usd(story.stop.after_in_period.picos) if story.stop else "",
            story.stop_in_brief + (", then resumed" if story.stop and story.resumes else ""),
            story.outcome,
        )
        for number, story in enumerate(result.stories, 1)
    ]
    some = f"The first {len(rows)} of {result.totals.stories:,}. " if len(rows) < result.totals.stories else ""
    return _tag(
        "section",
        _tag("h2", "Goals"),
        _tag(
            "p",
            f"{some}Stopped goals come first, by what they spent afterwards; then the rest, by spend.",
            kind="quiet",
        ),
        _table(("Session", "Began", "Rounds", *amounts, "After block", stop, "Ended"), rows, "index"),
    )


def _goals(result: summary.Result) -> list[Markup]:
    numbered = enumerate(result.stories, 1)
    return [_goal(number, story, story.timeline, result) for number, story in numbered if story.timeline]


def _goal(number: int, story: Story, timeline: Timeline, result: summary.Result) -> Markup:
    labels = (_tag("span", f"{name}={value}", kind="label") for name, value in story.labels.items())
    work = count(story.rounds, "round") + " in" if story.goal else "The work that followed a message, with no goal:"
    facts = (
        f"{work} {show_span(story.last - story.began)}, {summary.show_amount(story.spent)}"
        f"{', partly estimated' if story.estimated else ''}."
    )
    if story.goal:
        facts += f" Ended: {story.outcome}."
    if story.in_period != story.spent and result.scope.has_period:
        facts += f" In the period it spent {summary.show_amount(story.in_period)}."
    if story.rounds_waited:
        facts += f" Waiting would have replaced {count(story.rounds_waited, 'round')}."
    shown = {"spend": True, "after": bool(story.after), "limit": bool(timeline.limit), "wait": bool(timeline.waits)}
    legend = (_tag("span", _tag("i", kind=f"key-{kind}"), text) for kind, text in _LEGEND if shown[kind])
    return _tag(
        "article",
        _tag("h3", short_name(story.session), *labels),
        _tag("p", f"{story.goal} in {story.session}" if story.goal else story.session, kind="ids"),
        _tag("p", facts),
        _stop(story, result),
        _tag("div", Markup(chart(story, timeline)), kind="scroll"),
        _tag("p", *legend, kind="legend"),
        _decisions(timeline, opened=number == 1),
        id=f"goal-{number}",
    )


def _stop(story: Story, result: summary.Result) -> str:
    if story.stop is None and story.passed:
        why = (
            f"It passed {story.passed} while its host was out of contact, between reports too far apart to tell where."
        )
        return _tag("p", _tag("b", "It cannot be judged. "), why, kind="note warn")
    if story.stop is None:
        return ""
    decision = story.stop.decision
    verb = "Would be stopped" if result.policy else "Blocked"
    if decision.dry_run:
        verb = "But for dryRun, it would have been blocked"
    where = "" if decision.round is None else f" after round {decision.round}"
    lead = f"{verb}{where} by {decision.rule}. "
    resumes = (_tag("span", f"{show_time(mark.at)}: {mark.why} ", kind="resumed") for mark in story.resumes)
    rest = f"After that point it spent {summary.show_amount(story.after)}" if story.after else "It spent nothing more"
    rest += ", and completed." if story.phase == "complete" else "."
    return _tag("p", _tag("b", lead), *resumes, rest, kind="note warn" if decision.dry_run else "note bad")


def _decisions(timeline: Timeline, *, opened: bool) -> str:
    if not timeline.decisions:
        return _tag("p", "Every gate was allowed.", kind="quiet")
    rows = [
        (
            show_time(mark.at),
            "" if mark.round is None else str(mark.round),
            _tag("span", "wait" if mark.code in AUTO_RESUMED_PAUSES else mark.action, kind=f"action {mark.action}"),
            mark.code,
            mark.why,
        )
        for mark in timeline.decisions
    ]
    left_out = f", and {timeline.decisions_left_out:,} left out" if timeline.decisions_left_out else ""
    return _tag(
        "details",
        _tag("summary", f"{count(len(rows), 'decision')} other than a plain allow{left_out}"),
        _table(("Time", "Round", "Action", "Code", "Why"), rows, "decisions"),
        open="open" if opened else "",
    )


def _table(headings: tuple[str, ...], rows: Sequence[Sequence[str]], kind: str) -> Markup:
    """Each cell carries its heading, since on a phone a row is laid out as a card."""

    def cells(row: Sequence[str]) -> list[Markup]:
        return [_tag("td", cell, **{"data-heading": heading}) for heading, cell in zip(headings, row, strict=True)]

    head = _tag("thead", _tag("tr", *(_tag("th", heading) for heading in headings)))
    body = _tag("tbody", *(_tag("tr", *cells(row)) for row in rows))
    return _tag("div", _tag("table", head, body, kind=kind), kind="scroll")
