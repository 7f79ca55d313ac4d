"""Acting from the console, in a real browser against a real stack."""

import json
import re

import pytest
from playwright.sync_api import expect

from tests.gateway.operating import NOON_ZONE, blocked_by_budget, post, running, until_shown
from tests.services import wait_for
from tests.views.browsing import act, go
from tests.views.scene import MARKUP

POLICY = f"""
limits: {{leaseMs: 1h, maxTokens: 50M}}
budgets:
  - {{name: daily, match: {{env: ci}}, per: team, window: day, timeZone: {NOON_ZONE}, maxUsd: 10}}
  - {{name: gpu, match: {{pool: gpu}}, window: day, timeZone: {NOON_ZONE}, maxTokens: 10M}}
prices:
  one: {{input: 1, output: 1}}
"""


@pytest.fixture(scope="module")
def stack(make_stack):
    with make_stack(policy=POLICY) as running:
        yield running


def grants_to(stack, scope):
    return [row for row in stack.api("GET", "/grants").json()["grants"] if row["scope"] == scope]


def test_a_grant_lasts_any_time_and_is_listed_revoked_and_audited(stack, host, visit):
    blocked_by_budget(stack, host(env="ci", team="listed", pool="gpu"), 10_000_000)
    page = visit(place="budgets?budget=daily")
    dialog = act(page, "Grant to daily (listed)", Dollars="1.200", Lasts="3 days 90m", Reason=MARKUP)
    expect(dialog.get_by_role("alert")).to_contain_text("could be thousands or a fraction")
    dialog.get_by_label("Dollars").fill("5")
    page.keyboard.press("Enter")
    expect(dialog).to_contain_text("Another budget still blocks: gpu")
    assert "goalguard" not in dialog.inner_text()
    [grant] = grants_to(stack, "listed")
    assert grant["expires"] - grant["at"] == (3 * 24 * 60 + 90) * 60_000
    dialog.get_by_role("button", name="Grant to gpu").click()
    dialog.get_by_label("Tokens").fill("0")
    dialog.get_by_label("Reason").fill("nothing")
    page.keyboard.press("Enter")
    expect(dialog.get_by_role("alert")).to_have_text("Give an amount other than 0, in tokens or dollars.")

    go(page, stack, "grants")
    expect(page.get_by_role("region", name="Grants")).to_contain_text(MARKUP)
    expect(act(page, "Revoke $5.00 to daily (listed)", Reason="a slip")).to_contain_text("$10.00 of $10.00")
    assert grants_to(stack, "listed") == []

    go(page, stack, "audit")
    page.get_by_role("link", name="grant", exact=True).click()
    page.get_by_label("Search").fill("LISTED")
    expect(page.get_by_role("listitem")).to_contain_text(["Revoked", "Granted $5.00 to daily (listed)"])
    page.get_by_label("Who").fill("somebody-else")
    expect(page.locator("main")).to_contain_text("No entry matches")


def test_a_halt_that_matches_nothing_says_so_with_the_labels_that_exist(stack, host, visit):
    running(stack, host(team="search"))
    page = visit()
    dialog = act(page, "Halt", Labels="team=Search", Reason="runaway")
    expect(dialog).to_contain_text("Nothing has stopped. Matches no instance. The labels that exist are: team=search")
    expect(page.locator("#banners")).to_contain_text("Matches no instance")


def test_the_outcome_is_shown_after_cancel_escape_or_a_lost_answer(stack, host, visit):
    blocked_by_budget(stack, host(env="ci", team="lost"), 10_000_000)
    page, held = visit(place="budgets?budget=daily"), []
    page.route("**/v1/grants", lambda route: held.append(route))
    dialog = act(page, "Grant to daily (lost)", Dollars="5", Reason="once")
    dialog.get_by_role("button", name="Cancel").click()
    expect(dialog).to_contain_text("cannot be cancelled")
    page.keyboard.press("Escape")
    expect(dialog).to_have_count(0)

    def sent(count):
        page.evaluate("0")  # lets Playwright deliver its events
        return len(held) >= count

    for attempt in range(3):
        wait_for(lambda: sent(attempt + 1))  # noqa: B023
        held[attempt].fetch()
        held[attempt].abort()
    expect(dialog).to_contain_text("may or may not have been done")
    page.unroute("**/v1/grants")
    dialog.get_by_role("button", name="Grant").click()
    expect(dialog).to_contain_text("Granted $5.00")
    assert len(grants_to(stack, "lost")) == 1


def test_a_dialog_closes_on_back_and_when_the_token_is_revoked(stack, visit):
    made = post(stack, "/tokens", role="admin", name="leaver").json()
    page = visit(made["token"], "grants")
    page.get_by_role("button", name="Halt").click()
    expect(page.get_by_role("dialog")).to_be_visible()
    page.go_back()
    expect(page.get_by_role("dialog")).to_have_count(0)
    page.get_by_role("button", name="Halt").first.click()
    expect(page.get_by_role("dialog")).to_be_visible()
    post(stack, f"/tokens/{made['id']}/revoke")
    expect(page.get_by_role("dialog")).to_have_count(0)
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()


def test_a_halted_goal_can_be_kept_stopped_and_each_dialog_follows_its_confirmations(stack, host, visit):
    slow = host(team="slow")
    session = running(stack, slow)
    page = visit(stack.token(name="root"), f"session?key={session.key}")
    dialog = act(page, "Halt", Labels="team=slow", Reason="runaway")
    expect(dialog).to_contain_text("0 of 1 instance confirmed")
    session.obey(session.heartbeat().decision)
    slow.send({"type": "synced", "control": slow.expect("sync").control})
    expect(dialog).to_contain_text("1 of 1 instance confirmed")
    page.keyboard.press("Escape")

    expect(act(page, "Resume", Reason="too soon")).to_contain_text("a halt stands over its instance")
    page.keyboard.press("Escape")
    expect(page.get_by_role("button", name="Pause")).to_be_visible()
    expect(act(page, "Block", Reason="this one stays down")).to_contain_text("Not confirmed yet")
    session.obey(slow.expect("answer", test=lambda a: a.decision and a.decision.code == "operator-block").decision)
    expect(dialog).to_contain_text("Its harness has confirmed it")

    timeline = page.get_by_role("region", name="Timeline")
    expect(timeline).to_contain_text("root (admin) ordered resume (refused: a halt stands over its instance): too soon")
    expect(timeline).to_contain_text("root (admin) ordered block: this one stays down")
    assert "Root" not in page.locator("main").inner_text()
    go(page, stack, f"audit?q={session.name}")
    expect(page.get_by_role("listitem")).to_contain_text(["to block (done)", "to resume (refused: a halt stands"])


def test_an_order_to_an_offline_goal_reads_as_pending(stack, host, visit):
    session = running(stack, host())
    session.host.socket.close()
    page = visit(place=f"session?key={session.key}")
    expect(act(page, "Pause", Reason="later")).to_contain_text("is out of reach")
    expect(page.get_by_role("region", name="Timeline")).to_contain_text("ordered pause (pending)")
    go(page, stack, f"audit?q={session.name}")
    expect(page.get_by_role("listitem")).to_contain_text(["to pause (pending)"])


def test_a_timeline_gives_times_and_dollars_as_people_read_them(stack, host, visit):
    session = host(env="ci", team="words").session().goal()
    session.level |= {"jobs": ["build"], "usage": {"own/one": [1000, 0, 0, 0]}, "lastCall": 1000}
    session.obey(session.gate().decision)
    session.level["jobs"] = []
    session.obey(session.heartbeat().decision)
    session.level["usage"] = {"own/one": [10_000_000, 0, 0, 0]}
    session.obey(session.gate().decision)
    until_shown(stack, session, "blocked")
    page = visit(place=f"session?key={session.key}")
    timeline = page.get_by_role("region", name="Timeline")
    expect(timeline).to_contain_text(re.compile(r"resets \d+ \w+,? .*cost \$10\.00 limit \$10\.00.*waited \d+s", re.S))
    assert not re.search("`|resetsAt|waitedMs|--", page.locator("main").inner_text())


def test_a_slip_is_rolled_back_and_many_goals_are_paused(stack, host, visit):
    laptop = host(team="slip")
    sessions = [running(stack, laptop, usage={"own/one": [60_000, 0, 0, 0]}) for _ in range(2)]
    slip = POLICY.replace("50M", "50k") + f"# {MARKUP}\n"
    stack.api("PUT", "/policy", json={"text": slip, "reason": MARKUP}).raise_for_status()
    for session in sessions:
        session.obey(session.gate().decision)
        until_shown(stack, session, "blocked")

    viewer = visit(stack.token("viewer", "viewer"), "policy")
    expect(viewer.get_by_role("region", name="In force")).to_contain_text(MARKUP)
    expect(viewer.get_by_role("button")).to_have_text(["Sign out"])
    page = visit(place="policy")
    expect(page.get_by_role("region", name="History")).to_contain_text("limits.maxTokens 50M 50k")
    page.get_by_role("button", name="Roll back").click()
    dialog = page.get_by_role("dialog")
    expect(dialog).to_contain_text("It would let 2 blocked goals go on: slip: 2 token-budget")
    dialog.get_by_label("Reason").fill("k for M")
    page.keyboard.press("Enter")
    expect(page.get_by_role("region", name="History")).to_contain_text("Version 3, which put version 1 back")
    for session in sessions:
        session.obey(session.heartbeat().decision)
        until_shown(stack, session, "running")

    go(page, stack, "sessions")
    page.get_by_role("button", name="Pause many").click()
    dialog.get_by_label("Labels").fill("team=slip")
    expect(dialog).to_contain_text("2 goals to pause: By team: 2 slip")
    dialog.get_by_label("Reason").fill("look first")
    page.keyboard.press("Enter")
    expect(dialog).to_contain_text("0 of 2 goals confirmed")
    for session in sessions:
        session.obey(wait_for(lambda: session.heartbeat().decision))  # noqa: B023
    expect(dialog).to_contain_text("2 of 2 goals confirmed")


@pytest.mark.parametrize("place", ["grants?all=1", "policy", "audit"])
def test_a_page_fits_a_phone_keeps_text_as_text_and_says_when_it_is_stale(stack, visit, place):
    post(stack, "/grants", budget="gpu", tokens=1, reason=MARKUP + "x" * 200)
    page = visit(place=place, viewport={"width": 360, "height": 700}, color_scheme="dark")
    assert page.locator("main img").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") == 360

    def as_if_kafka_were_down(route):
        stale = {"state": "stale", "now": 2, "asOf": 1, "message": "Kafka does not answer."}
        route.fulfill(body=json.dumps(route.fetch().json() | {"stale": stale}))

    page.route(re.compile("/v1/(grants|policy/history|audit)"), as_if_kafka_were_down)
    expect(page.locator("#banners")).to_contain_text("Stale")
    page.unroute_all(behavior="ignoreErrors")
