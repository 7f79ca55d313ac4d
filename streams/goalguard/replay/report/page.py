"""The report's page: the incident, then the whole period, and then each goal, folded."""

from collections.abc import Callable
from importlib.resources import files
from pathlib import Path

from goalguard.errors import UserError
from goalguard.formats.times import show_span, show_time
from goalguard.formats.words import count, show_labels
from goalguard.replay import summary
from goalguard.replay.goal_timeline import GoalTimeline
from goalguard.replay.incident_text import Figure, clock
from goalguard.replay.report import first_screen
from goalguard.replay.report.markup import Markup, element, tag
from goalguard.replay.story import Story, short_name
from goalguard.replay.whatif import CAVEAT
from goalguard.views import timeline_chart
from goalguard.views.timeline import Entry, summarise
from goalguard_schemas.amounts import Amount, show_usd, to_picos

MAX_ACTIONS = 200
_HEAD = (
    '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
    "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">"
)


def check_target(path: Path) -> None:
    """`--html ~/.dsh/sessions` or `--html policy.yml` is a slip that must not cost a file."""
    if not path.parent.is_dir() or path.is_dir():
        raise UserError(f"--html needs a file in a folder that exists, such as report.html, and got {path}.")
    if path.is_file() and path.stat().st_size and path.suffix.lower() not in (".html", ".htm"):
        raise UserError(f"{path} exists and is not an HTML file, so it is not replaced. Give another name.")


def write(result: summary.Result, path: Path) -> None:
    title = f"What-if: {result.policy}" if result.policy else "Incident report"
    style = Markup(files(__package__).joinpath("style.css").read_text("utf-8"))
    head = tag("head", Markup(_HEAD), tag("title", f"goalguard: {title}"), tag("style", style))
    body = tag("main", _header(result, title), _whole_period(result), _goals(result))
    try:
        path.write_text(f'<!doctype html>\n<html lang="en">{head}{tag("body", body)}</html>\n', "utf-8", "replace")
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror}.") from None


def _header(result: summary.Result, title: str) -> Markup:
    period, found = result.period, result.findings
    if period is None:
        top: list[str] = [tag("h1", title)]
    else:
        day = show_time(period.incident.began if period.incident else period.start)[:10]
        about = filter(None, ("Incident report", show_labels(result.scope.labels), f"{day}, times in UTC"))
        top = [tag("p.quiet", " · ".join(about)), *first_screen.draw(period, result.policy)]
    notes = [("Damaged", "bad", note) for note in found.damage] + [("Missing", "warn", note) for note in found.gaps]
    notes += [("Note", "calm", note) for note in found.remarks]
    if result.verdict:
        word, _, rest = result.verdict.partition(": ")
        notes.insert(0, (word, "good" if word == "Verified" else "bad", rest))
    return tag("header", *top, *(tag(f"p.note.{kind}", tag("b", f"{word}: "), note) for word, kind, note in notes))


def _whole_period(result: summary.Result) -> Markup:
    totals = result.totals
    stopped = "Would be stopped" if result.policy else "Blocked"
    figures = [
        Figure("Goals", f"{totals.goals:,}", f"{totals.completed:,} completed"),
        Figure("Spent", show_usd(totals.spent.picos), count(totals.spent.tokens, "token")),
        Figure(stopped, f"{totals.stopped.total():,}", f"{show_usd(totals.after.picos)} spent after that"),
    ]
    actions = result.period.actions[-MAX_ACTIONS:] if result.period else []
    rows = [tag("li", tag("time", show_time(action.at)[5:19]), tag("span", action.text)) for action in actions]
    return tag(
        "section",
        tag("h2", "The whole period"),
        tag("p", summary.overview(result)),
        tag("p", tag("b", " ".join(summary.stops(result)))),
        first_screen.tiles(figures),
        tag("details", tag("summary", "Alerts and operators' actions"), tag("ol", *rows)) if rows else "",
        tag("p.quiet", f"Replayed from {result.source}. {CAVEAT if result.policy else ''}"),
    )


def _goals(result: summary.Result) -> Markup:
    stories = result.stories
    some = f"The first {len(stories)} of {result.totals.stories:,}. " if len(stories) < result.totals.stories else ""
    order = "Stopped goals come first, by what they spent afterwards. The rest follow, by cost."
    goals = (_goal(story, story.timeline, result) for story in stories if story.timeline)
    return tag("section", tag("h2", "Goals"), tag("p.quiet", some + order if stories else "There is none."), *goals)


def _goal(story: Story, timeline: GoalTimeline, result: summary.Result) -> Markup:
    stop = story.stop_in_brief and f"{'would stop' if result.policy else 'first block'}: {story.stop_in_brief}"
    work = count(story.rounds, "round") if story.goal else "no goal"
    brief = filter(
        None,
        (show_time(story.began)[5:16], work, story.outcome, stop, story.resumes and "then resumed"),
    )
    facts = f"In {show_span(story.last - story.began)} it spent {summary.show_amount(story.spent)}"
    facts += ", partly estimated." if story.estimated else "."
    if story.in_period != story.spent and result.scope.has_period:
        facts += f" In the period it spent {summary.show_amount(story.in_period)}."
    if story.rounds_waited:
        facts += f" Waiting would have replaced {count(story.rounds_waited, 'round')}."
    if timeline.decisions_left_out:
        facts += f" {count(timeline.decisions_left_out, 'decision')} from its middle are left out."
    entries = timeline.entries()
    cost = tag("b", show_usd(story.in_period.picos))
    return tag(
        "details.goal",
        tag("summary", short_name(story.session), cost, tag("small", " · ".join(map(str, brief)))),
        tag("p.quiet", " · ".join(filter(None, (story.goal, story.session, show_labels(story.labels))))),
        tag("p", facts),
        _stop(story, result),
        _chart(story, timeline, entries) if entries else "",
        tag("ol", *map(_entry, summarise(entries))),
    )


def _stop(story: Story, result: summary.Result) -> str:
    if story.stop is None and story.passed:
        why = (
            f"It passed {story.passed} while its host was out of contact, between reports too far apart to tell where."
        )
        return tag("p.note.warn", tag("b", "It cannot be judged. "), why)
    if story.stop is None:
        return ""
    decision = story.stop.decision
    verb = "Would be stopped" if result.policy else "Blocked"
    if decision.dry_run:
        verb = "But for dryRun, it would have been blocked"
    where = "" if decision.round is None else f" after round {decision.round}"
    resumes = (f"{show_time(resume.at)}: {resume.why} " for resume in story.resumes)
    rest = f"After that point it spent {summary.show_amount(story.after)}" if story.after else "It spent nothing more"
    rest += ", and completed." if story.phase == "complete" else "."
    lead = tag("b", f"{verb}{where} by {decision.rule}. ")
    return tag("p.note.calm" if decision.dry_run else "p.note.bad", lead, *resumes, rest)


def _chart(story: Story, timeline: GoalTimeline, entries: list[Entry]) -> Markup:
    """Draws the goal in dollars, unless a limit on tokens is nearer."""
    limits, spent = timeline.limits, story.spent
    limit = Amount(limits.max_tokens or 0, to_picos(limits.max_usd) if limits.max_usd else 0)
    dollars = not limit.tokens or 0 < spent.tokens * limit.picos < spent.picos * limit.tokens
    show: Callable[[int], str] = show_usd if dollars else summary.show_tokens
    used, bound = (spent.picos, limit.picos) if dollars else (spent.tokens, limit.tokens)
    end = max(story.last, entries[-1].at)
    return tag(
        "figure.lanes.info",
        tag("span", "Cost" if dollars else "Tokens", tag("b", show(used)), f"limit {show(bound)}" if bound else ""),
        *map(element, timeline_chart.draw(entries, end, dollars=dollars, limit=bound)),
        tag("span"),
        tag("div.axis", tag("span", clock(entries[0].at)), tag("span", clock(end))),
    )


def _entry(entry: Entry) -> Markup:
    note = show_usd(entry.picos) if entry.picos else ""
    if decision := entry.decision:
        note = f"{decision.message} {decision.detail}".strip().removeprefix("goalguard: ")
    return tag("li", tag("time", clock(entry.at)), tag("span", entry.text, tag("small", note)))
