"""Data that is not there yet is never shown as none: the console while Redis is rebuilt from days of history."""

import re
import signal

import psutil
import pytest
import redis
from aiokafka import AIOKafkaProducer
from playwright.sync_api import expect

from goalguard.clock import now_ms
from goalguard.kafka.connection import client_options
from goalguard.ledger.windows import HOUR
from goalguard.views import progress
from goalguard_schemas import topics
from goalguard_schemas.amounts import PICOS_PER_USD
from goalguard_schemas.ledger import Alert, Spend
from tests import services
from tests.gateway.host import Host
from tests.views.scene import play_round

HOURS, HOSTS = 5 * 24, 20
UNTRUE = re.compile("No rule has stopped|None in the last day|Nothing in the last 14|No instance yet")
RECORD_TEXTS = """() => {
  window.texts = new Set();
  const options = { subtree: true, childList: true, characterData: true };
  new MutationObserver(() => texts.add(document.querySelector("main").textContent)).observe(document.body, options);
}"""


@pytest.fixture(scope="module")
def stack(kafka, server, tmp_path_factory):
    with services.Stack(services.fresh_settings(kafka, server.url), tmp_path_factory.mktemp("stack")) as running:
        yield running


async def write_history(settings, block):
    """A dollar and a stop on each host in each hour, and a spike just now."""
    now = now_ms()
    async with AIOKafkaProducer(**client_options(settings)) as producer:

        async def write(topic, record):
            await producer.send(topic.name(settings.prefix), record.to_json(), record.key.encode())

        for at in range(now - HOURS * HOUR, now, HOUR):
            for host in (f"past-{number}" for number in range(HOSTS)):
                key, cost = f"{host}/main/{at}", {"tokens": (1, 0, 0, 0), "picos": PICOS_PER_USD, "estimated": False}
                whose = {"session": key, "instance": host, "labels": {"team": "past"}, "model": "m"}
                await write(topics.SPEND, Spend(key=key, hour=at - at % HOUR, at=at, **whose, **cost))
                await write(topics.DECISIONS, block.model_copy(update={"key": key, "at": at}))
        await write(topics.ALERTS, Alert(key="spike", kind="spike", at=now, title="Spike: team past", message="."))


def test_a_rebuild_never_reads_as_a_quiet_fleet(stack, server, visit):
    with Host(stack.url, stack.token("instance", "laptop")) as laptop:
        stalled = laptop.session("main").goal()
        for number in (1, 2, 3):
            play_round(stalled, number, 0)
        block = stalled.gate()
        stalled.obey(block.decision)
    services.run(write_history(stack.settings, block))
    fleet, stops, session = pages = visit(), visit(place="stops"), visit(place="session?key=laptop/main")
    spike = fleet.locator("main .notes").get_by_text("Spike: team past")

    def all_is_shown():
        for page in pages:
            expect(page.locator("#freshness")).to_have_text("live")
        expect(spike).to_be_visible()
        expect(stops.get_by_role("row", name="maxBarrenRounds")).to_contain_text(f"{HOURS * HOSTS + 1:,}")
        expect(session.get_by_role("region", name="Timeline")).to_contain_text("no-progress")
        report = stack.api("GET", "/report", params={"since": "6d", "fresh": True}).json()
        assert report["total"]["usd"] == f"{HOURS * HOSTS}.00"

    all_is_shown()
    for page in pages:
        page.evaluate(RECORD_TEXTS)

    # A rebuild passes quickly here, so its middle is first made to last: the tables are read, and nothing else is.
    [agent] = [each for each in psutil.Process(stack.gateway.pid).children() if "goalguard.views" in each.cmdline()]
    agent.send_signal(signal.SIGSTOP)
    try:
        with redis.Redis.from_url(server.url) as client:
            client.hdel(f"{stack.settings.prefix}:progress", progress.SPEND, progress.TIMELINES)
            for kind in ("alerts", "stops", "routine", "notable"):
                client.unlink(*client.keys(f"{stack.settings.prefix}:{kind}*"))
        expect(stops.locator("#banners")).to_contain_text("Stops are being read from Kafka")
        expect(session.get_by_role("region", name="Timeline")).to_contain_text("being read from Kafka")
        expect(fleet.locator("main")).to_contain_text("Spend is being read from Kafka")
        expect(spike).to_be_visible()
        expect(visit().get_by_role("region", name="Alerts")).to_contain_text("being read from Kafka")
        server.kill()
    finally:
        agent.send_signal(signal.SIGCONT)
    server.start()
    server.wait_ready()

    all_is_shown()
    assert not [text for page in pages for text in page.evaluate("[...texts]") if UNTRUE.search(text)]
    assert all("Spike: team past" in text for text in fleet.evaluate("[...texts]"))
