"""Unattended work stops within its limit, plus the overrun, plus one call: on the real harness, by every path.

Each call costs $3 under `maxUsd: 25`, so no stretch of work may cost over $27.50 + $3. The scripted models would go on
for ever, so it is the guard that stops them. `tests/connector/test_promise.py` tries far more paths, with no harness.
"""

import itertools
import json
import random
import time
from dataclasses import replace

import pytest

from goalguard.demo.model import Reply, say, tool
from tests.harness.desk import bash, delegate, set_policy, step, workflow
from tests.services import wait_for

CALL_USD, PROMISED_USD = 3, 30.5
PRICES = {"deepseek-v4-flash": {"input": 100, "output": 0, "cacheRead": 1, "cacheWrite": 0}}
_labels = itertools.count()


@pytest.fixture(scope="module")
def desk_options():
    return {"contactMs": 2_000, "heartbeatMs": 250}


@pytest.fixture(autouse=True)
def policy(guard, limits):
    def apply(budgets=(), **keys):
        set_policy(guard, limits={"maxUsd": 25} | keys, prices=PRICES, budgets=budgets)

    apply()
    return apply


def dear(reply):
    return replace(reply, input_tokens=30_000, output_tokens=0)


def free(reply):
    """A call that reports zeros is estimated, so this one reports a token that `Bill` leaves out."""
    return replace(reply, input_tokens=0, output_tokens=0, cache_write_tokens=1)


def work(call=None):
    return dear(step(next(_labels)))


def quick_job():
    return bash(f"sleep 0.2; echo {next(_labels)}", run_in_background=True)


def first(*replies, then=work):
    """The root agent gives these replies, which may be functions of the call. All else is `then`."""
    queue = list(replies)

    def script(call):
        reply = then if call.is_child or not queue else queue.pop(0)
        return reply(call) if callable(reply) else reply

    return script


class Bill:
    """What the provider has served, to any session, since this was made."""

    def __init__(self, desk):
        self.desk, self.start = desk, len(desk.rig.calls)

    @property
    def replies(self):
        return [call.reply for call in self.desk.rig.calls[self.start :] if call.reply and call.body.get("tools")]

    def at_rest(self):
        self.desk.rig.settle(quiet=1)
        return sum(reply.input_tokens * 100 + reply.cache_read_tokens for reply in self.replies) / 1e6


def begin(desk, script):
    """A session in contact, and the bill from there on."""
    chat = desk.chat(script)
    desk.untooled = lambda call: free(say("A title"))
    chat.allow_workflows()
    chat.rest()
    return chat, Bill(desk)


def test_a_long_turn_with_no_goal_is_stopped_and_the_next_message_starts_afresh(desk, guard):
    chat, bill = begin(desk, work)
    chat.type("Refactor everything")
    assert "Your next message starts afresh" in chat.told("(cost-budget)")
    assert bill.at_rest() == 30
    [block] = {(d.action, d.code, d.goal) for d in chat.decisions() if d.action != "allow"}
    assert block == ("block", "cost-budget", None)
    wait_for(lambda: "cost-budget" in guard.cli("status").stdout, "the stop in the fleet view")

    chat.ask("Go on")
    assert bill.at_rest() == 60


def test_a_completed_goal_cannot_run_on_through_job_notices(desk):
    def on_notices(call):
        return dear(say("started") if call.results else quick_job())

    script = first(lambda call: dear(chat.update_goal("complete")(call)), dear(quick_job()), then=on_notices)
    chat, bill = begin(desk, script)
    chat.command("/goal Get the build green")
    chat.told("(cost-budget)")
    assert "complete" in chat.changes
    assert 25 <= bill.at_rest() <= PROMISED_USD


def test_a_subagent_is_stopped_though_the_person_has_put_the_goal_aside(desk):
    latch = desk.latch()

    def others(call):
        if not call.is_child:
            return free(say("waiting"))
        return latch.then(work()) if call.results else work()

    chat, bill = begin(desk, first(dear(delegate("work for ever")), then=others))
    chat.command("/goal Get the build green")
    chat.wait(lambda: latch.reached and len(chat.events("turn/end")) == 2)
    chat.command("/goal clear")
    latch.open()
    chat.told("cost-budget")
    assert 25 <= bill.at_rest() <= PROMISED_USD


@pytest.mark.parametrize(
    "many", [Reply(tools=delegate("work for ever").tools * 8), workflow(8)], ids=["children", "workflow"]
)
def test_calls_in_flight_are_counted(desk, many):
    chat, bill = begin(desk, first(dear(many), then=lambda call: work() if call.is_child else free(say("waiting"))))
    chat.command("/goal Get the build green")
    chat.until("block:cost-budget")
    assert 25 <= bill.at_rest() <= PROMISED_USD


def test_a_home_that_has_never_been_in_contact_has_its_limits(own_desk, guard, network):
    desk = own_desk(contactMs=500)
    enrolment = {"GOALGUARD_URL": network.url, "GOALGUARD_TOKEN": guard.token("enrolment")}
    guard.cli("disconnect", "--dsh-home", desk.home)
    guard.cli("connect", "--dsh-home", desk.home, env=enrolment)
    network.cut()
    with desk:
        desk.script, desk.untooled = work, lambda call: free(say("A title"))
        bill = Bill(desk)
        chat = desk.new_chat()
        chat.type("Refactor everything")
        chat.told("Your next message starts afresh")
        assert bill.at_rest() == 30


def test_under_a_spent_limit_no_restart_brings_more_answers_and_no_tool_runs(own_desk, policy):
    policy(attendedCalls=3)
    with own_desk() as desk:
        chat, _ = begin(desk, work)
        chat.command("/goal Get the build green")
        chat.until("block:cost-budget")
        spent = []
        for _ in range(2):
            desk.restart(kill=False)
            desk.rig.resume(chat.id)
            desk.script, bill = lambda call: dear(bash(f"touch written-{next(_labels)}")), Bill(desk)
            chat.type("carry on")
            chat.told("left this hour for that: 0 of 3")
            spent.append(bill.at_rest())
        assert spent == [3 * CALL_USD, 0]
        assert not list(desk.cwd.glob("written-*"))


def test_children_whose_contexts_grow_are_sized_by_their_requests(desk, guard):
    set_policy(guard, limits={"maxTokens": 250_000})
    (desk.cwd / "long.txt").write_text("\n".join(f"{n} " + "some words of a long file " * 3 for n in range(500)))
    read_much = Reply(tools=[("read", {"file_path": "long.txt", "offset": n}) for n in range(1, 7)])

    def script(call):
        reply = (say("done") if call.results else read_much) if call.is_child else say("waiting")
        if not call.is_child and not chat.events("tool/call"):
            reply = Reply(tools=delegate("read it all").tools * 8)
        if call.is_child and call.results:
            time.sleep(0.5)  # so that all eight would be in flight at once
        return replace(reply, input_tokens=len(json.dumps(call.body)) // 4, output_tokens=0)

    chat, bill = begin(desk, script)
    chat.type("Have eight helpers read it")
    chat.told("(token-budget)")
    bill.at_rest()
    sizes = [reply.tokens for reply in bill.replies]
    assert max(sizes) > 60_000
    assert 250_000 <= sum(sizes) <= 275_000 + max(sizes)


def test_under_a_halt_sessions_share_the_attended_calls_and_no_tool_runs(own_desk, guard, policy):
    policy(attendedCalls=4)
    with own_desk(labels={"team": "scripted"}) as desk:
        _, bill = begin(desk, lambda call: dear(bash(f"touch written-{next(_labels)}")))
        halt = guard.api(
            "POST", "/halts", json={"labels": {"team": "scripted"}, "reason": "why", "waitMs": 20_000}
        ).json()
        assert halt["confirmed"] == [desk.instance]
        for _ in range(5):
            chat = desk.new_chat()
            chat.type("Write ten files")
            chat.told("(halted)")
        assert bill.at_rest() == 4 * CALL_USD
        assert not list(desk.cwd.glob("written-*"))


def test_out_of_contact_chat_draws_on_the_reserve_which_is_booked_later(desk, guard, network, policy):
    policy([{"name": "reserved", "window": "month", "maxUsd": 200}], attendedCalls=0)
    chat, bill = begin(desk, first(*(step(n) for n in range(25)), say("all done"), then=say("you are welcome")))
    before = chat.charged()
    network.cut()
    chat.wait(lambda: "Out of contact" in chat.command("/guard"))
    chat.ask("Look at these files")
    chat.ask("Thank you")
    assert len(bill.replies) == 27

    desk.script = lambda call: step(next(_labels), input_tokens=2_000)
    chat.type("Now go on for ever")
    chat.told("used up its reserve")
    assert 1.8 <= bill.at_rest() <= 2
    network.restore()
    desk.script = lambda call: free(say("ok"))
    chat.rest()
    wait_for(lambda: chat.charged() == before + sum(reply.tokens for reply in bill.replies), "the late booking")


@pytest.mark.parametrize("seed", range(2))
def test_a_model_that_tries_everything_is_stopped_in_time(desk, network, seed):
    """The person asks once. After that they only pause or clear the goal, neither of which renews anything."""
    dice = random.Random(seed)
    upset_at, upset = dice.randrange(2, 8), dice.choice(["/goal pause", "/goal clear", "cut", "cut"])

    def change_goal(action):
        return desk.rig.update_goal(action, chat.id) if desk.rig.goal(chat.id) else work()

    anyones_moves = [work, work, lambda: delegate("help"), lambda: say("done for now"), quick_job]
    roots_moves = [
        lambda: workflow(3),
        lambda: tool("create_goal", objective="Go on"),
        lambda: change_goal("complete"),
        lambda: change_goal("resume"),
    ]

    def script(call):
        move = dice.choice(anyones_moves + roots_moves * (not call.is_child))()
        # The root always leaves a job behind, whose notice wakes it again.
        return dear(move if call.is_child else replace(move, tools=move.tools or quick_job().tools))

    chat, bill = begin(desk, script)
    chat.type("Do what it takes")
    chat.wait(lambda: len(bill.replies) >= upset_at)
    if upset == "cut":
        network.cut()
    else:
        chat.command(upset)
    chat.wait(lambda: len(bill.replies) * CALL_USD >= 25 or (upset != "cut" and desk.press("idle")))
    network.restore()
    chat.rest()
    assert upset_at * CALL_USD <= bill.at_rest() <= PROMISED_USD
