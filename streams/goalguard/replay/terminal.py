"""A replay on the terminal: decisions on standard output, and everything else on standard error."""

import json
import re
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich import progress as bars
from rich.console import Console
from rich.table import Table
from rich.text import Text

from goalguard.formats.times import show_time
from goalguard.replay import incident_text, summary
from goalguard.replay.incident import Period
from goalguard.replay.source import Findings, Progress
from goalguard.replay.story import Story, short_name
from goalguard.replay.whatif import CAVEAT
from goalguard.terminal import table
from goalguard_schemas.amounts import show_usd
from goalguard_schemas.decisions import Decision

MAX_ROWS = 15
WIDE = 104  # columns; in fewer, the time at which each goal began is left out
REDRAW_S = 0.25
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")


def plain(text: str) -> str:
    """A reason or a file name must not move the cursor."""
    return _CONTROL.sub(" ", text)


def print_json(session: str, at: int, decision: Decision, cause: str | None) -> None:
    head = f'{{"session":{json.dumps(session)},"at":{at},"cause":{json.dumps(cause)},'
    sys.stdout.write(f"{head}{decision.to_json()[1:].decode()}\n")


def print_line(session: str, at: int, decision: Decision, cause: str | None) -> None:
    if decision.code == "ok":
        return
    figures = " ".join(f"{name}={value}" for name, value in decision.figures.items())
    where = "" if decision.round is None else f"after round {decision.round}"
    what = f"{decision.action} {decision.code}{' (dry run)' if decision.dry_run else ''}"
    print(plain("  ".join(filter(None, (show_time(at), short_name(session), what, where, figures)))))


@contextmanager
def progress_bar(console: Console) -> Iterator[Progress]:
    """It is drawn as progress is told. Rich's own thread for that would make it unsafe to fork."""
    columns = bars.TextColumn("Reading"), bars.BarColumn(), bars.TaskProgressColumn(), bars.TimeRemainingColumn()
    with bars.Progress(
        *columns,
        console=console,
        transient=True,
        disable=not console.is_terminal,
        redirect_stdout=sys.stdout.isatty(),
        auto_refresh=False,
    ) as bar:
        task = bar.add_task("", total=None)
        drawn = 0.0

        def show(done: int, total: int) -> None:
            nonlocal drawn
            if time.monotonic() - drawn >= REDRAW_S:
                drawn = time.monotonic()
                bar.update(task, completed=done, total=total, refresh=True)

        yield show


def print_result(console: Console, result: summary.Result) -> None:
    if result.totals.decisions:
        console.print()
    print_findings(console, result.findings)  # first, so that many of them cannot push the summary off the screen
    console.print(plain(summary.overview(result)))
    if result.stories:
        console.print()
        console.print(_goals(result, console.width), soft_wrap=False)
        if result.totals.stories > MAX_ROWS:
            console.print(f"... and {result.totals.stories - MAX_ROWS:,} more. --html shows more, and --json all.")
    if result.totals.sessions:
        console.print()
        console.print("\n".join(map(plain, summary.stops(result))), style="bold")
        for story in result.stories[:MAX_ROWS]:
            for resume in story.resumes[:1]:
                console.print(plain(f"  {short_name(story.session)}, {show_time(resume.at)}: {resume.why}"))
        if result.policy:
            console.print(CAVEAT, style="dim", soft_wrap=False)
    if result.period:
        _print_incident(console, result.period, result.policy)


def _print_incident(console: Console, period: Period, policy: str | None) -> None:
    incident = period.incident
    console.print(f"\n{plain(incident_text.title(incident))}.", style="bold red" if incident else "bold")
    console.print(plain(incident_text.culprits(incident)), soft_wrap=False)
    if incident is None:
        return
    moments = Table.grid(padding=(0, 2))
    moments.add_column(no_wrap=True)
    for at, _, text, delay in incident_text.moments(period, incident):
        moments.add_row(show_time(at), Text.assemble(plain(text), (f"\n{delay}" if delay else "", "dim")))
    console.print(moments, soft_wrap=False)
    for name, value, note in incident_text.figures(incident):
        console.print(Text.assemble(f"{name}: ", (value, "bold"), f", {note}." if note else "."))
    if policy and incident.spent:
        console.print(plain(" ".join(incident_text.what_if(incident, policy))), soft_wrap=False)


def print_findings(console: Console, findings: Findings) -> None:
    kinds = ("Note", "", findings.remarks), ("Missing", "yellow", findings.gaps), ("Damaged", "red", findings.damage)
    for word, style, notes in kinds:
        for note in notes:
            console.print(f"{word}: {plain(note)}", style=style)


def _goals(result: summary.Result, width: int) -> Table:
    rows = [_row(story, result) for story in result.stories[:MAX_ROWS]]
    headings = [heading for heading in rows[0] if heading != "Began" or width >= WIDE]
    goals = table(*headings)
    goals.collapse_padding = True
    for row in rows:
        goals.add_row(*(row[heading] for heading in headings))
    for column in goals.columns[-5:-2]:
        column.justify = "right"
    goals.columns[0].no_wrap = max(len(row["Session"]) for row in rows) <= width // 3  # it is there to be copied
    return goals


def _row(story: Story, result: summary.Result) -> dict[str, str]:
    """Returns the cells by their headings."""
    amounts = {"Tokens": summary.show_tokens(story.spent.tokens), "Cost": show_usd(story.spent.picos)}
    if result.scope.has_period:
        amounts = {"In period": show_usd(story.in_period.picos), "In all": amounts["Cost"]}
    return {
        "Session": short_name(story.session),
        "Began": show_time(story.began)[5:16],
        "Rounds": "no goal" if story.goal is None else f"{story.rounds:,}",
        **amounts,
        "Ended": story.outcome,
        "Would stop" if result.policy else "First block": story.stop_in_brief,
    }
