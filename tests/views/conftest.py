"""A real browser on the console of the test module's `stack`."""

import secrets
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from goalguard.local.ports import free_port
from goalguard.local.redis_server import RedisServer
from tests.gateway.host import Host
from tests.gateway.operating import post
from tests.services import WAIT_S
from tests.views.browsing import go


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """A Redis for one module, which may freeze or kill it."""
    redis = RedisServer(tmp_path_factory.mktemp("redis"), free_port())
    redis.start()
    redis.wait_ready()
    yield redis
    redis.kill()


@pytest.fixture
def host(stack):
    hosts = []

    def connect(**labels):
        hosts.append(Host(stack.url, stack.token("instance", f"host-{secrets.token_hex(3)}", labels)))
        return hosts[-1]

    yield connect
    for each in hosts:
        each.socket.close()
    for row in stack.api("GET", "/halts").json()["halts"]:
        post(stack, f"/halts/{row['halt']['id']}/release")


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=WAIT_S * 1000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def visit(browser, stack):
    """Opens a sign-in link. A script error, a breach of the CSP or a request to anywhere else fails the test."""
    pages, faults = [], []

    def open_page(token=None, place=None, **options):
        pages.append(page := browser.new_page(**options))
        page.set_default_timeout(WAIT_S * 1000)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        page.on("request", lambda request: request.url.startswith(stack.url) or faults.append(request.url))
        page.goto(f"{stack.url}/#token={token or stack.token()}")
        if place:
            go(page, stack, place)
        return page

    yield open_page
    for page in pages:
        page.close()
    assert not faults
