"""Replay and export against real Kafka, after a fleet run that went through faults."""

import asyncio
import json
import time
from itertools import islice

import pytest
from aiokafka import AIOKafkaProducer, TopicPartition
from aiokafka.admin import RecordsToDelete

from goalguard.clock import now_ms
from goalguard.demo.fleet import Fleet, Habits
from goalguard.kafka.connection import client_options
from goalguard.replay import topics
from goalguard_schemas.topics import DECISIONS, EVENTS, TOPICS
from tests import services
from tests.kafka_admin import admin_client
from tests.replay.recording import HOUR, late_reports, lines, quiet

POLICY = """
limits: {maxBarrenRounds: %d, maxRepeatedRounds: 3}
budgets: [{name: daily, per: team, window: month, maxTokens: 2M}]
"""
HABITS = Habits(
    rounds=(3, 8), call_s=(0.05, 0.2), job_s=(0.2, 1), idle_s=(0, 0.2), away_s=(0.2, 1), call_tokens=(20_000, 30_000)
)


async def run_fleet(stack):
    async with Fleet([stack.url], lambda name, labels: stack.token("instance", name, labels), seed=1) as fleet:

        async def work_goes_on():
            reports = fleet.reports
            await fleet.until(lambda: fleet.reports > reports + 60)

        def blocked():
            return any(session.goal and session.goal.held == "shared-budget" for session in fleet.sessions)

        for number in range(8):
            fleet.add(f"host-{number}", {"team": "ab"[number % 2]}, HABITS)
        fleet.start()
        await work_goes_on()
        await asyncio.to_thread(stack.restart, stack.worker)
        await fleet.until(blocked)
        for team in "ab":
            grant = {"budget": "daily", "scope": team, "tokens": 10**10, "reason": "test"}
            (await asyncio.to_thread(stack.api, "POST", "/grants", json=grant)).raise_for_status()
        await asyncio.to_thread(stack.add_worker)
        await work_goes_on()
        (await asyncio.to_thread(stack.api, "PUT", "/policy", json={"text": POLICY % 2})).raise_for_status()
        await asyncio.to_thread(stack.restart, stack.workers[1])
        middle = now_ms()
        await work_goes_on()
    return middle


async def arrive_late(stack, began):
    async with AIOKafkaProducer(**client_options(stack.settings)) as producer:
        for event in late_reports(began, received=now_ms()):
            await producer.send_and_wait(EVENTS.name(stack.settings.prefix), event.to_json(), event.key.encode())


def iso(at):
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(at // 1000))


@pytest.fixture(scope="module")
def past(make_stack):
    """The stack is killed in mid-run, so that the topics stand still and have a ragged end."""
    with make_stack(policy=POLICY % 3) as stack:
        began = now_ms() // HOUR * HOUR - 8 * HOUR + 60_000
        services.run(arrive_late(stack, began))
        stack.middle = services.run(run_fleet(stack))
        stack.period = "--since", iso(began + HOUR // 2), "--until", iso(began + 5 * HOUR // 2)
        stack.report = json.loads(stack.cli("report", *stack.period, "--json").stdout)
        stack.kill()
        yield stack


def admin(stack, work):
    async def go():
        async with admin_client(stack.settings) as client:
            return await work(client)

    return services.run(go())


def recorded(stack):
    """Each decision once, as the workers wrote it."""
    answers = (json.loads(record.value) for record in stack.records(DECISIONS))
    new = (a for a in answers if a["decision"] and not a["restated"] and not a["key"].startswith("probe."))
    return {(a["key"], a["decision"]["id"]): a for a in new}


def printed(result):
    return {(d["session"], d["id"]): d for d in map(json.loads, result.stdout.splitlines())}


def test_verify_matches_after_kills_a_rebalance_a_policy_change_and_a_grant_and_moves_nothing(past):
    async def positions(client):
        groups = sorted(name for name, _ in await client.list_consumer_groups() if past.settings.prefix in name)
        return {name: await client.list_consumer_group_offsets(name) for name in groups}

    def written():
        return {topic: len(past.records(topic)) for topic in TOPICS if "changelog" not in topic.suffix}

    before = admin(past, positions), written()

    result = past.cli("replay", "--verify", "--json")

    assert result.stderr.splitlines()[-1].startswith("Verified: 100% match")
    decisions = printed(result)
    assert recorded(past).keys() <= decisions.keys()
    assert {d["policy"] for d in decisions.values()} == {1, 2}
    assert {"shared-budget", "room-available"} <= {d["code"] for d in decisions.values()}
    assert before[0] and (admin(past, positions), written()) == before


def test_a_team_s_recent_bundle_holds_only_its_sessions_and_verifies_with_no_kafka(past, tmp_path):
    since = iso(past.middle)
    past.cli("export", "--label", "team=a", "--since", since, "--out", tmp_path / "bundle")

    result = services.cli("replay", tmp_path / "bundle", "--verify", "--since", since, "--json")

    assert "Verified: 100% match" in result.stderr and " 0 leases" not in result.stderr
    events = lines(tmp_path / "bundle", "events")
    assert {event["labels"]["team"] for event in events if event["type"] == "report"} == {"a"}
    assert {record["key"] for record in lines(tmp_path / "bundle", "ledger")} == {"daily/a"}
    ours = {name for name, a in recorded(past).items() if int(name[0][5]) % 2 == 0 and a["at"] >= past.middle}
    assert ours and ours <= printed(result).keys()


def test_a_past_period_whose_reports_arrived_late_costs_what_report_says(past, tmp_path):
    past.cli("export", *past.period, "--out", tmp_path / "bundle")

    for source in ([], [tmp_path / "bundle"]):
        said = past.cli("replay", *source, *past.period).stderr
        assert "1 session with 1 goal" in said and "They spent 2,000,000 tokens ($2.00) in that time." in said
    assert (past.report["total"]["tokens"], past.report["total"]["usd"]) == (2_000_000, "2.00")


def test_a_read_goes_on_where_it_was_after_another_has_come_in_between(past, monkeypatch):
    """As when a step has failed, and its state is made again."""
    monkeypatch.setattr(topics, "FETCH_BYTES", 4096)
    with topics.connect(past.settings) as source:
        whole, interrupted = [item[3:] for item in source.read(["events"], quiet)], []
        for item in source.read(["events"], quiet):
            interrupted.append(item[3:])
            if len(interrupted) == len(whole) // 3:
                assert len(list(islice(source.read(["events"], quiet), len(whole) // 2))) > 100

    assert interrupted == whole


def test_an_export_overwrites_nothing_and_says_when_nothing_matches(past, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    assert "not an empty folder" in past.cli("export", "--out", tmp_path, check=False).stderr

    result = past.cli("export", "--label", "team=nobody", "--out", tmp_path / "new", check=False)

    assert result.returncode == 1 and "No session matches" in result.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_a_bad_record_and_expired_history_are_named(past):
    """Last, since it destroys some of the record."""
    topic = EVENTS.name(past.settings.prefix)
    reports = [r for r in past.records(EVENTS) if r.key.startswith(b"host-") and b'"seq":5,' in r.value]

    async def spoil(client):
        await client.delete_records({TopicPartition(topic, reports[0].partition): RecordsToDelete(reports[0].offset)})
        async with AIOKafkaProducer(**client_options(past.settings)) as producer:
            return await producer.send_and_wait(topic, b"{nonsense", partition=0)

    bad = admin(past, spoil)

    result = past.cli("replay", "--verify", check=False)

    assert result.returncode == 3 and result.stderr.splitlines()[-1].startswith("INCOMPLETE")
    assert "have expired from Kafka" in result.stderr
    assert f"Session {reports[0].key.decode()} began at" in result.stderr
    assert f"partition 0, offset {bad.offset}: not JSON" in result.stderr
