"""A lead who has a token, and no right to read Kafka, reviews their own team's past and learns of no other's."""

import asyncio
import io
import json
import os
import zipfile

import psutil
import pytest
from aiokafka import AIOKafkaProducer
from playwright.sync_api import expect

from goalguard.clock import now_ms
from goalguard.kafka.connection import client_options
from goalguard.ledger import spikes
from goalguard_schemas.topics import ALERTS
from tests import services
from tests.gateway.host import Host
from tests.gateway.operating import NOON_ZONE, post, until_shown
from tests.replay.recording import lines
from tests.views.conftest import browser, visit  # noqa: F401

# Everything of the other team's has this word in it: its name, its host, its reasons, and what it asks of the policy.
THEIRS = "zebra"
POLICY = f"""
# The zebra team needs more.
limits: {{maxUsd: 50}}
overrides:
  - {{match: {{team: zebra}}, limits: {{maxUsd: %d}}}}
  - {{match: {{env: ci}}, limits: {{maxGoalRounds: 2}}}}
budgets:
  - {{name: daily, per: team, window: day, timeZone: {NOON_ZONE}, maxTokens: 1M}}
  - {{name: all, window: day, timeZone: {NOON_ZONE}, maxTokens: 100M}}
  - {{name: zebra-only, match: {{team: zebra}}, window: day, timeZone: {NOON_ZONE}, maxTokens: 9M}}
"""


async def raise_spikes(settings):
    async with AIOKafkaProducer(**client_options(settings)) as producer:
        for team in ("docs", THEIRS, None):
            alert = spikes.alert(spikes.Spike(team, 5 * 10**12, 10**11), now_ms())
            await producer.send_and_wait(ALERTS.name(settings.prefix), alert.to_json(), alert.key.encode())


@pytest.fixture(scope="module")
def stack(make_stack):
    with make_stack(policy=POLICY % 60) as stack:
        for team in (THEIRS, "docs"):
            with Host(stack.url, stack.token("instance", f"{team}-host", {"team": team, "env": "ci"})) as host:
                done, session = host.session("done").goal(), host.session("stopped").goal()
                done.gate(usage={"own/one": [1000, 0, 0, 0]})
                done.goal(phase="complete").heartbeat()
                session.level |= {"usage": {"own/one": [5000, 0, 0, 0]}, "lastCall": 5000}
                session.gate()
                session.obey(session.goal(rounds=2).gate().decision)
                until_shown(stack, session, "blocked")
                if team == "docs":
                    services.run(raise_spikes(stack.settings))
                post(stack, "/grants", budget="daily", scope=team, tokens=5, reason=f"for {team}").raise_for_status()
                post(stack, "/orders", session=session.key, action="pause", reason=team, waitMs=0).raise_for_status()
            post(stack, "/halts", labels={"team": team}, reason=f"{team} ran away").raise_for_status()
        post(stack, "/grants", budget="all", tokens=5, reason=f"because of {THEIRS}").raise_for_status()
        stack.api("PUT", "/policy", json={"text": POLICY % 70, "reason": f"{THEIRS} asked"}).raise_for_status()
        yield stack


@pytest.fixture
def lead(stack):
    return stack.token("lead", "ada", {"team": "docs"})


@pytest.fixture
def cli(stack, lead, tmp_path):
    clean = {name: value for name, value in os.environ.items() if not name.startswith("GOALGUARD_")}
    env = clean | {"GOALGUARD_URL": stack.url, "GOALGUARD_TOKEN": lead, "GOALGUARD_HOME": str(tmp_path)}
    return lambda *args, check=True: services.cli(*args, env=env, check=check)


def test_a_lead_s_bundle_has_nothing_of_another_team_s_and_verifies_as_far_as_it_may(cli, tmp_path):
    cli("export", "--out", bundle := tmp_path / "bundle")

    assert not [path.name for path in bundle.iterdir() if THEIRS in path.read_text()]
    entries = [line["entry"] for line in lines(bundle, "control")]
    assert [entry["type"] for entry in entries] == ["policy", "grant", "order", "halt", "policy"]
    assert [budget["name"] for budget in entries[0]["policy"]["budgets"]] == ["daily", "all"]
    assert [alert["labels"] for alert in json.loads((bundle / "manifest.json").read_text())["alerts"]] == [
        {"team": "docs"}
    ]
    said = cli("replay", bundle, "--verify", check=False).stderr
    assert "Pool all/ is shared beyond the token's labels" in said and said.count("Missing") == 1
    assert said.splitlines()[-1].startswith("INCOMPLETE") and " 0 leases" not in said


def test_a_lead_s_replay_gives_the_decisions_that_kafka_gives_for_their_team(stack, cli, tmp_path):
    through = cli("replay", "--since", "1h", "--json", "--html", tmp_path / "report.html")

    assert through.stdout == stack.cli("replay", "--label", "team=docs", "--json").stdout
    assert "round-budget" in through.stdout and "Only team=docs, since" in through.stderr
    page = (tmp_path / "report.html").read_text()
    assert "docs ran away" in page and "Spike: team docs" in page and THEIRS not in page + through.stderr
    assert "unchanged: found 1 completed goal" in cli("replay", "--suggest").stdout


def test_it_refuses_another_team_s_labels_and_a_host_s_token(stack, lead, cli):
    assert "Your token covers only team=docs" in cli("replay", "--label", f"team={THEIRS}", check=False).stderr
    by_name = stack.api("GET", "/export", token=lead, params={"session": f"{THEIRS}-host"})
    assert by_name.status_code == 400 and "No session matches" in by_name.json()["detail"]
    for path in ("/export", "/incident"):
        assert stack.api("GET", path, token=stack.token("instance", "host")).status_code == 403


def test_an_admin_s_bundle_is_whole(stack):
    with zipfile.ZipFile(io.BytesIO(stack.api("GET", "/export").content)) as archive:
        assert all(THEIRS in archive.read(name).decode() for name in archive.namelist())


def test_jobs_run_beside_the_gateway_two_at_a_time_and_end_when_their_callers_leave(stack, lead):
    def jobs():
        children = psutil.Process(stack.gateway.pid).children()
        return [child for child in children if child.is_running() and "goalguard.replay.job" in child.cmdline()]

    async def ask():
        address = stack.url.removeprefix("http://").split(":")
        _, writer = await asyncio.open_connection(*address)
        writer.write(f"GET /v1/incident HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {lead}\r\n\r\n".encode())
        return writer

    async def play():
        writers = [await ask() for _ in range(3)]
        await asyncio.to_thread(services.wait_for, lambda: len(jobs()) == 2)
        stuck = jobs()
        for job in stuck:
            job.suspend()
        with Host(stack.url, stack.token("instance", "other-host")) as host:
            assert host.session().goal().gate().decision.action == "allow"
        assert jobs() == stuck
        for writer in writers:
            writer.close()
        return stuck

    stuck = services.run(play())
    services.wait_for(lambda: not any(job.is_running() for job in stuck))


def test_a_spike_and_a_halt_lead_to_their_report_in_the_console(visit, lead):  # noqa: F811
    """Last, since the browser keeps an event loop running."""
    page = visit(lead, viewport={"width": 390, "height": 844})
    asked = []
    page.on("request", lambda request: "v1/incident" in request.url and asked.append(request.url))
    for source in (".note", ".banner.halt"):
        page.get_by_role("link", name="Fleet").click()
        page.locator(source).get_by_role("link", name="Report").click()
        expect(page.locator("ol.moments")).to_contain_text("tester (admin) halted team=docs: “docs ran away”.")

    page.locator("details.goal summary").first.click()
    with page.expect_response("**/v1/halts"), page.expect_download() as saved:
        page.get_by_role("link", name="Save").click()

    assert len(asked) == 2 and page.locator("details.goal figure").first.is_visible()
    assert page.locator("ol.moments li").first.evaluate("row => getComputedStyle(row).display") == "flex"
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    assert "Spike: team docs" in (text := saved.value.path().read_text()) and THEIRS not in text
