"""What a replay found, in sentences. The terminal and the HTML report both use them."""

from collections import Counter
from dataclasses import dataclass

from goalguard.formats.times import show_time
from goalguard.formats.words import count
from goalguard.replay.incident import Period
from goalguard.replay.source import Findings, Scope
from goalguard.replay.story import Story
from goalguard.replay.tally import Totals
from goalguard.replay.verify import Verdict
from goalguard_schemas.amounts import Amount, show_usd

DIVERGES, INCOMPLETE = 1, 3  # exit statuses


@dataclass
class Result:
    source: str
    scope: Scope
    totals: Totals
    stories: list[Story]
    findings: Findings
    policy: str | None  # the name of the one that was tried
    verdict: str | None = None
    period: Period | None = None  # logs have none, as they hold no alerts and no operators' actions

    @property
    def is_unreadable(self) -> bool:
        return self.totals.first is None and bool(self.findings.damage) and not self.scope.describe()


def show_amount(amount: Amount) -> str:
    return f"{count(amount.tokens, 'token')} ({show_usd(amount.picos)})"


def overview(result: Result) -> str:
    totals, filters = result.totals, result.scope.describe()
    if result.is_unreadable:
        return f"Nothing in {result.source} could be replayed."
    if totals.first is None:
        return f"No session matches {filters}." if filters else f"There is no session in {result.source}."
    # The filters name the bounds that were asked for, so only the other bounds are added.
    span = "" if result.scope.since else f", from {show_time(totals.first)}"
    span += "" if result.scope.until else f", up to {show_time(totals.last)}"
    return (f"Only {filters}: " if filters else "") + (
        f"{count(totals.sessions, 'session')} with {count(totals.goals, 'goal')}, {totals.completed:,} completed"
        f"{span}. They spent {show_amount(totals.spent)}"
        f"{' in that time' if result.scope.has_period else ''}{', partly estimated' if totals.estimated else ''}."
    )


def stops(result: Result) -> list[str]:
    """Returns what the guard did or would have done, a sentence to a line."""
    return _would_stop(result.totals, result.policy) if result.policy else _stopped(result.totals)


def _stopped(totals: Totals) -> list[str]:
    lines = []
    if totals.stopped:
        lines.append(f"The guard blocked {_work(totals.stopped, totals.stopped_requests)} {_why(totals.stopped)}.")
    elif not totals.dry_stopped:
        lines.append("The guard blocked no goal.")
    if totals.resumed:
        lines.append(f"Resumed after that: {count(totals.resumed, 'goal')}.")
    if totals.dry_stopped:
        work = _work(totals.dry_stopped, totals.dry_stopped_requests)
        lines.append(f"But for dryRun, the guard would have blocked {work} {_why(totals.dry_stopped)}.")
    if totals.stopped_subagents:
        lines.append(
            f"Stopped for repeating, while their parents went on: {count(totals.stopped_subagents, 'subagent')}."
        )
    if totals.waits:
        lines.append(f"It made goals wait {count(totals.waits, 'time')}, as for a running job. A wait ends by itself.")
    return lines


def _work(stops: Counter[str], requests: int) -> str:
    """Returns words such as "2 goals and 1 request with no goal"."""
    goals = stops.total() - requests
    parts = [count(goals, "goal")] if goals else []
    if requests:
        parts.append(f"{count(requests, 'request')} with no goal")
    return " and ".join(parts)


def _why(stops: Counter[str]) -> str:
    """Returns words such as "(reason: halted)" or "(reasons: halted for 3, no-progress for 1)"."""
    if len(stops) == 1:
        return f"(reason: {next(iter(stops))})"
    commonest = sorted(stops.items(), key=lambda row: (-row[1], row[0]))
    return f"(reasons: {', '.join(f'{code} for {number:,}' for code, number in commonest)})"


def _would_stop(totals: Totals, policy: str) -> list[str]:
    if totals.stopped:
        work = _work(totals.stopped, totals.stopped_requests)
        lines = [
            f"Under {policy}, {work} would have been stopped {_why(totals.stopped)}.",
            f"Spent after those points: {show_amount(totals.after)}.",
        ]
    else:
        lines = [f"Under {policy}, no {'other ' if totals.unjudged else ''}goal would have been stopped."]
    if goals := totals.stopped.total() - totals.stopped_requests:
        lines.append(f"Stopped goals that in fact went on to complete: {totals.stopped_yet_completed:,} of {goals:,}.")
    if totals.unjudged:
        lines.insert(
            len(lines) if totals.stopped else 0,
            f"{count(totals.unjudged, 'goal')} cannot be judged: each passed a limit while its host was out of "
            "contact, between reports too far apart to tell where.",
        )
    if totals.stopped_subagents:
        lines.append(f"It would have stopped {count(totals.stopped_subagents, 'subagent')} for repeating.")
    if totals.waits:
        saved = f", in place of {count(totals.rounds_waited, 'round')} that did nothing new"
        lines.append(f"It would have waited {count(totals.waits, 'time')}{saved if totals.rounds_waited else ''}.")
    return lines


def conclude(verdict: Verdict, findings: Findings) -> tuple[str, int]:
    """The last line of `--verify`, and its exit status."""
    matched = verdict.matched
    figures = (
        f"{count(matched['answer'], 'answer')} with {count(verdict.decisions, 'decision')}, "
        f"{count(matched['claim'], 'claim')} and {count(matched['lease'], 'lease')}"
    )
    asides = [
        f"{count(verdict.repeats, 'repeat')} after a worker's restart" if verdict.repeats else "",
        f"{count(verdict.unwritten, 'output')} not yet written when the topics were read" if verdict.unwritten else "",
    ]
    aside = f" Set aside: {'; '.join(filter(None, asides))}." if any(asides) else ""
    if verdict.differing:
        return f"FAILED: the replay differs in {count(verdict.differing, 'output')}. Matching: {figures}.", DIVERGES
    if findings.damage:
        return f"FAILED: the record is damaged. Matching: {figures}.{aside}", DIVERGES
    if not matched.total():
        return f"INCOMPLETE: there is no recorded output that can be checked.{aside}", INCOMPLETE
    if findings.gaps or verdict.unchecked:
        lost = f" Not checked: {count(verdict.unchecked, 'output')}." if verdict.unchecked else ""
        return f"INCOMPLETE: history is missing. Matching: {figures}.{lost}{aside}", INCOMPLETE
    return f"Verified: 100% match. {figures}.{aside}", 0


def show_tokens(number: int) -> str:
    for size, suffix in ((10**9, "B"), (10**6, "M"), (10**3, "k")):
        if number >= size * 0.9995 and number >= 1000:
            return f"{number / size:.3g}{suffix}"
    return str(number)
