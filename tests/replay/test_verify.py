"""`--verify` on bundles, whole and altered."""

import copy
import json
import random
import re
from collections import Counter

from goalguard.guard.step import step
from goalguard.replay import steps
from goalguard.replay.source import Extent, Scope
from goalguard_schemas.decisions import Answer
from goalguard_schemas.events import EVENT
from goalguard_schemas.ledger import Claim
from tests import services
from tests.replay.recording import Recording, lines, replay, rewrite


def verify(bundle):
    return replay(bundle, verify=True)[0]


def test_a_bundle_verifies_and_gives_each_recorded_decision_with_no_kafka(original, recording):
    result = services.cli("replay", original, "--verify", "--json")

    printed = [json.loads(line) for line in result.stdout.splitlines()]
    recorded = [(a.key, a.at, a.decision.action, a.decision.code) for a in recording.decisions()]
    assert [(d["session"], d["at"], d["action"], d["code"]) for d in printed] == recorded
    assert {"jobs-pending", "shared-budget", "room-available"} <= {d["code"] for d in printed}
    leases = sum(event.type == "lease" for event in recording.streams["events"])
    assert result.stderr.splitlines()[-1].startswith("Verified: 100% match")
    assert f"{leases:,} leases" in result.stderr


def test_an_altered_event_is_named_with_its_line_and_the_field_that_it_changes(bundle):
    events = lines(bundle, "events")
    line, event = next((n, e) for n, e in enumerate(events, 1) if n > 200 and e.get("report", {}).get("round"))
    next(iter(event["report"]["usage"].values()))[0] += 1_000_000
    rewrite(bundle, "events", events)

    result = services.cli("replay", bundle, "--verify", check=False)

    assert result.returncode == 1
    assert f"First divergence: events.jsonl, line {line}: report {event['report']['meter']}" in result.stderr
    assert result.stderr.splitlines()[-1].startswith("FAILED")


def outputs_of(events, history):
    sessions, made = {}, []
    for event in (EVENT.validate_json(json.dumps(event)) for event in events):
        sessions[event.key], outputs = step(sessions.get(event.key), event, history)
        made.append([output.to_json() for output in outputs if isinstance(output, Answer | Claim)])
    return made


def test_any_alteration_that_changes_an_output_fails_even_at_the_very_end(bundle, recording):
    alterations = [
        lambda event: event["report"].update(heartbeat=not event["report"]["heartbeat"]),
        lambda event: event["report"].update(gate=None, jobs=["job-1"]),
        lambda event: event["report"].update(lastCall=event["report"]["lastCall"] + 1),
        lambda event: event.update(received=event["received"] + 1),
        lambda event: event.update(labels={"team": "c"}),
    ]
    events, chance = lines(bundle, "events"), random.Random(1)
    before, caught = outputs_of(events, recording.history), 0
    reports = [number for number, event in enumerate(events) if event["type"] == "report"]
    for alter in alterations:
        for number in (reports[0], chance.choice(reports), reports[-1]):
            altered = [*events[:number], copy.deepcopy(events[number]), *events[number + 1 :]]
            alter(altered[number])
            after = outputs_of(altered, recording.history)
            if changed := [line for line, pair in enumerate(zip(before, after, strict=True), 1) if pair[0] != pair[1]]:
                rewrite(bundle, "events", altered)
                outcome = verify(bundle)
                assert outcome.status == 1
                assert f"events.jsonl, line {changed[0]}:" in outcome.divergence[0], outcome.divergence
                caught += 1
    assert caught >= 10


def test_an_altered_lease_fails_against_the_ledger(bundle):
    events = lines(bundle, "events")
    line, lease = [(n, e) for n, e in enumerate(events, 1) if e["type"] == "lease"][20]
    lease["upTo"]["tokens"] += 1
    rewrite(bundle, "events", events)

    outcome = verify(bundle)

    assert outcome.status == 1
    assert f"events.jsonl, line {line})" in outcome.divergence[2]
    assert "upTo.tokens" in outcome.divergence[3]


def test_a_grant_that_is_taken_out_fails(bundle):
    rewrite(bundle, "control", [line for line in lines(bundle, "control") if line["entry"]["type"] != "grant"])

    outcome = verify(bundle)

    assert outcome.status == 1
    assert "ledger.jsonl" in outcome.divergence[0] and "pool daily/a" in outcome.divergence[1]


def test_a_decision_that_is_taken_out_fails_even_if_it_is_the_last(bundle):
    rewrite(bundle, "decisions", lines(bundle, "decisions")[:-1])

    outcome = verify(bundle)

    assert outcome.status == 1
    assert "which was not recorded" in outcome.divergence[2]


def test_repeats_are_set_aside_only_if_they_are_the_same(bundle):
    answers = lines(bundle, "decisions")
    repeats = copy.deepcopy(answers[40:50])
    rewrite(bundle, "decisions", answers[:50] + repeats + answers[50:])
    outcome = verify(bundle)
    assert outcome.status == 0 and "10 repeats" in outcome.result.verdict

    repeats[3]["allowance"]["attendedCalls"] += 1
    rewrite(bundle, "decisions", answers[:50] + repeats + answers[50:])
    outcome = verify(bundle)
    assert outcome.status == 1 and "decisions.jsonl, line 54" in outcome.divergence[0]


def cut(recording, extent=None, **kept):
    part = Recording(recording.history)
    part.streams = {name: records[kept.get(name, slice(None))] for name, records in recording.streams.items()}
    part.extent = extent or Extent()
    return part


def test_answers_that_were_not_yet_written_are_counted_and_do_not_fail(recording, tmp_path):
    outcome = verify(cut(recording, decisions=slice(-5)).save(tmp_path))

    assert outcome.status == 0
    assert "5 outputs not yet written" in outcome.result.verdict


def test_a_worker_that_was_far_behind_is_not_passed_off_as_a_match(recording, tmp_path):
    outcome = verify(cut(recording, decisions=slice(10)).save(tmp_path))

    assert outcome.status == 3
    assert "have no answer yet" in " ".join(outcome.result.findings.gaps)


def test_a_pool_whose_start_has_expired_is_named(recording, tmp_path):
    extent = Extent(expired={"ledger": {0: recording.streams["ledger"][100].received}})

    outcome = verify(cut(recording, extent, ledger=slice(100, None)).save(tmp_path))

    assert outcome.status == 3 and outcome.result.verdict.startswith("INCOMPLETE")
    gap = r"Pool daily/a has lost .* first whole window, at 2026-03-05 00:00:00 UTC"
    assert re.search(gap, "\n".join(outcome.result.findings.gaps))


def test_a_range_is_replayed_on_state_from_before_it(original, recording):
    since, until = (recording.decisions()[n].at for n in (30, -20))
    key = recording.decisions()[30].key

    _, told = replay(original, Scope(since=since, until=until, session=key.split("/")[1]))

    expected = [a.decision for a in recording.decisions() if a.key == key and since <= a.at <= until]
    assert expected and [decision for _, at, decision in told if at >= since] == expected


def test_a_step_that_raises_is_undone_as_a_worker_undoes_it(recording, monkeypatch):
    key = Counter(event.key for event in recording.streams["events"]).most_common(1)[0][0]
    own = [event for event in recording.streams["events"] if event.key == key]
    failing = own[20], own[50]  # the first is undone from the source, and later ones from a copy

    def half_done(session, event, history):
        if any(event is each for each in failing):
            session.serial += 1000
            raise ValueError("a bug")
        return step(session, event, history)

    def outputs(step, events):
        monkeypatch.setattr(steps, "session_step", step)
        source = Recording(recording.history)
        source.streams["events"] = events
        replaying = steps.Steps(source, None)
        return [each for item in source.read(["events"], None) for each in replaying.session(key, item)]

    assert outputs(half_done, own) == outputs(step, own[:20] + own[21:50] + own[51:])
