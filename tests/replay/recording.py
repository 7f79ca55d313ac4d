"""A simulated fleet's run on a virtual clock, kept as the topics would hold it."""

import asyncio
import hashlib
import json

from goalguard.control import History
from goalguard.replay import run
from goalguard.replay.export import export
from goalguard.replay.logs.source import Logs
from goalguard.replay.source import Extent, Findings, Scope
from goalguard.simulation import Simulation
from goalguard_schemas.decisions import Answer
from goalguard_schemas.events import Lease, Reported
from goalguard_schemas.ledger import Claim
from goalguard_schemas.reports import Goal, Report
from tests.fleet import virtual

HOUR = 3_600_000
STREAM_OF = {Answer: "decisions", Claim: "ledger", Lease: "events"}


def quiet(*_):
    pass


class Recording(Simulation):
    """Also a source for replay."""

    name = "a recording"

    def __init__(self, history=None):
        super().__init__(history or History())
        self.streams = {"events": [], "ledger": [], "decisions": []}
        self.extent, self.findings, self.scope, self.alerts = Extent(), Findings(), Scope(), []

    def _run(self, first, *, to_ledger):
        self.streams["ledger" if to_ledger else "events"].append(first)
        produced = super()._run(first, to_ledger=to_ledger)
        for output in produced:
            if stream := STREAM_OF.get(type(output)):
                self.streams[stream].append(output)
        return produced

    def read(self, streams, progress):
        [stream] = streams
        return ((0, stream, record, stream, n) for n, record in enumerate(self.streams[stream]))

    def decisions(self, action=None):
        answers = [a for a in self.streams["decisions"] if a.decision and not a.restated]
        return [a for a in answers if action in (None, a.decision.action)]

    def save(self, folder):
        export(self, folder, quiet)
        return folder


def record_fleet(policy, habits, *, instances=6, seconds=300, seed=1, midway=quiet):
    """`midway` is given the guard half-way through. Instances are in teams `a` and `b` by turns."""

    async def play():
        guard = virtual.VirtualGuard(policy)
        guard.simulation = Recording(guard.simulation.history)
        async with guard.fleet(seed) as fleet:
            for number in range(instances):
                fleet.add(f"host-{number}", {"team": "ab"[number % 2]}, habits)
            fleet.start()
            await asyncio.sleep(seconds / 2)
            midway(guard)
            await asyncio.sleep(seconds / 2)
        return guard.simulation

    return virtual.run(play())


def late_reports(began, received):
    """What waited in the outbox of a laptop that ran 10 rounds and spent $1 in each of four hours, with no gate."""
    for hours in range(5):
        done = hours == 4
        goal = Goal(
            id="g", revision=1 + done, phase="complete" if done else "active", armed=not done, rounds=10 * hours
        )
        usage = {"acme/big": (hours * 10**6, 0, 0, 0)}
        report = Report(
            session="s", created_at=began, meter="m", seq=hours + 1, clock=hours * HOUR, goal=goal, usage=usage
        )
        yield Reported(
            received=received,
            control=0,
            instance="laptop",
            labels={"team": "c"},
            at=began + hours * HOUR,
            rates={"acme/big": (10**6,) * 4},
            report=report,
        )


def replay(path, scope=None, **options):
    """The outcome, and the decisions as (session, time, decision)."""
    decisions = []
    outcome = run.run(run.Request(path, scope or Scope(), **options), lambda *told: decisions.append(told[:3]), quiet)
    return outcome, decisions


def what_if(path, policy, folder, **options):
    (folder / "tried.yml").write_text(policy)
    return replay(path, policy=str(folder / "tried.yml"), **options)


def lines(bundle, stream):
    return [json.loads(line) for line in (bundle / f"{stream}.jsonl").read_bytes().splitlines()]


def rewrite(bundle, stream, records):
    """As a careful forger would: with the manifest's checksum redone."""
    text = "".join(json.dumps(record) + "\n" for record in records).encode()
    (bundle / f"{stream}.jsonl").write_bytes(text)
    manifest = json.loads((bundle / "manifest.json").read_text())
    manifest["files"][f"{stream}.jsonl"] = {"records": len(records), "sha256": hashlib.sha256(text).hexdigest()}
    (bundle / "manifest.json").write_text(json.dumps(manifest))


def imported(path):
    return [event for _, _, event, _, _ in Logs(path, {}).read(["events"], quiet)]
