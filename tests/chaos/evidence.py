"""Gathers what the checker judges, as plain JSON values: the topics' records and the hosts' own accounts."""

import json
from collections import Counter
from dataclasses import asdict

from goalguard_schemas import topics
from tests.chaos import checker, load, rider


def read_topics(stack):
    def values(topic):
        return [json.loads(record.value) for record in stack.records(topic)]

    def table(topic):
        latest = {record.key.decode(): record.value for record in stack.records(topic)}
        return {key: json.loads(value) for key, value in latest.items() if value and not key.startswith("#")}

    events, ledger = stack.records(topics.EVENTS), stack.records(topics.LEDGER)
    planted = [record for record in events + ledger if record.headers]
    return {
        "events": [json.loads(r.value) | {"appended": r.timestamp} for r in events if not r.headers],
        "claims": [claim for r in ledger if not r.headers and (claim := json.loads(r.value))["type"] == "claim"],
        "bad records": [f"{record.topic}/{record.partition}/{record.offset}" for record in planted],
        "decisions": values(topics.DECISIONS),
        "spend": values(topics.SPEND),
        "dead letters": values(topics.DEAD_LETTERS),
        "sessions": table(topics.SESSIONS_TABLE),
        "pools": table(topics.POOLS_TABLE),
    }


def hosts(fleet, real, events):
    """Each session's truth, by key."""
    truth = accounts(fleet)
    report = next(event["report"] for event in events if event.get("instance") == rider.INSTANCE)
    truth[f"{rider.INSTANCE}/{report['session']}/{report['createdAt']}"] = real.truth()
    return {key: account | {"pools": load.pools(account["labels"])} for key, account in truth.items()}


def accounts(fleet):
    return {session.key: _account(session) for session in fleet.sessions}


def _account(session):
    goal, truth = session.goal, session.truth
    return {
        "usage": {model: list(buckets) for model, buckets in truth.usage.items()},
        "labels": session.instance.labels,
        "phase": goal and goal.phase,
        "code": goal and (goal.held or goal.code),
        "handed over": bool(goal and not goal.held),
        "open gates": [[session.meter.id, waiting.gate.id] for waiting in session.meter.gates.values()],
        "given up": [[hold.meter, hold.gate] for hold in truth.holds if hold.action is None],
        "changes": [asdict(change) for change in truth.changes],
    }


def figures(run, found):
    sessions = run.world.fleet.sessions
    waits = sorted(hold.waited_s for session in sessions for hold in session.truth.holds if hold.action)
    return {
        "events": len(found["events"]),
        "reports": sum(event["type"] == "report" for event in found["events"]),
        "sessions": len(found["hosts"]),
        "tokens": sum(sum(buckets) for host in found["hosts"].values() for buckets in host["usage"].values()),
        "gates_answered": len(waits),
        "gates_given_up": sum(len(host["given up"] or ()) for host in found["hosts"].values()),
        "gate_median_ms": round(1000 * waits[len(waits) // 2]),
        "stops_by_people": sum(1 for host in found["hosts"].values() for _ in checker.person_stops(host)),
        "by_fault": Counter(run.fired),
        "exits": run.world.exits,
    }
