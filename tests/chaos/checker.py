"""Judges a fault run from plain JSON. It imports nothing of goalguard's, so it cannot share a mistake with it.

Each check yields what is wrong. `run["hosts"]` is what really happened; the rest is what goalguard recorded.
"""

from collections import Counter, defaultdict

LIMITS = ("no-progress", "repeating", "token-budget")  # the blocks after which a goal is meant to stay stopped
HOUR_MS = 3_600_000
DAY_MS = 24 * HOUR_MS


def session_totals(run):
    for key in run["hosts"].keys() | run["sessions"].keys():
        if key.startswith("probe."):
            continue
        spent = _amount(run, run["hosts"].get(key, {}).get("usage", {}))
        counted = run["sessions"].get(key, {}).get("tokens", {}).get("total")
        if counted != spent:
            yield f"{key} spent {spent}, and its record has {counted}"


def spend_topic(run):
    largest = {}
    for record in run["spend"]:
        largest[record["key"]] = max(largest.get(record["key"], record), record, key=lambda r: sum(r["tokens"]))
    recorded, spent = Counter(), Counter()
    for record in largest.values():
        for part, number in enumerate([*record["tokens"], record["picos"]]):
            recorded[record["session"], record["model"], part] += number
    for key, host in run["hosts"].items():
        for model, buckets in host["usage"].items():
            for part, number in enumerate([*buckets, _amount(run, {model: buckets})["picos"]]):
                spent[key, model, part] += number
    for name in recorded.keys() | spent.keys():
        if recorded[name] != spent[name]:
            yield f"{name}: spent {spent[name]}, and the topic has {recorded[name]}"


def budgets(run):
    spent, booked = defaultdict(Counter), defaultdict(Counter)
    for host in run["hosts"].values():
        for pool in host["pools"]:
            spent[pool].update(_amount(run, host["usage"]))
    for key, row in run["pools"].items():
        if "\n" not in key:  # the other rows are single sessions' accounts
            for amount in row["spend"].values():
                booked[key].update(amount)
            if any(row["held"].values()):
                yield f"{key} still has {row['held']} held, with every session ended"
    for pool in spent.keys() | booked.keys():
        if spent[pool] != booked[pool]:
            yield f"{pool}: spent {dict(spent[pool])}, and booked {dict(booked[pool])}"


def windows(run):
    """No clock has dated spend outside the run. A host's own may move a meter's first report some hours back."""
    stamps = [event["appended"] for event in run["events"]]
    began, ended = min(stamps), max(stamps)
    times = [(f"{record['key']} on the spend topic", record["hour"]) for record in run["spend"]]
    times += [(f"the pool {key}", int(at)) for key, row in run["pools"].items() for at in row.get("spend", ())]
    for what, at in times:
        if not began - DAY_MS <= at <= ended:
            yield f"{what} has spend at {at}, and the run lasted from {began} to {ended}"


def read_model(run):
    spent = sum(_amount(run, host["usage"])["tokens"] for host in run["hosts"].values())
    if run["reported tokens"] != spent:
        yield f"the fleet spent {spent} tokens, and `goalguard report` says {run['reported tokens']}"


def gates(run):
    """A gate needs an answer unless a later report overtook it, or the host gave up while the ledger was asked."""
    answered = {(answer["meter"], answer["gate"]) for answer in run["decisions"] if answer["decision"]}
    claims = defaultdict(list)
    for claim in run["claims"]:
        claims[claim["session"]].append(claim)
    newest, now, leased, owed = {}, Counter(), Counter(), {}
    for event in run["events"]:
        key = event.get("key") or _key(event)
        now[key] = max(now[key], event["appended"])
        if event["type"] == "lease":
            leased[key, event["pool"]] = max(leased[key, event["pool"]], event["claim"])
        if event["type"] != "report" or key not in run["hosts"] or _overtaken(event, newest.get(key)):
            continue
        newest[key], report = event, event["report"]
        gate = report.get("gate") and (report["meter"], report["gate"]["id"])
        if not gate or gate in answered:
            continue
        given_up = run["hosts"][key]["given up"]
        if not any(c["received"] <= now[key] and c["number"] > leased[key, c["key"]] for c in claims[key]):
            owed[gate] = f"{key}: {report['gate']} of meter {gate[0]} was never answered"
        elif given_up is not None and list(gate) not in given_up:
            owed[gate] = f"{key}: {report['gate']} of meter {gate[0]} was neither answered nor given up"
    yield from owed.values()
    for key, host in run["hosts"].items():
        if host["open gates"]:
            yield f"{key} still waits at {host['open gates']}"


def stranded(run):
    for key, host in run["hosts"].items():
        if host["phase"] != "complete" and not _meant_to_stop(host):
            yield f"{key} ended {host['phase']} ({host['code']})"


def people(run):
    """While a person's stop stands, nobody else changes the goal, and a guard that knows of it does not try."""
    reports = (event["report"] for event in run["events"] if event["type"] == "report")
    calls = {(r["meter"], r["gate"]["id"]) for r in reports if r.get("gate") and r["gate"]["kind"] == "call"}
    pushed = defaultdict(list)
    for answer in run["decisions"]:
        # At a call gate, `pause` only holds the call.
        commands = ("resume", "block") if (answer["meter"], answer["gate"]) in calls else ("pause", "resume", "block")
        if answer["decision"] and answer["decision"]["action"] in commands:
            pushed[answer["key"]].append(answer)
    for key, host in run["hosts"].items():
        for stop, after in person_stops(host):
            if after and after["by"] != "person":
                yield f"{key}: {after} followed a person's {stop}"
            for answer in pushed[key]:
                known = answer["meter"] == stop["meter"] and answer["seq"] >= stop["seq"]
                if known and answer["decision"]["revision"] == stop["revision"]:
                    yield f"{key}: the guard sent {answer['decision']} after a person's {stop}"


def dead_letters(run):
    """Every bad record is set aside, and nothing else."""
    letters = {letter["key"]: letter["cause"] for letter in run["dead letters"]}
    senders = {f"gateway/{instance}" for instance in run["planted"]["bad senders"]}
    for key in set(run["bad records"]) - letters.keys():
        yield f"the bad record {key} has no dead letter"
    for key in letters.keys() - set(run["bad records"]) - senders:
        yield f"{key} was skipped: {letters[key]}"


def faults_arrived(run):
    """The faults that leave a mark on the topics have left it."""
    copies, late = Counter(), set()
    for event in run["events"]:
        if event["type"] == "report":
            name = event["report"]["meter"], event["report"]["seq"]
            copies[name] += 1
            if event["received"] - event["at"] > HOUR_MS:
                late.add(name)
    planted = run["planted"]
    yield from (f"{name} was not written twice" for name in planted["resent"] if copies[tuple(name)] < 2)
    yield from (f"{name} shows no wrong clock" for name in planted["skewed"] if tuple(name) not in late)
    if len(run["bad records"]) < len(planted["bad records"]):
        yield f"{len(planted['bad records'])} bad records were sent, and the topics hold {len(run['bad records'])}"


def exercised(run):
    """The checks above had something to judge."""
    changes = [change for host in run["hosts"].values() for change in host["changes"]]
    codes = {change["code"] for change in changes if change["by"] == "guard"}
    for code in {"jobs-pending", "out-of-contact", "halted", *LIMITS[:2]} - codes:
        yield f"no goal was ever stopped with {code}"
    if not codes & {"budget-wait", "shared-budget"}:
        yield "no budget ever ran short"
    if not any(True for host in run["hosts"].values() for _ in person_stops(host)):
        yield "no person ever paused a goal"


CHECKS = {
    "no token lost or doubled: sessions": session_totals,
    "no token lost or doubled: spend topic": spend_topic,
    "no token lost or doubled: budgets": budgets,
    "no token lost or doubled: read model": read_model,
    "no spend in the wrong window": windows,
    "no gate unanswered": gates,
    "no goal stranded": stranded,
    "no person overruled": people,
    "only bad records skipped": dead_letters,
    "faults reached the topics": faults_arrived,
    "every kind of stop occurred": exercised,
}


def person_stops(host):
    """Each stop by a person, with the change that came next, if any."""
    changes = host["changes"]
    for change, after in zip(changes, [*changes[1:], None], strict=False):
        if change["by"] == "person" and change["phase"] in ("paused", "blocked"):
            yield change, after


def _overtaken(event, newest):
    if newest is None:
        return False
    if event["report"]["meter"] == newest["report"]["meter"]:
        return event["report"]["seq"] < newest["report"]["seq"]
    return event["at"] < newest["at"]


def _meant_to_stop(host):
    """Blocked by a limit; or its block became a person's to lift, as they took it over or the harness restarted."""
    if host["phase"] != "blocked":
        return False
    return host["code"] in LIMITS or host["handed over"]


def _amount(run, usage):
    picos = sum(n * p for model, buckets in usage.items() for n, p in zip(buckets, run["prices"][model], strict=True))
    return {"tokens": sum(map(sum, usage.values())), "picos": picos}


def _key(event):
    return f"{event['instance']}/{event['report']['session']}/{event['report']['createdAt']}"
