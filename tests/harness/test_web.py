"""A developer's day in the harness's web UI, with the connector installed as an npm bundle."""

import json
import os
import re
import shutil
import subprocess
import tarfile
from pathlib import Path

import httpx
import pytest
from playwright.sync_api import expect, sync_playwright

from goalguard.connector import install
from goalguard.demo import harness
from goalguard.demo.model import say
from tests.harness.desk import bash, each_round, set_policy
from tests.harness.web import Web
from tests.services import WAIT_S, wait_for

REPOSITORY = Path(__file__).parents[2]
PNPM_FOLDER = REPOSITORY / "tests/js/node_modules/.bin"  # tests/js/check installs it
POLICY = {
    "limits": {"maxBarrenRounds": 3, "maxUsd": 25},
    "budgets": [{"name": "team-daily", "per": "team", "window": "day", "maxUsd": 200}],
}


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bundle")
    subprocess.run(["npm", "pack", "--silent", "--pack-destination", folder], cwd=REPOSITORY, check=True)
    [file] = folder.iterdir()
    return file


@pytest.fixture
def web(bundle, tmp_path):
    env = os.environ | {"DSH_HOME": str(tmp_path / "home"), "PATH": f"{PNPM_FOLDER}{os.pathsep}{os.environ['PATH']}"}
    add = ["plugin", "--profile", "web", "add", "--offline", f"--store-dir={tmp_path / 'store'}", bundle]
    subprocess.run([harness.executable(), *add], env=env, check=True)
    expect.set_options(timeout=WAIT_S * 1000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        with Web(tmp_path, browser) as running:
            yield running
            assert not running.errors
            assert "goalguard: could not" not in running.log
            assert "failed the check" not in running.log


def test_the_bundle_is_the_code_that_connect_installs_and_pins_no_harness(bundle):
    with tarfile.open(bundle) as archive:
        packed = {name.removeprefix("package/"): archive.extractfile(name).read() for name in archive.getnames()}
    assert packed.pop("locale/en.json"), "only the Plugins page reads it"
    assert packed == install.plugin_files()
    assert not {"engines", "dependencies", "peerDependencies"} & json.loads(packed["package.json"]).keys()


def test_a_day(web, guard, network):
    """One story, since a web profile and a browser take long to start."""
    set_policy(guard, **POLICY)
    token = guard.token("enrolment", "laptops", {"team": "web"})
    enrols(web, network.url, token)
    waits_and_is_blocked(web)
    is_halted(web, guard)
    loses_the_stack(web, network)

    web.press("Plugins")
    expect(web.page.get_by_role("switch", name="Enable goalguard")).to_be_checked()

    lines = wait_for(lambda: "all clear" in "".join(lines := web.session_logs()) and lines, "the log to be written")
    for private in (token, network.url, "Provider incident", "team-daily"):
        assert private not in "".join(lines)
    assert not [kind for kind in (json.loads(line)["type"] for line in lines) if "guard" in kind]


def enrols(web, url, token):
    web.first_visit()
    expect(web.notice).to_contain_text("not enrolled")
    web.send(f"/guard connect {url} cut-short")
    expect(web.notice).to_contain_text("The gateway answered 401")
    web.send(f"/guard connect {url} {token}")
    expect(web.notice).to_be_hidden()
    web.send("/guard")
    expect(web.notice).to_contain_text(re.compile("Guarded.*In contact with the guard"))
    route = re.match(r"http://[^/]+", web.page.url)[0] + "/api/goalguard"
    assert httpx.get(route, trust_env=False).status_code == 401, "only the signed-in person sees the chip"


def waits_and_is_blocked(web):
    web.script = each_round(lambda n: [bash("sleep 600", run_in_background=True), say("Started.")] if n == 1 else [])
    web.send("/goal Get the build green")
    expect(web.notice).to_contain_text('the job "sleep 600"')
    expect(web.chip).to_contain_text("Guard: waiting")
    expect(web.row("waiting (jobs-pending)")).to_be_visible()

    web.press("Continue now")
    expect(web.notice).to_contain_text("3 rounds in a row made no tool call")
    expect(web.chip).to_contain_text(re.compile("Guard: blocked.*3 of 3"))
    expect(web.row("blocked (no-progress)")).to_be_visible()
    assert sum(bool(call.body.get("tools")) for call in web.model.calls) == 5, "the chip costs no model call"

    web.press("Resume")
    wait_for(lambda: sum(call.round is not None for call in web.model.calls) == 7, "three more rounds")
    expect(web.notice).to_contain_text("Blocked")

    web.chip.click()
    expect(web.page.get_by_role("dialog", name="goalguard")).to_contain_text(re.compile(r"team-daily.*of \$200"))
    web.page.keyboard.press("Escape")

    light = web.notice.evaluate("notice => getComputedStyle(notice).backgroundColor")
    web.page.emulate_media(color_scheme="dark")
    expect(web.notice).not_to_have_css("background-color", light)


def is_halted(web, guard):
    halt = guard.api("POST", "/halts", json={"labels": {"team": "web"}, "reason": "Provider incident"}).json()["halt"]
    try:
        expect(web.notice).to_contain_text(re.compile("Blocked.*An operator has halted this host.*Provider incident"))
        expect(web.notice.get_by_role("button")).to_have_count(0)
        web.send("is it all clear?")
        expect(web.notice).to_contain_text("no tool runs. Model calls left this hour for that: 9 of 10")
    finally:
        guard.api("POST", f"/halts/{halt['id']}/release", json={"reason": "over"}).raise_for_status()
    expect(web.notice).not_to_contain_text("halted")


def loses_the_stack(web, network):
    network.cut()
    expect(web.notice).to_contain_text("goalguard up --detach")
    expect(web.chip).to_contain_text("no contact")
    network.restore()
    expect(web.chip).not_to_contain_text("no contact")
