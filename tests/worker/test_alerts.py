"""Alerts from the topic to an HTTP server on loopback."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from goalguard.clock import now_ms
from goalguard.errors import UserError
from goalguard.settings import Settings
from goalguard.worker.alerts.destinations import destinations
from goalguard_schemas import topics
from goalguard_schemas.ledger import Alert
from tests.services import cli, environment
from tests.worker.driver import until


class Hooks(ThreadingHTTPServer):
    """`/down` always fails, `/flaky` fails once for each alert, and `/slow` answers only when released.

    `/busy` refuses whatever comes within two seconds of its first request, and says so.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.received = []
        self.busy_until = None
        self.released = threading.Event()

    def url(self, path):
        return f"json://127.0.0.1:{self.server_port}/{path}"

    def titles(self, path):
        return [body["title"] for at, body in self.received if at == f"/{path}"]


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        post = self.path, json.loads(self.rfile.read(int(self.headers["content-length"])))
        fails = self.path == "/down" or (self.path == "/flaky" and post not in self.server.received)
        self.server.received.append(post)
        if self.path == "/slow":
            self.server.released.wait()
        if self.path == "/busy":
            self.server.busy_until = self.server.busy_until or time.monotonic() + 2
        if self.path == "/busy" and time.monotonic() < self.server.busy_until:
            self.send_response(429)
            self.send_header("Retry-After", "2")
        else:
            self.send_response(500 if fails else 200)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def hooks():
    with Hooks() as server:
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.released.set()
        server.shutdown()


def alert(key, message="text"):
    return Alert(key=key, kind="block", at=now_ms(), title=key, message=message)


async def test_each_alert_arrives_once_over_two_workers_and_a_restart(driver, hooks):
    async def write(*keys):
        for key in keys:
            await driver.send(topics.ALERTS, key, alert(key).to_json())

    env = {"GOALGUARD_ALERT_URLS": " ".join(map(hooks.url, ("good", "flaky", "down")))}
    await driver.trust_writers_clocks(topics.ALERTS)
    name = topics.ALERTS.name(driver.settings.prefix)
    await driver.producer.send(name, alert("stale").to_json(), b"stale", timestamp_ms=now_ms() - 2 * 3_600_000)
    await driver.send(topics.ALERTS, "junk", b"junk")
    workers = [driver.start("quick_retries", **env) for _ in range(2)]
    await driver.sharing(*workers)
    await write("a", "a", "b", "a")
    await until(lambda: len(hooks.received) >= 2 + 4 + 6, "the first alerts")
    for worker in workers:
        worker.stop()
    before = len(hooks.titles("down"))

    await write("b", "a", "c")
    worker = driver.start("quick_retries", **env)
    await until(lambda: all("c" in hooks.titles(path) for path in ("good", "flaky")), "the last alert")
    await until(lambda: 'deliveries_total{outcome="delivered"} 2.0' in driver.metrics(worker), "the retry")
    await until(lambda: 'deliveries_total{outcome="failed"} 1.0' in driver.metrics(worker), "it to give up")
    assert hooks.titles("good") == ["a", "b", "c"]
    assert hooks.titles("flaky") == ["a", "a", "b", "b", "c", "c"]
    assert hooks.titles("down")[before:] == ["c", "c", "c"]
    assert not any(f"{hooks.server_port}/" in worker.log.read_text() for worker in driver.workers)


async def test_a_service_that_asks_for_a_pause_gets_it(driver, hooks):
    worker = driver.start("quick_retries", GOALGUARD_ALERT_URLS=hooks.url("busy"))
    await driver.send(topics.ALERTS, "a", alert("a").to_json())
    await until(lambda: len(hooks.received) == 2, "the second attempt")
    await until(lambda: 'deliveries_total{outcome="delivered"} 1.0' in driver.metrics(worker), "its delivery")
    assert hooks.titles("busy") == ["a", "a"]


async def test_gates_are_answered_while_an_alert_hangs(driver, hooks):
    await driver.apply("limits: {maxTokens: 1000}")
    blocked, other = driver.sessions(2, team="payments")
    worker = driver.start(GOALGUARD_ALERT_URLS=hooks.url("slow?rto=600"))
    await blocked.gate(tokens=2000)
    [title] = await until(lambda: hooks.titles("slow"), "the alert")
    assert "token-budget" in title and "team=payments" in title
    assert (await other.gate()).decision.action == "allow"
    assert 'deliveries_total{outcome="delivered"} 0.0' in driver.metrics(worker)


def test_a_label_cannot_ping_a_channel_or_forge_a_link(hooks):
    plain, html = destinations(Settings(alert_urls=f"{hooks.url('plain')},{hooks.url('html?format=html')}"))
    text = "<!channel> @everyone <https://example.test|words> <b>A & B</b> ci@host/main/1"
    assert plain.send(alert("key", text)) and html.send(alert("key", text))
    plain_text, html_text = (body["message"] for _, body in hooks.received)
    assert "<" not in plain_text + html_text
    assert "@everyone" not in plain_text
    assert "A & B" in plain_text and "&amp;" in html_text
    assert "ci@host/main/1" in plain_text


def test_urls_read_the_same_however_they_are_listed(hooks):
    urls = hooks.url("a"), hooks.url("b?to=x,y")
    clean = [found.id for found in destinations(Settings(alert_urls=" ".join(urls)))]
    assert len(clean) == 2
    for between in ",", ", ", "\r\n", " ,\n\t":
        text = f" {between.join([*urls, urls[0]])}{between}"
        assert [found.id for found in destinations(Settings(alert_urls=text))] == clean
    with pytest.raises(UserError, match="URL 2 is not one") as refused:
        destinations(Settings(alert_urls=f"{urls[0]} nosuch://secret"))
    assert "secret" not in str(refused.value)


def test_the_test_command_says_which_urls_work(hooks):
    env = environment(Settings(alert_urls=f"{hooks.url('good')} {hooks.url('down')}"))
    result = cli("alerts", "test", env=env, check=False)
    assert (result.returncode, result.stdout) == (1, "URL 1 (json): delivered\nURL 2 (json): failed\n")
    assert "500" in result.stderr
    assert hooks.titles("good") == ["goalguard: test alert"]
    assert "GOALGUARD_ALERT_URLS" in cli("alerts", "test", check=False).stderr
