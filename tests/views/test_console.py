"""The console in a real browser, against a real stack."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect

from tests.views.browsing import act, go
from tests.views.scene import MARKUP, POLICY, scene

PAGES = ("", "sessions", "instances", "budgets", "session?key=odd/chat", "session?key=laptop/main")


@pytest.fixture(scope="module")
def stack(make_stack):
    with make_stack(policy=POLICY) as running:
        yield running


@pytest.fixture(scope="module", autouse=True)
def fleet(stack):
    with scene(stack) as played:
        yield played


def test_the_link_signs_in_and_the_fleet_leads_to_why_a_goal_stopped(visit):
    page = visit()
    expect(page.get_by_role("link", name="1 blocked")).to_be_visible()
    assert "token" not in page.url
    expect(page.get_by_text("1 instance whose connector has a fault")).to_be_visible()
    expect(page.get_by_text("1 completion bypassed the gate")).to_be_visible()
    expect(page.get_by_role("region", name="Oldest waits").get_by_role("row", name="asleep")).to_contain_text("offline")
    page.get_by_role("region", name="Blocked").get_by_role("link", name="laptop").press("Enter")
    timeline = page.get_by_role("region", name="Timeline")
    expect(timeline.get_by_role("listitem").filter(has_text="rule maxBarrenRounds").first).to_contain_text("limit 2")
    expect(timeline).to_contain_text("3 tool calls, 1,010,000 tokens")
    expect(page.get_by_role("region", name="Now")).to_contain_text("$0.23")


def test_every_page_fits_a_phone_and_keeps_text_as_text(visit, stack):
    page = visit(viewport={"width": 360, "height": 700}, color_scheme="dark")
    for place in PAGES:
        go(page, stack, place)
        if "laptop" not in place:
            expect(page.locator("main")).to_contain_text(MARKUP)
        assert page.locator("main img").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") == 360, place


def test_a_list_is_live_and_keeps_what_is_being_typed(visit, fleet):
    page = visit(place="sessions")
    page.keyboard.press("/")
    page.keyboard.type("lap")
    expect(page.locator("tbody tr")).to_have_count(1)
    fleet.laptop.session("second").heartbeat()
    expect(page.locator("tbody tr")).to_have_count(2)
    page.keyboard.type("top/s")
    expect(page.get_by_role("searchbox")).to_have_value("laptop/s")
    expect(page.locator("tbody tr")).to_contain_text(["laptop/second"])


def test_pause_and_resume_are_done_once_the_harness_confirms(visit, fleet):
    session = fleet.laptop.session("steered").goal()
    session.heartbeat()
    page = visit(place="sessions")
    page.get_by_role("link", name="steered").click()
    with ThreadPoolExecutor(1) as harness:
        for button, state in (("Pause", "paused"), ("Resume", "running")):
            obeyed = harness.submit(lambda action: session.obey(fleet.laptop.decision(action)), button.lower())
            dialog = act(page, button, Reason=MARKUP)
            expect(dialog).to_contain_text("Its harness has confirmed it")
            obeyed.result()
            page.keyboard.press("Escape")
            expect(page.locator(".heading .badge").first).to_have_text(state)
    expect(page.get_by_role("region", name="Timeline")).to_contain_text(f"tester (admin) ordered resume: {MARKUP}")


def test_a_lead_grants_halts_and_releases_within_their_team(visit, stack):
    page = visit(stack.token("lead", "lead", {"team": "payments"}), "budgets?budget=team-monthly")
    expect(page.get_by_role("article")).to_have_count(1)
    dialog = act(page, "Grant", Dollars="1,250", Reason="release day")
    expect(dialog.get_by_role("alert")).to_contain_text("could be thousands or a fraction")
    dialog.get_by_label("Dollars").fill("$12.50")
    page.keyboard.press("Enter")
    expect(dialog).to_contain_text("Granted $12.50")
    expect(page.get_by_role("article")).to_contain_text("$0.23 of $212.50")
    page.keyboard.press("Escape")

    page.get_by_role("button", name="Halt").click()
    expect(dialog).to_contain_text("Halts team=payments: 1 instance online and 1 offline")
    dialog.get_by_label("Labels").fill("instance=asleep")
    dialog.get_by_label("Reason").fill(MARKUP)
    page.keyboard.press("Enter")
    expect(dialog).to_contain_text("Out of reach, and halted when they connect: asleep")
    page.keyboard.press("Escape")
    expect(page.locator("#banners")).to_contain_text(MARKUP)

    viewer = visit(stack.token("viewer", "viewer"))
    for place in ("budgets", "session?key=laptop/main"):
        go(viewer, stack, place)
        expect(viewer.locator("#banners")).to_contain_text("Halted")
        expect(viewer.get_by_role("button")).to_have_text(["Sign out"])

    act(page, "Release", Reason="drill over")
    expect(page.locator("#banners")).not_to_contain_text("Halted")
    assert stack.api("GET", "/halts").json() == {"halts": []}


def test_a_bad_token_is_asked_for_again(visit, stack):
    page = visit("not-a-token")
    expect(page.get_by_role("alert")).to_contain_text("did not sign that token")
    page.keyboard.insert_text(f" {stack.token()} ")
    page.keyboard.press("Enter")
    expect(page.get_by_role("link", name="1 blocked")).to_be_visible()
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
    assert page.evaluate("sessionStorage.length") == 0


def test_without_an_answer_the_last_figures_stay_and_look_stale(visit):
    page = visit()
    expect(page.locator("#freshness")).to_have_text("live")
    page.context.set_offline(True)
    expect(page.locator("#banners")).to_contain_text("Stale: this is as of")
    expect(page.get_by_role("link", name="1 blocked")).to_be_visible()
    expect(page.locator("main")).to_have_css("filter", "grayscale(1)")
    page.get_by_role("navigation").get_by_role("link", name="Budgets").click()
    expect(page.locator("main")).to_have_text("The gateway does not answer.")
    page.context.set_offline(False)
    expect(page.locator("#freshness")).to_have_text("live")
