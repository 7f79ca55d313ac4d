"""Writes what a scenario produced, indented, under the command that caused it."""

import textwrap
from datetime import UTC, datetime

from goalguard_schemas.amounts import to_usd
from goalguard_schemas.decisions import Answer
from goalguard_schemas.events import Lease
from goalguard_schemas.ledger import Alert, Claim, Spend


def when(ms):
    return ms and f"{datetime.fromtimestamp(ms / 1000, UTC):%m-%dT%H:%M:%S}"


def amount(value):
    return f"{value.tokens}/${to_usd(value.picos)}"


def flat(fields):
    return " ".join(f"{k}=({flat(v)})" if isinstance(v, dict) else f"{k}={v}" for k, v in fields.items())


class Transcript:
    """Decisions and alerts always; `answers`, `ledger` and `spend` when traced. A message is written once."""

    def __init__(self, story):
        self.story, self.lines, self.kinds, self.mute, self.messages = story, [], (), False, set()

    def say(self, line):
        if not self.mute:
            self.lines.append(f"  {line}")

    def quote(self, message):
        if message not in self.messages:
            self.messages.add(message)
            for line in message.splitlines():
                self.lines += [f"    | {part}" for part in textwrap.wrap(line, 112)]

    def write(self, record):
        if isinstance(record, Answer):
            self.answer(record)
        elif isinstance(record, Alert):
            self.say(f"alert {record.kind} {record.key}: {record.title}")
            self.quote(record.message.split("goalguard: ")[0] or record.message.rpartition(". ")[2])
        elif isinstance(record, Spend) and "spend" in self.kinds:
            estimate = " estimated" if record.estimated else ""
            booked = f"{record.model} {when(record.hour)} {record.tokens} ${to_usd(record.picos)}{estimate}"
            self.say(f"spend #{record.key.rpartition('.')[2]} {booked}")
        elif isinstance(record, Claim) and "ledger" in self.kinds:
            want = record.want
            wants = want and f"{amount(want.call)}{'?' * want.guess} +{want.in_flight} until {when(want.expires)}"
            self.say(f"claim {record.key} {record.session[0]}#{record.number} +{amount(record.charged)} wants {wants}")
        elif isinstance(record, Lease) and "ledger" in self.kinds:
            name = f"{record.key[0]}#{record.claim}.{record.serial}"
            self.say(f"lease {record.pool} {name} {record.room} up to {amount(record.up_to)}")

    def answer(self, answer):
        decision, traced = answer.decision, "answers" in self.kinds
        host = answer.key.partition("/")[0]
        if traced:
            marks = answer.allowance
            self.say(
                f"answer #{answer.serial} to {answer.meter}:{answer.seq} for {answer.cause}: share={marks.share} "
                f"left=({flat(marks.bounds)}) notices={marks.notices}{' +standing' * bool(answer.status)}"
            )
        if decision is None or (answer.restated and not traced and answer.gate is None):
            return
        words = [f"{host}:" if len(self.story.hosts) > 1 else "", "again" * answer.restated, "dry" * decision.dry_run]
        words += ["pushed" * (answer.gate is None and not decision.dry_run), decision.action, decision.code]
        words += [f"after round {decision.round}" if decision.goal else "(no goal)"]
        words += [f"by {decision.rule}" if decision.rule else "", flat(decision.figures)]
        words += [f"[#{decision.id.partition('.')[2]} policy {decision.policy}]" * traced]
        self.say(" ".join(word for word in words if word))
        self.quote(decision.message)
        self.quote(decision.detail and f"For people: {decision.detail}")

    def standing(self, standing):
        self.say(f"standing: {standing.state} {standing.code or ''}".rstrip())
        if wait := standing.wait:
            self.say(f"  waits for {wait.jobs + wait.children} from {when(wait.since)} until {when(wait.until)}")
        for gauge in standing.gauges:
            if gauge.limit is not None or gauge.used not in (0, "0.00"):
                resets = f", resets {when(gauge.resets_at)}" if gauge.resets_at else ""
                self.say(f"  {gauge.name}: {gauge.used} of {gauge.limit} {gauge.unit}{resets}")
        for run in standing.runs:
            self.say(f"  run {run.id} of {run.child}: {run.state}")

    def position(self, at):
        self.say(f"pool: spent {amount(at.spent)}, held {amount(at.leased)}, limit {amount(at.limit)}, {at.percent}%")
        self.say(f"  {at.totals.wanting} wanting, {at.totals.waiting} waiting, resets {when(at.resets_at)}")
