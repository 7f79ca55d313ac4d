"""Every screen says what is true. A real browser, under the starter policy with only the budgets that a test needs."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect

from goalguard.policy import files
from tests.gateway.operating import NOON_ZONE, post, running, until_shown
from tests.services import WAIT_S, wait_for
from tests.views.browsing import act, go

PHONE = {"width": 390, "height": 700}
DEAR = {"openai/gpt-4o": [0, 40_000_000, 0, 0]}  # past the starter policy's limit on dollars
BUDGETS = f"""
budgets:
  - {{name: trial, match: {{env: trial}}, window: day, timeZone: {NOON_ZONE}, maxUsd: 0.01, dryRun: true}}
  - {{name: real, match: {{env: trial}}, per: team, window: day, timeZone: {NOON_ZONE}, maxUsd: 100}}
"""


@pytest.fixture
def apply(stack):
    def put(text, reason="a test"):
        return stack.api("PUT", "/policy", json={"text": text, "reason": reason}).raise_for_status().json()["version"]

    yield put
    put(files.STARTER)


def blocked_by_cost(stack, host):
    session = host.session().goal()
    session.level["usage"] = DEAR
    session.obey(session.gate().decision)
    until_shown(stack, session, "blocked")
    return session


def obey_order(session, action):
    def is_it(answer):
        return answer.key == session.key and answer.decision and answer.decision.code == f"operator-{action}"

    session.obey(session.host.expect("answer", test=is_it).decision)
    session.host.unread.clear()


def send(page, reason="a test"):
    page.get_by_role("dialog").get_by_label("Reason").fill(reason)
    page.keyboard.press("Enter")


# An action carries what its preview showed.


def test_a_rollback_is_refused_once_a_colleague_has_applied_a_policy(stack, apply, visit):
    apply(f"{files.STARTER}# a slip\n")
    page = visit(place="policy")
    page.get_by_role("button", name="Roll back").click()
    expect(page.get_by_role("dialog")).to_contain_text("Puts version")
    fixed = apply(f"{files.STARTER}# put right\n", "my fix")
    send(page)
    expect(page.get_by_role("alert")).to_contain_text(f"tester (admin) has applied version {fixed}: my fix")
    assert stack.api("GET", "/policy").json()["version"] == fixed

    with ThreadPoolExecutor() as threads:
        racing = threads.map(lambda _: post(stack, "/policy/rollback", replaces=fixed).status_code, range(4))
    assert sorted(racing) == [200, 409, 409, 409]
    assert stack.api("GET", "/policy").json()["version"] == fixed + 1
    assert len(stack.api("GET", "/audit?q=rollback").json()["entries"]) == 1


def test_an_order_to_many_takes_the_list_that_was_shown(stack, host, visit):
    science = host(team="Data Science")
    for each in (host(team="Data"), host(team="data"), science):
        running(stack, each)
    wanted, overtaken = blocked_by_cost(stack, science), blocked_by_cost(stack, science)
    page = visit(place="sessions?q=team=data")
    rows, dialog = page.locator("tbody tr"), page.get_by_role("dialog")
    expect(rows).to_contain_text(["team=data"])
    expect(rows).to_have_count(1)
    assert stack.api("GET", "/instances", params={"q": "team=Data"}).json()["total"] == 1
    assert stack.api("GET", "/sessions", params={"q": "team=DATA"}).json()["total"] == 2

    go(page, stack, "sessions?state=blocked&q=team%3DData+Science+host")
    expect(rows).to_have_count(2)
    page.get_by_role("button", name="Pause many").click()
    expect(dialog).to_contain_text("2 goals to pause: By team: 2 Data Science")
    page.keyboard.press("Escape")
    page.get_by_role("button", name="Resume many").click()
    expect(dialog).to_contain_text(re.compile(r"For 2 goals, a resume gives the whole of maxUsd \(\$[\d.]+\) again"))

    post(stack, "/orders", session=overtaken.key, action="block", waitMs=0).raise_for_status()
    obey_order(overtaken, "block")
    send(page)
    obey_order(wanted, "resume")
    expect(dialog).to_contain_text(f"1 of 2 goals confirmed. Cannot resume {overtaken.key}: its goal changed")
    assert overtaken.heartbeat().decision is None

    go(page, stack, "audit?kind=order")
    expect(page.get_by_role("listitem").first).to_contain_text("selected by team=Data Science host, blocked")
    for words in ("resumed refused", "instance=" + science.instance + " resume refused"):
        [entry] = stack.api("GET", "/audit", params={"q": words}).json()["entries"]
        assert entry["session"] == overtaken.key


# An outcome says what happened.


def test_a_resume_that_uncovers_a_spent_limit_is_not_done(stack, host, visit):
    session = blocked_by_cost(stack, host(team="twice"))
    post(stack, "/orders", session=session.key, action="pause", waitMs=0).raise_for_status()
    obey_order(session, "pause")
    until_shown(stack, session, "paused")
    page = visit(place=f"session?key={session.key}")
    page.get_by_role("button", name="Resume").click()
    expect(page.get_by_role("dialog")).to_contain_text("does not renew maxUsd")
    send(page)
    obey_order(session, "resume")
    expect(page.get_by_role("dialog")).to_contain_text("blocks it again at once")
    assert session.gate().decision.code == "cost-budget"
    assert len(stack.api("GET", "/audit?q=team=twice paused").json()["entries"]) == 1


def test_the_second_to_release_or_revoke_is_told_who_was_first(stack, host, apply, visit):
    running(stack, host(team="raced", env="trial"))
    apply(files.STARTER + BUDGETS)
    lead, ana = {"GOALGUARD_TOKEN": stack.token("lead", "lena", {"team": "raced"})}, stack.token(name="ana")
    post(stack, "/halts", lead["GOALGUARD_TOKEN"], labels={"env": "trial"}).raise_for_status()
    page = visit(place="audit")
    page.get_by_role("button", name="Release").click()
    assert "Released" in stack.cli("release", "--label", "env=trial", "--reason", "all clear", env=lead).stdout
    send(page, "me too")
    expect(page.get_by_role("dialog")).to_contain_text("lena (lead) had already done that")
    expect(page.get_by_role("listitem").first).to_contain_text(re.compile("Tried to release.*me too"))

    grant = post(stack, "/grants", budget="real", scope="raced", typed={"usd": "$1,200", "lasts": "365d"}).json()
    assert "Granted $1,200.00 to real (raced) for 365d" in grant["message"]
    go(page, stack, "grants?all=1")
    expect(page.get_by_role("listitem")).to_contain_text(re.compile(r"until \d+ \w+ 20\d\d"))
    token = post(stack, "/tokens", role="viewer", name="vic").json()["id"]
    for path in (f"/grants/{grant['grant']['id']}/revoke", f"/tokens/{token}/revoke"):
        assert [post(stack, path, who).json()["repeated"] for who in (ana, None, ana)] == [False, True, True]
    expect(page.get_by_role("listitem")).to_contain_text("Revoked by ana (admin)")
    second, first = stack.api("GET", "/audit?limit=2").json()["entries"]
    assert first["what"] == f"revoked {token}, the viewer token of vic"
    assert "which ana (admin) had already revoked" in second["what"]


def test_a_lead_sees_the_ceiling_first_and_typed_terms_are_read_by_the_gateway(stack, apply, visit):
    apply(files.STARTER + BUDGETS)
    page = visit(stack.token("lead", "lena", {"team": "typing", "env": "trial"}), "budgets?budget=real")
    dialog = act(page, "Grant to real", Dollars="$1.200", Reason="more")
    expect(dialog.get_by_role("status")).to_contain_text("$100.00 of that is left")
    expect(dialog.get_by_role("alert")).to_contain_text("could be thousands or a fraction")
    dialog.get_by_label("Dollars").fill("5")
    dialog.get_by_label("Lasts").fill("99999 weeks")
    page.keyboard.press("Enter")
    expect(dialog.get_by_role("alert")).to_contain_text("at most 31 years")
    viewer = visit(stack.token("viewer", "vic"), "grants")
    expect(viewer.get_by_role("link", name="Grant to a budget")).to_have_count(0)


# A reason follows the present state.


def test_a_stop_is_explained_as_things_are_now(stack, host, apply, visit):
    laptop = host(team="reasons")
    halted, limited = running(stack, laptop), blocked_by_cost(stack, laptop)
    halt = post(stack, "/halts", labels={"team": "reasons"}, reason="evil\u202e gnp.exe").json()["halt"]
    halted.obey(halted.heartbeat().decision)
    page = visit(place=f"session?key={halted.key}")
    why = page.locator("main .notes")
    expect(why).to_have_text(
        "tester (admin) halted team=reasons: evil gnp.exe. The goal goes on by itself once that no longer binds."
    )
    for session in (halted, limited):
        session.level["goal"]["held"] = None  # as after `/goal pause`
        session.heartbeat()
    post(stack, f"/halts/{halt['id']}/release").raise_for_status()
    expect(why).to_contain_text("The halt that stopped it has been released. The goal stays stopped")
    expect(page.locator(".heading code")).to_have_text("halt-released")
    left = stack.api("POST", "/orders/preview", json={"action": "resume", "code": "halted"}).json()
    assert left["sessions"] == [halted.key]
    assert "has been released" in " ".join(stack.cli("explain", halted.key).stdout.split())

    go(page, stack, f"session?key={limited.key}")
    expect(why).to_contain_text("/goal resume")
    apply("limits: {maxUsd: 26}")
    limited.heartbeat()
    expect(why).to_contain_text("has been raised, but too little")
    apply("limits: {maxUsd: 5000}")
    limited.heartbeat()
    expect(why).to_contain_text("maxUsd, which stopped it, has been raised. The goal stays stopped")
    limited.report(ended=True)
    expect(why).to_have_text("The session has ended. Its goal was last stopped with cost-budget.")


def test_a_dry_run_does_not_look_like_a_budget_that_has_stopped_something(stack, host, apply, visit):
    apply(files.STARTER + BUDGETS)
    running(stack, host(team="dry", env="trial"), usage={"openai/gpt-4o": [400_000, 0, 0, 0]})
    page = visit(viewport=PHONE)
    last = page.get_by_role("region", name="Budgets").locator("tbody tr").last
    expect(last).to_contain_text(re.compile(r"trial dry run\s*\d{4,}%.*never: a dry run"))
    assert last.locator(".bad").count() == 0
    expect(page.get_by_role("region", name="Alerts")).to_contain_text("Dry run, nothing is blocked: budget trial")
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]


def test_a_label_cannot_reverse_a_line(stack, host, visit):
    session = running(stack, host(team="rtl\u202eevil"))
    assert "\u202e" not in visit(place=f"session?key={session.key}").locator("main").inner_text()
    assert "team=rtlevil" in stack.cli("explain", session.key).stdout
    assert json.loads(stack.cli("explain", session.key, "--json").stdout)["session"]["labels"] == {
        "team": "rtl\u202eevil"
    }


# The address says what is shown.


def test_the_fleet_page_keeps_its_team_period_and_colours(stack, host, visit):
    for team, env in (("aa", "one"), ("kept", "one"), ("kept", "two")):
        running(stack, host(team=team, env=env), usage={"openai/gpt-4o": [2_000_000, 0, 0, 0]})
    page = visit(place="?hours=abc&by=team")
    legend = page.locator("figcaption").get_by_text("kept")
    colour = legend.get_attribute("class")
    go(page, stack, "?label=team=kept&hours=1&by=team")
    expect(legend).to_have_class(colour)
    page.get_by_label("Compare by").select_option("env")
    page.get_by_role("link", name="two", exact=True).click()
    expect(page.locator(".spending h2")).to_contain_text("for team=kept, env=two")
    expect(page.locator(".tab[aria-current]")).to_have_text("1h")
    go(page, stack, "?label=team=nobody")
    expect(page.locator("main")).to_contain_text("No instance has team=nobody")

    go(page, stack, "audit")
    page.get_by_label("Who").fill("nobody")
    page.get_by_role("navigation", name="Pages").get_by_role("link", name="Audit").click()
    expect(page.get_by_label("Who")).to_have_value("")


def test_tabs_share_a_sign_in_and_a_reload_keeps_the_place(stack, browser):
    with browser.new_context(viewport={"width": 390, "height": 200}) as context:
        context.set_default_timeout(WAIT_S * 1000)
        shared, link, third = (context.new_page() for _ in range(3))
        shared.goto(f"{stack.url}/#/policy")
        expect(shared.get_by_role("heading", name="Sign in")).to_be_visible()
        link.goto(f"{stack.url}/#token={stack.token()}")
        third.goto(f"{stack.url}/#/policy")
        for page in (shared, third):
            expect(page.get_by_role("region", name="In force")).to_be_visible()
        third.evaluate("scrollTo(0, 300)")
        third.reload()
        wait_for(lambda: third.evaluate("scrollY") == 300)

        third.get_by_role("button", name="Sign out").click()
        for page in (shared, link):
            expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
        shared.goto(f"{stack.url}/#token={stack.token()}")
        expect(shared.get_by_role("region", name="In force")).to_be_visible()
