"""A gateway, a worker and a producer with wrong clocks, and a control entry from a later release."""

import json

import httpx
import pytest
from aiokafka import AIOKafkaProducer

from goalguard.clock import now_ms
from goalguard.kafka.connection import client_options
from goalguard.ledger.windows import DAY, HOUR
from goalguard_schemas import topics
from goalguard_schemas.events import Reported
from goalguard_schemas.reports import Report
from tests.clocks import WrongClock
from tests.gateway.host import Host
from tests.services import Stack, fresh_settings, run, wait_for

POLICY = "budgets: [{name: all, window: month, maxTokens: 1000000000}]"
MODEL = "test/model"


@pytest.fixture(scope="module")
def stack(kafka, redis_url, tmp_path_factory):
    folder = tmp_path_factory.mktemp("clocks")
    with Stack(fresh_settings(kafka, redis_url), folder, policy=POLICY, workers=0, gateways=0) as stack:
        stack.clocks = {part: WrongClock(folder / f"{part}-clock") for part in ("worker", "gateway")}
        stack.add_worker(wait=False, env=stack.clocks["worker"].env)
        stack.add_gateway(env=stack.clocks["gateway"].env)
        yield stack


def write(stack, topic, key, value):
    async def send():
        async with AIOKafkaProducer(**client_options(stack.settings)) as producer:
            await producer.send_and_wait(topic.name(stack.settings.prefix), value, key.encode())

    run(send())


def spent(stack):
    [budget] = stack.api("GET", "/budgets", params={"fresh": "true"}).json()["budgets"]
    return sum(pool["spent"]["tokens"] for pool in budget["pools"])


def spend_through_a_gate(stack, tokens):
    with Host(stack.url, stack.token("instance", "laptop")) as host:
        session = host.session()
        answer = session.gate("call", busy=True)
        assert answer.decision.action == "allow"
        assert abs(answer.at - now_ms()) < HOUR
        session.heartbeat(usage={MODEL: [tokens, 0, 0, 0]}, busy=False)


def doctor(stack):
    return {
        finding["check"]: finding
        for finding in json.loads(stack.cli("doctor", "--json", check=False).stdout)["findings"]
    }


@pytest.mark.parametrize(("part", "error"), [("gateway", 40 * DAY), ("gateway", -40 * DAY), ("worker", 40 * DAY)])
def test_a_clock_that_is_stepped_and_put_right_stalls_no_gate_and_moves_no_spend(stack, part, error):
    before = spent(stack)
    for step in error, 0:
        stack.clocks[part].set(step)
        spend_through_a_gate(stack, 1000)
        if part == "gateway":
            found = doctor(stack)["clocks"]
            assert found["status"] == ("warning" if step else "ok")
            assert not step or f"The gateway's clock is 40d {'ahead of' if step > 0 else 'behind'}" in found["message"]
    wait_for(lambda: spent(stack) == before + 2000, "the spend to be in this month")


def test_a_producers_record_from_next_month_counts_now_and_stalls_nobody(stack):
    before, ahead = spent(stack), now_ms() + 40 * DAY
    report = Report(session="s", created_at=1, meter="m", seq=1, clock=0, usage={MODEL: (500, 0, 0, 0)})
    event = Reported(received=ahead, at=ahead, control=1, instance="other", report=report)
    write(stack, topics.EVENTS, event.key, event.to_json())
    spend_through_a_gate(stack, 1000)
    wait_for(lambda: spent(stack) == before + 1500, "the spend to be in this month")


def test_a_count_past_the_bound_is_refused_from_a_host_and_skipped_from_a_producer(stack):
    before = spent(stack)
    with Host(stack.url, stack.token("instance", "laptop")) as host:
        session = host.session()
        session.report(usage={MODEL: [2**53 - 1, 0, 0, 0]})
        assert host.expect("refused").cause == "report: over_a_trillion_tokens"
        session.report(usage={MODEL: [10**12, 0, 0, 0], "test/other": [0, 1, 0, 0]})
        assert host.expect("refused").seq == 2
    event = {"type": "report", "received": now_ms(), "at": now_ms(), "control": 1, "instance": "laptop"}
    event["report"] = session.frame(usage={MODEL: [2**53 - 1, 0, 0, 0]})["report"]
    write(stack, topics.EVENTS, session.key, json.dumps(event).encode())
    wait_for(lambda: any(b"at most 1,000,000,000,000 tokens" in r.value for r in stack.records(topics.DEAD_LETTERS)))
    assert spent(stack) == before


@pytest.mark.parametrize("kind", ["policy", "halt"])
def test_a_process_that_cannot_read_a_policy_or_halt_is_not_ready_until_that_is_put_right(stack, kind):
    def readiness():
        return [httpx.get(f"{part.url}/readyz", timeout=30) for part in stack.parts]

    entry = {"v": 99, "type": kind, "id": f"later-{kind}", "who": "ops", "at": now_ms(), "reason": "From the future."}
    write(stack, topics.CONTROL, kind, json.dumps(entry).encode())
    wait_for(lambda: all("cannot be read" in reply.text and reply.status_code == 503 for reply in readiness()))
    assert "cannot be read" in doctor(stack)["probe"]["message"]
    if kind == "halt":
        write(stack, topics.CONTROL, kind, None)
    else:
        assert stack.api("PUT", "/policy", json={"text": POLICY.replace("000}", "001}"), "reason": "Again."}).is_success
    wait_for(lambda: all(reply.status_code == 200 for reply in readiness()), "readiness")
