"""Kafka loses every topic, and each witness in turn is the only one that can tell."""

import json

import httpx
import pytest

from goalguard import auth
from goalguard.clock import now_ms
from goalguard.control import History
from goalguard.kafka import provision
from goalguard_schemas.control import PolicyApplied
from goalguard_schemas.policy import Policy
from goalguard_schemas.topics import ALERTS, DAY_MS, TOPICS
from tests.gateway.host import Host
from tests.services import PARTITIONS, WAIT_S, remove, run, wait_for


@pytest.fixture(scope="module")
def stack(make_stack):
    with make_stack(workers=0) as running:
        wait_until_serving(running)
        yield running


def wait_until_serving(stack):
    wait_for(lambda: stack.gateway.listens_on(stack.gateway.port), "the gateway")
    httpx.get(f"{stack.url}/healthz", timeout=WAIT_S).raise_for_status()


def lose_topics(stack, *, redis_too):
    remove(stack.settings if redis_too else stack.settings.model_copy(update={"redis": None}))
    assert len(run(provision.create(stack.settings, PARTITIONS))) == len(TOPICS)


def restart(stack):
    stack.gateway.start()
    wait_until_serving(stack)


def create(stack, role, **more):
    return stack.api("POST", "/tokens", json={"role": role, "name": role} | more).json()


def notice(stack):
    return stack.api("GET", "/halts").json().get("lost")


def evidence(stack):
    return [entry["reason"] for entry in stack.api("GET", "/audit").json()["entries"] if entry["type"] == "data-lost"]


def is_refused(stack, token):
    response = stack.api("GET", "/me", token=token)
    return response.status_code == 401 and "older than the data in Kafka" in response.text


def test_a_host_that_reconnects_gives_the_loss_away(stack):
    lead, host = create(stack, "lead", labels={"team": "a"}), create(stack, "instance")
    stack.api("POST", f"/tokens/{lead['id']}/revoke", json={"reason": "left"})
    signed_far_from_kafka = stack.token()
    assert notice(stack) is None
    stack.gateway.kill()
    lose_topics(stack, redis_too=True)
    restart(stack)

    with Host(stack.url, host["token"]):
        assert "Kafka has lost goalguard's data" in wait_for(lambda: notice(stack), "the notice")
    assert is_refused(stack, lead["token"])
    assert is_refused(stack, signed_far_from_kafka)
    assert evidence(stack) == ["a token was issued under another control topic"]
    [alert] = wait_for(lambda: stack.records(ALERTS), "the alert")
    assert json.loads(alert.value)["kind"] == "data-lost"

    in_force = stack.api("GET", "/policy").json()["text"]
    stack.api("PUT", "/policy", json={"text": in_force}).raise_for_status()
    assert notice(stack) is None
    assert is_refused(stack, lead["token"])
    assert stack.api("GET", "/me", token=create(stack, "viewer")["token"]).is_success


def test_redis_gives_the_loss_away(stack):
    first_admin = stack.cli("token", "create", "first", "--role", "admin", "--from-secret").stdout.strip()
    assert stack.api("GET", "/me", token=first_admin).json()["name"] == "first"
    assert auth.verified(stack.settings, first_admin).topic, "it would be refused even with no witness"
    stack.gateway.kill()
    lose_topics(stack, redis_too=False)
    restart(stack)
    assert evidence(stack) == ["Redis knew another control topic"]
    assert is_refused(stack, first_admin)


def test_a_running_gateway_records_the_loss_and_exits(stack):
    earlier = stack.token()
    lose_topics(stack, redis_too=True)
    wait_for(lambda: not stack.gateway.alive, "the gateway to exit")
    assert "Kafka has lost data" in stack.gateway.tail()
    restart(stack)
    assert evidence(stack) == ["the control topic ended before what a gateway had read"]
    assert is_refused(stack, earlier)


@pytest.mark.parametrize(
    ("begun_by_this_release", "age_ms", "accepted"),
    [(True, 60_000, True), (True, 2 * DAY_MS, False), (True, None, False), (False, None, True)],
    ids=["the first admin's", "long before the topic", "0.1's after a loss", "0.1's after an upgrade"],
)
def test_a_token_that_names_no_topic_goes_by_its_age(begun_by_this_release, age_ms, accepted):
    history, now = History(), now_ms()
    history.add(
        1, PolicyApplied(id="p", who="", at=now, reason="", policy=Policy(), text="", first=begun_by_this_release)
    )
    caller = auth.Caller(role="admin", name="ops", issued=age_ms and now - age_ms)
    assert (caller.refusal(history) is None) == accepted
