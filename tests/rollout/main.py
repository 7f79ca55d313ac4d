"""Rolls goalguard out as the guides tell a company to, and closes the month. Exits 0 only if every check holds.

The trust rules are the guides' own. The laptop, the lead and the runner get nothing from goalguard but its address.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from contextlib import ExitStack
from decimal import Decimal
from pathlib import Path

import httpx
from playwright.sync_api import expect, sync_playwright

from goalguard.demo.harness import loopback_environment
from goalguard.demo.model import ModelServer, say, tool
from goalguard.local.ports import HOST, free_port
from tests.harness.rig import Rig
from tests.manual.guide import Guide
from tests.rollout.keycloak import PASSWORD, job_token, keycloak
from tests.services import WAIT_S, cli, wait_for

POLICY = """
prices: {deepseek-v4-flash: {input: 1, output: 1}}
budgets:
  - {name: people, match: {env: laptop}, per: user, window: month, maxUsd: 100}
"""
CALL = {"input_tokens": 9_000, "output_tokens": 1_000}  # a cent
REMOTES = {
    "acme/shop": "https://developer:hunter2@git.example.com/acme/shop.git",
    "acme/docs": "git@example.com:acme/docs",
}


def machine(folder, **variables):
    env = {name: value for name, value in os.environ.items() if not name.startswith("GOALGUARD_") or "CACHE" in name}
    homes = {"GOALGUARD_HOME": str(folder / "goalguard"), "DSH_HOME": str(folder / "dsh")}
    return env | homes | {"BROWSER": shutil.which("true")} | variables


def ask(env, *args):
    return json.loads(cli(*args, "--json", env=env).stdout)


def check(what, found, expected):
    assert found == expected, f"{what}: expected {expected}, found {found}"
    print(f"ok  {what}: {found}", flush=True)


def fill_in(page, person):
    page.locator("#username").fill(person)
    page.locator("#password").fill(PASSWORD)
    page.locator("#kc-login").click()


def login(browser, url, env, person):
    """Returns the command's exit status."""
    command = [sys.executable, "-m", "goalguard", "login", url]
    with subprocess.Popen(command, env=env, stderr=subprocess.PIPE, text=True) as process, browser.new_page() as page:
        page.set_default_timeout(WAIT_S * 1000)
        page.goto(next(line for line in process.stderr if line.startswith("http")))
        fill_in(page, person)
        expect(page.get_by_text("you can close this tab")).to_be_visible()
        print(process.stderr.read(), end="")
    return process.returncode


def work_on_the_laptop(folder, admin):
    """One session in each repository. Returns the calls that the model served, by repository."""
    served = {}
    for turns, (repo, remote) in enumerate(REMOTES.items(), 2):
        subprocess.run(["git", "init", "-q", folder / repo], check=True)
        subprocess.run(["git", "-C", folder / repo, "remote", "add", "origin", remote], check=True)
        with Rig(lambda _: say("done", **CALL), home=folder / "dsh", cwd=folder / repo, session=f"s{turns}") as rig:
            for turn in range(1, turns + 1):
                rig.prompt("go on")
                rig.wait(lambda rig=rig, turn=turn: len(rig.events("turn/end")) == turn)
            wait_for(lambda rig=rig, repo=repo: calls_booked(admin, repo) == len(rig.calls), "the laptop's calls")
        served[repo] = len(rig.calls)
    return served


def calls_booked(admin, repo):
    return ask(admin, "report", "--label", f"repo={repo}")["total"]["calls"]


def run_a_job(folder, url, token):
    """A goal that never ends by itself. Returns the calls that the model served."""

    def keep_working(_):
        reply = tool("bash", command=f"echo {len(model.calls)} >> work.txt", description="work")
        reply.input_tokens, reply.output_tokens = CALL.values()
        return reply

    model = ModelServer(keep_working)
    env = machine(folder, GOALGUARD_URL=url, GOALGUARD_TOKEN=token, **loopback_environment(model.url))
    folder.mkdir()
    command = [sys.executable, "-m", "goalguard", "run", "--max-usd", "0.05", "--json", "Work for ever."]
    job = subprocess.run(command, env=env, cwd=folder, stdout=subprocess.PIPE, timeout=2 * WAIT_S)
    model.close()
    outcome = json.loads(job.stdout)
    check("the job's end", (job.returncode, outcome["state"], outcome["code"]), (4, "blocked", "cost-budget"))
    check("the job's cost", Decimal(outcome["usd"]), Decimal(len(model.calls)) / 100)
    check("the job stayed within a call of its limit", 4 <= len(model.calls) <= 6, True)
    refused = cli("connect", "--label", "repo=acme/docs", env=env, check=False)
    check("a job cannot choose who pays", "does not allow repo=acme/docs" in refused.stderr, True)
    return len(model.calls)


def lead_opens_the_console(browser, url, pictures):
    with browser.new_page() as page:
        page.set_default_timeout(WAIT_S * 1000)
        page.goto(f"{url}/#/budgets")
        button = page.get_by_role("button", name="single sign-on")
        expect(button).to_be_visible()
        page.screenshot(path=pictures / "sign-in.png")
        button.click()
        fill_in(page, "lead")
        expect(page.locator("main")).to_contain_text("developer")
        page.screenshot(path=pictures / "budgets.png")
        check("the console's user", page.locator(".who").inner_text(), "lead (lead) team=payments")


def roll_out(folder, pictures, cleanup):
    port = free_port()
    url = f"http://{HOST}:{port}"
    provider = cleanup.enter_context(keycloak(url, folder / "keycloak.log"))
    [people] = Guide("company.md", {"https://id.example.com": provider}).blocks(2, "yaml")
    issuers = dict.fromkeys(
        ["https://token.actions.githubusercontent.com", "https://gitlab.com"], f"{provider}/realms/ci"
    )
    [jobs] = Guide("ci.md", issuers).blocks(2, "yaml")
    (folder / "trust.yaml").write_text(people + jobs)
    (folder / "policy.yaml").write_text(POLICY)
    admin = machine(folder / "server", GOALGUARD_TRUST=str(folder / "trust.yaml"))
    laptop, lead = machine(folder / "laptop"), machine(folder / "lead")
    for env, command in ((admin, "down"), (laptop, "logout"), (lead, "logout")):
        cleanup.callback(cli, command, env=env)
    cli("up", "--detach", "--port", port, "--policy", folder / "policy.yaml", env=admin, timeout=5 * WAIT_S)
    expect.set_options(timeout=WAIT_S * 1000)
    browser = cleanup.enter_context(sync_playwright()).chromium.launch(executable_path=shutil.which("chromium"))

    check("a guest's sign-in", login(browser, url, laptop, "guest"), 1)
    check("a developer's sign-in", login(browser, url, laptop, "developer"), 0)
    enrolled = ask(laptop, "connect", "--label-repo")
    check("the laptop's labels", enrolled["labels"], {"env": "laptop", "team": "payments", "user": "developer"})
    cli("logout", env=laptop)
    check("an upgrade with no token", ask(laptop, "connect")["instance"], enrolled["instance"])

    served = Counter({("laptop", repo): n for repo, n in work_on_the_laptop(folder / "laptop", admin).items()})
    served["ci", "acme/shop"] = run_a_job(folder / "runner", url, job_token(provider))

    lead_opens_the_console(browser, url, pictures)
    check("a lead's sign-in", login(browser, url, lead, "lead"), 0)
    cli("grant", "people", "--scope", "developer", "--usd", "5", "--reason", "month end", env=lead)
    named = {row["who"] for row in ask(admin, "audit")["entries"]}
    check("the audit log names them", {"lead (lead)", "developer (enrolment)"} - named, set())

    print(cli("report", "--by", "month,env,repo,goal", env=admin).stdout)
    groups = ask(admin, "report", "--by", "env,repo")["groups"]
    booked = {tuple(row["group"].values()): (row["calls"], row["tokens"], Decimal(row["usd"])) for row in groups}
    check("the month's report", booked, {key: (n, n * 10_000, Decimal(n) / 100) for key, n in served.items()})
    viewer = ask(admin, "token", "create", "prometheus", "--role", "viewer")["token"]
    page = httpx.get(f"{url}/metrics", headers={"authorization": f"Bearer {viewer}"}).text
    exported = sum(map(Decimal, re.findall(r"^goalguard_spend_usd_total\S+ (\S+)", page, re.M)))
    check("Prometheus's dollars", exported, Decimal(served.total()) / 100)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="goalguard-rollout-") as scratch, ExitStack() as stack:
        roll_out(Path(scratch), Path(sys.argv[1] if sys.argv[1:] else scratch), stack)
