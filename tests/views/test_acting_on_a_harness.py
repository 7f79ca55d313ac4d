"""What an operator does in the console, and a developer at a real harness, as each is felt by the other."""

import pytest
from playwright.sync_api import expect

from goalguard.demo.model import say
from goalguard.policy import files
from tests.gateway.operating import NOON_ZONE
from tests.harness.desk import Desk, each_round, set_policy, step
from tests.views.browsing import act, go
from tests.views.scene import MARKUP

CALL = {"input_tokens": 900_000, "output_tokens": 100_000}  # a dollar
PRICES = {"deepseek-v4-flash": {"input": 1, "output": 1}}


@pytest.fixture(scope="module")
def shared_desk(stack, tmp_path_factory):
    with Desk(stack, tmp_path_factory.mktemp("desk"), labels={"team": "payments"}) as desk:
        yield desk


@pytest.fixture
def desk(shared_desk):
    yield shared_desk
    shared_desk.tidy()


@pytest.fixture
def lead(stack):
    return stack.token("lead", "lena", {"team": "payments"})


def spending():
    return each_round(lambda number: [step(number, **CALL), say("more", **CALL)])


def test_a_developer_asks_for_more_and_a_lead_declines_approves_and_grants(stack, desk, lead, visit):
    budget = {"name": "daily", "per": "team", "window": "day", "timeZone": NOON_ZONE, "maxUsd": 4.5}
    set_policy(stack, limits={}, budgets=[budget], prices=PRICES)
    chat = desk.goal(spending())
    chat.until("block:shared-budget")
    chat.told("/guard request")

    assert "short of dollars, not tokens" in chat.command("/guard request 2M as for tokens")
    assert "$2,000.00 more waits for an answer" in chat.command("/guard request $2000 a slip of the hand")
    assert "You withdrew your request" in chat.command("/guard request withdraw")
    assert "No request" in chat.command("/guard request withdraw")
    assert "$20.00 more waits for an answer" in chat.command(f"/guard request 20 {MARKUP}")
    page = visit(lead)
    expect(page.locator("#banners")).to_contain_text("asks for $20.00 more of daily (payments)")
    page.get_by_role("link", name="Answer", exact=True).click()
    expect(page.get_by_role("region", name="Requests")).to_contain_text(MARKUP)
    expect(act(page, "Approve $20.00").get_by_role("alert")).to_contain_text("Leads may add $4.50")
    page.keyboard.press("Escape")
    expect(act(page, "Decline $20.00", Reason="make it smaller")).to_contain_text("Declined")
    page.keyboard.press("Escape")
    assert "make it smaller" not in chat.told("was declined")
    assert "lena (lead): make it smaller" in str(chat.chip)
    assert chat.changes[-1] == "block:shared-budget"

    assert "goes on by itself" in chat.command("/guard request $2 one more pass")
    expect(act(page, "Approve $2.00")).to_contain_text("Granted $2.00")
    chat.until("block:shared-budget", times=2)
    assert sum(call.reply.tokens for call in chat.calls) == 6_000_000

    go(page, stack, "budgets")
    expect(act(page, "Grant to daily (payments)", Dollars="2", Reason="release day")).to_contain_text("Granted $2.00")
    chat.until("block:shared-budget", times=3)
    assert sum(call.reply.tokens for call in chat.calls) == 8_000_000

    # A goal that its person has changed is theirs to resume, so they must be told.
    chat.command("/goal edit Spend less")
    assert "You will be told here" in chat.command("/guard request 2 nearly there")
    [request] = stack.api("GET", "/requests").json()["requests"]
    stack.api("POST", f"/requests/{request['id']}/approve", json={}).raise_for_status()
    chat.told("was approved. To go on, type /goal resume.")
    chat.command("/goal resume")
    chat.until("block:shared-budget", times=4)
    assert "To ask for more" in chat.command("/guard")
    assert not [text for text in ("lena", "release day", "one more pass") if chat.heard(text)]


def test_a_halt_and_orders_are_confirmed_by_the_harness(stack, desk, lead, visit):
    set_policy(stack, limits={})
    jobs = [desk.latch(), desk.latch()]
    chat = desk.goal(each_round(lambda number: [jobs[min(number, 2) - 1].job(), say("started")]))
    chat.until("pause")
    page = visit(lead, f"session?key={chat.key}")
    expect(act(page, "Halt", Reason="runaway")).to_contain_text("Halted team=payments. 1 of 1 instance confirmed")
    page.keyboard.press("Escape")
    chat.until("block:halted")
    expect(act(page, "Block", Reason="this one stays down")).to_contain_text("Its harness has confirmed it")
    page.keyboard.press("Escape")
    expect(act(page, "Release", Reason="over")).to_contain_text("Released")
    page.keyboard.press("Escape")
    jobs[0].open()
    chat.rest()
    assert (chat.goal["blockedReason"]["code"], chat.rounds) == ("operator-block", [1])

    expect(act(page, "Resume", Reason="looked at it")).to_contain_text("Its harness has confirmed it")
    chat.wait(lambda: chat.rounds == [1, 2])


def test_under_the_starter_policy_the_console_says_what_became_of_each_stop(stack, desk, lead, visit):
    stack.api("PUT", "/policy", json={"text": files.STARTER}).raise_for_status()
    job, dear = desk.latch(), {"input_tokens": 1000, "output_tokens": 200_000_000}
    plan = {1: [job.job(), say("started")], 2: [say("dear", **dear)]}
    chat = desk.goal(each_round(lambda number: plan.get(number) or [desk.latch().job(), say("started")]))
    chat.until("pause")
    page = visit(lead, f"session?key={chat.key}")
    why = page.locator("main .notes")

    def do(button, outcome):
        expect(act(page, button, Reason="a test")).to_contain_text(outcome)
        page.keyboard.press("Escape")

    do("Halt", "1 of 1 instance confirmed")
    expect(why).to_contain_text("lena (lead) halted team=payments: a test. The goal goes on by itself")
    chat.command("/goal pause")
    do("Release", "Released")
    expect(why).to_contain_text("has been released. The goal stays stopped")
    expect(page.get_by_role("region", name="Timeline")).to_contain_text("a person took the stop over")
    job.open()
    chat.rest()
    assert chat.rounds == [1]

    do("Resume", "Its harness has confirmed it")
    expect(why).to_contain_text("maxUsd")
    do("Pause", "Its harness has confirmed it")
    expect(page.locator(".heading code")).to_have_text("operator-pause")
    do("Resume", "blocks it again at once")
    expect(page.locator(".heading code")).to_have_text("cost-budget")
    assert chat.rounds == [1, 2]
    do("Resume", "Its harness has confirmed it")
    chat.wait(lambda: chat.rounds == [1, 2, 3])


def test_a_rollback_frees_only_the_goal_that_nobody_has_touched(stack, desk, visit):
    set_policy(stack, limits={"maxUsd": 6}, prices=PRICES)
    set_policy(stack, limits={"maxUsd": 2}, prices=PRICES)
    touched = desk.goal(spending())
    touched.until("block:cost-budget")
    touched.command("/goal edit Something else")
    touched.rest()
    alone = desk.goal(spending())
    alone.until("block:cost-budget")

    page = visit(place="policy")
    expect(act(page, "Roll back", Reason="a slip")).to_contain_text("are in force")
    alone.until("block:cost-budget", times=2)
    assert [sum(call.reply.tokens for call in chat.calls) for chat in (alone, touched)] == [6_000_000, 2_000_000]
    go(page, stack, f"session?key={touched.key}")
    expect(page.locator("main .notes")).to_contain_text("has been raised. The goal stays stopped")


def test_a_rollback_also_lifts_a_stop_that_the_connector_made_itself(stack, desk):
    set_policy(stack, limits={"maxRepeatedSteps": 8})
    set_policy(stack, limits={"maxRepeatedSteps": 1})
    plan = {1: [step("same")] * 4, 2: [desk.latch().job(), say("started")]}
    chat = desk.goal(each_round(plan.get))
    chat.until("block:repeating")
    stack.api("POST", "/policy/rollback", json={"reason": "a slip"}).raise_for_status()
    chat.wait(lambda: chat.rounds == [1, 2])
