"""The connector's socket, against real Kafka and a real worker."""

import json
import secrets
import time
from datetime import UTC, datetime

import httpx
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from prometheus_client.parser import text_string_to_metric_families
from websockets.exceptions import InvalidStatus

from goalguard.clock import now_ms
from goalguard.gateway import limits
from goalguard_schemas import topics
from goalguard_schemas.decisions import Answer
from goalguard_schemas.events import EVENT
from goalguard_schemas.fleet import DeadLetter, Presence
from goalguard_schemas.wire import MAX_FRAME_BYTES
from tests.gateway.host import Host, dial
from tests.services import wait_for

POLICY = """
overrides:
  - {match: {mode: strict}, limits: {maxGoalRounds: 1}}
  - {match: {mode: trial}, limits: {maxGoalRounds: 1, dryRun: true}}
"""
MARKER = "the user's private words"


@pytest.fixture(scope="module")
def stack(make_stack):
    with make_stack(policy=POLICY, redis=False) as running:
        yield running


def host(stack, name=None, **labels):
    return Host(stack.url, stack.token("instance", name or f"host-{secrets.token_hex(4)}", labels))


def records(stack, topic, prefix):
    return [record.value for record in stack.records(topic) if record.key.decode().startswith(prefix)]


def test_a_gate_is_decided_by_the_labels_in_the_token(stack):
    with host(stack, mode="strict") as strict, host(stack) as free:
        assert strict.session("main").goal(rounds=1).gate().decision.code == "round-budget"
        assert free.session("main").goal(rounds=1).gate().decision.action == "allow"


def test_a_report_is_stamped_with_identity_time_control_and_prices(stack):
    peak = datetime.fromtimestamp(time.time() - 86_400, UTC).replace(hour=2, minute=30)
    age_ms = now_ms() - int(peak.timestamp() * 1000)
    usage = {"deepseek-official/deepseek-v4-flash": [1, 1, 1, 0], "own/unknown": [1, 1, 0, 0]}
    with host(stack, team="payments") as laptop:
        session, before = laptop.session(), now_ms()
        session.report(age_ms=age_ms, usage=usage)
        session.acked()
    [event] = map(EVENT.validate_json, records(stack, topics.EVENTS, session.key))
    assert (event.instance, event.labels) == (laptop.instance, {"team": "payments"})
    assert before <= event.received <= now_ms()
    assert event.at == event.received - age_ms
    assert event.control == laptop.welcome.control > 0
    assert event.rates == {"deepseek-official/deepseek-v4-flash": (300_000, 1_200_000, 6_000, 300_000)}


def test_acks_keep_the_order_of_reports_across_partitions(stack):
    with host(stack) as laptop:
        sessions = [laptop.session() for _ in range(20)]
        sent = []
        for session in sessions * 40:
            session.report()
            sent.append((session.meter, session.seq))
        assert len(sent) > limits.MAX_UNACKED
        assert [((ack := laptop.expect("ack")).meter, ack.seq) for _ in sent] == sent
    events = [EVENT.validate_json(value) for value in records(stack, topics.EVENTS, laptop.instance)]
    for session in sessions:
        assert [event.report.seq for event in events if event.key == session.key] == list(range(1, 41))


def test_an_answer_goes_to_the_process_that_last_reported_the_session(stack):
    with host(stack, "shared") as first, host(stack, "shared") as second, host(stack) as stranger:
        session = first.session("main")
        twin = stranger.session("main")
        twin.meter = session.meter
        assert twin.heartbeat().key == twin.key
        assert session.heartbeat().key == session.key
        session.host = second
        assert session.heartbeat().seq == 2
        for bystander in (first, stranger):
            bystander.session().heartbeat()
            assert [frame for frame in bystander.unread if frame.type == "answer"] == []


def test_a_dry_run_is_recorded_and_never_sent(stack):
    with host(stack, mode="trial") as laptop:
        session = laptop.session().goal(rounds=1)
        assert session.gate().decision.action == "allow"
        session.heartbeat()
        assert not [frame for frame in laptop.unread if frame.type == "answer"]
    answers = map(Answer.model_validate_json, records(stack, topics.DECISIONS, session.key))
    assert [a.decision.code for a in answers if a.decision and a.decision.dry_run] == ["round-budget"]


def test_a_new_policy_is_announced_and_presence_follows_the_slowest_process(stack):
    def presence():
        return Presence.model_validate_json(records(stack, topics.INSTANCES, "two/")[-1])

    with host(stack, "two") as first, host(stack, "two") as second:
        assert stack.api("PUT", "/policy", json={"text": POLICY + "# again"}).json()["changed"]
        version = first.expect("sync").control
        assert second.expect("sync").control == version > first.welcome.control
        first.send({"type": "synced", "control": version + 1000})
        second.send({"type": "synced", "control": version - 1})
        wait_for(lambda: (presence().connections, presence().synced) == (2, version - 1))
        second.socket.close()
        wait_for(lambda: (presence().connections, presence().synced) == (1, version))
    wait_for(lambda: presence().connections == 0)


def test_a_halt_wakes_only_the_hosts_that_it_matches(stack):
    def halt(**labels):
        return stack.api("POST", "/halts", json={"labels": labels, "reason": "x"}).json()["halt"]["id"]

    def confirm(laptop, halt_id):
        laptop.send({"type": "synced", "control": laptop.expect("sync").control})
        return stack.api("GET", f"/halts/{halt_id}?waitMs=25000").json()["confirmed"]

    with host(stack, team="halted") as hit, host(stack, team="other") as other:
        assert confirm(hit, halt(team="halted")) == [hit.instance]
        of_repo = halt(repo="halted")
        other.session().heartbeat(repo="free")
        assert not [frame for frame in other.unread if frame.type == "sync"]

        session = other.session()
        assert session.goal().gate(repo="halted").decision.code == "halted"
        wait_for(lambda: stack.api("GET", f"/halts/{of_repo}").json()["pending"] == [other.instance])
        assert confirm(other, of_repo) == [other.instance]
        stack.api("POST", f"/halts/{of_repo}/release", json={"reason": "x"})
        other.expect("sync")
        hit.session().heartbeat()
        assert not [frame for frame in hit.unread if frame.type == "sync"]


def test_a_bad_frame_is_refused_and_none_of_it_is_kept(stack):
    with host(stack) as laptop:
        session = laptop.session()
        for fields in ({MARKER: 1}, {"usage": {MARKER: [1, 1, 1, 1]}}, {"jobs": [MARKER]}, {"instance": "other"}):
            session.report(**fields)
            refused = laptop.expect("refused")
            assert (refused.meter, refused.seq) == (session.meter, session.seq)
        for frame in (MARKER, json.dumps({"type": MARKER}), MARKER.encode()):
            laptop.socket.send(frame)
            assert laptop.expect("refused").meter is None
        session.heartbeat()
    letters = records(stack, topics.DEAD_LETTERS, f"gateway/{laptop.instance}")
    assert [DeadLetter.model_validate_json(letter).cause for letter in letters][2:] == [
        "report.jobs.0: string_pattern_mismatch",
        "report.*: unexpected_keyword_argument",
        "frame: json_invalid",
        "frame: union_tag_invalid",
        "frame: not text",
    ]
    assert "private" not in b"".join(letters).decode() + stack.gateway.log.read_text()
    assert len(records(stack, topics.EVENTS, laptop.instance)) == 1


SCALARS = st.none() | st.booleans() | st.integers() | st.sampled_from([2**53 - 1, 10**14 - 1]) | st.floats() | st.text()
VALUES = st.recursive(
    SCALARS, lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(), inner, max_size=3)
)


def places(value):
    for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(inner, dict | list):
            yield from places(inner)


def test_any_frame_is_acked_or_refused_and_the_pipeline_carries_on(stack):
    outcomes = set()

    @settings(max_examples=200, deadline=None, derandomize=True, database=None, suppress_health_check=list(HealthCheck))
    @given(st.data())
    def send_one(data):
        session = laptop.session().goal(resumed={"by": "person", "revision": 1, "round": 0})
        usage = {"deepseek-official/deepseek-v4-pro": [5, 5, 5, 5]}
        frame = session.frame(usage=usage, lastCall=20, jobs=["job"], gate={"id": 1, "kind": "round"})
        if data.draw(st.integers(0, 9)):
            holder, key = data.draw(st.sampled_from(list(places(frame))))
            holder[key] = data.draw(st.integers(0, 2**53) | VALUES)
            laptop.send(frame)
        else:
            text = json.dumps(frame)
            laptop.socket.send(text[: data.draw(st.integers(0, len(text) - 1))] + data.draw(st.text("[\0\\é")))
        outcomes.add(laptop.expect("ack", "refused").type)

    with host(stack) as laptop:
        send_one()
        assert outcomes == {"ack", "refused"}
        assert stack.api("POST", "/probe").json()["ok"]
    assert not records(stack, topics.DEAD_LETTERS, stack.settings.prefix)


def test_an_oversized_frame_closes_the_socket(stack):
    with host(stack) as laptop:
        laptop.socket.send(" " * MAX_FRAME_BYTES)
        assert laptop.expect("refused")
        laptop.socket.send(" " * (MAX_FRAME_BYTES + 1))
        assert laptop.closed().code == 1009


def test_sessions_past_the_limit_are_refused_until_one_ends(stack):
    with host(stack) as laptop:
        sessions = [laptop.session() for _ in range(limits.MAX_SESSIONS_PER_INSTANCE + 1)]
        for session in sessions:
            session.report()
        assert laptop.expect("refused").meter == sessions[-1].meter
        sessions[0].report(ended=True)
        assert sessions[-1].heartbeat()


def test_a_sender_past_its_rate_is_slowed_and_loses_nothing(stack):
    extra = limits.FRAMES_PER_S
    with host(stack) as laptop:
        session, began = laptop.session(), time.monotonic()
        for _ in range(limits.FRAME_BURST + extra):
            laptop.send({"type": "synced", "control": 0})
        session.report()
        session.acked()
        assert time.monotonic() - began >= extra / limits.FRAMES_PER_S
        assert [frame for frame in laptop.unread if frame.type not in ("briefing", "pulse")] == []


def test_connections_past_the_limit_are_refused(stack):
    hosts = [host(stack, "crowded") for _ in range(limits.MAX_CONNECTIONS_PER_INSTANCE)]
    with pytest.raises(InvalidStatus) as refused:
        host(stack, "crowded")
    assert refused.value.response.status_code == 429
    for each in hosts:
        each.socket.close()
    host(stack, "crowded").socket.close()


def test_another_protocol_version_is_told_what_to_do(stack):
    with (
        pytest.raises(InvalidStatus) as refused,
        dial(stack.url, stack.token("instance"), subprotocols=["goalguard.v0"]),
    ):
        pass
    assert b"goalguard connect" in refused.value.response.body


def test_metrics_count_gates_connections_and_refusals(stack):
    def scrape():
        text = httpx.get(f"{stack.url}/metrics", headers={"authorization": f"Bearer {stack.token('viewer')}"}).text
        assert laptop.instance not in text
        samples = (sample for family in text_string_to_metric_families(text) for sample in family.samples)
        return {
            (sample.name.removeprefix("goalguard_gateway_"), *sample.labels.values()): sample.value
            for sample in samples
        }

    with host(stack) as laptop:
        before = scrape()
        laptop.session().goal().gate()
        laptop.send({})
        laptop.expect("refused")
        after = wait_for(lambda: (found := scrape())["connections",] == found["ready",] == 1 and found)
    for name in (("gate_seconds_count", "round"), ("refusals_total", "frame"), ("reports_total",)):
        assert after[name] == before.get(name, 0) + 1
