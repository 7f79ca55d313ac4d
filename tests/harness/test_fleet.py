"""Shared budgets, halts and an operator's orders, on real harnesses."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from goalguard.connector.install import label_repo
from goalguard.demo.model import say
from tests.harness.desk import Desk, delegate, each_round, set_policy, step
from tests.services import wait_for

CALL = {"input_tokens": 9_000, "output_tokens": 1_000}


@pytest.fixture(scope="module")
def desk_options():
    return {"labels": {"team": "payments"}}


def budget(name, tokens, **more):
    return {"name": name, "window": "month", "maxTokens": tokens, **more}


def test_four_harnesses_share_one_budget_and_a_grant_resumes_them(desk, guard, tmp_path):
    set_policy(guard, limits={}, budgets=[budget("four", 600_000)])
    with ExitStack() as cleanup, ThreadPoolExecutor() as threads:
        others = [Desk(guard, tmp_path / str(n)) for n in range(3)]
        desks = [desk, *threads.map(cleanup.enter_context, others)]
        script = lambda: each_round(lambda n: [step(n, **CALL), say("more", **CALL)])  # noqa: E731
        chats = list(threads.map(lambda desk: desk.chat(script()), desks))
        list(threads.map(lambda chat: chat.command("/goal Spend"), chats))

        def spent_when_all_are_blocked(above):
            def spent():
                return sum(call.reply.tokens for chat in chats for call in chat.calls if call.reply)

            def stopped():
                codes = {chat.goal.get("blockedReason", {}).get("code") for chat in chats}
                return codes == {"shared-budget"} and all(desk.press("idle") for desk in desks)

            wait_for(lambda: spent() > above and stopped(), "all four to stop")
            return spent()

        first = spent_when_all_are_blocked(0)
        assert 550_000 <= first <= 610_000
        assert "600,000" not in chats[0].command("/guard"), "a team's spend stays out of the session log"
        assert chats[0].chip["gauges"][0]["figure"].endswith("of 600,000 tokens")

        chats[0].command("/goal edit Spend less")
        untouched = len(chats[0].calls)
        guard.cli("grant", "four", "--tokens", "200000", "--reason", "release day")
        assert 750_000 <= spent_when_all_are_blocked(first) <= 810_000
        assert all("resume" in chat.changes[chat.changes.index("block:shared-budget") :] for chat in chats[1:])
        assert len(chats[0].calls) == untouched, "a goal that a person has touched stays stopped"


def test_children_cannot_all_take_the_same_room(desk, guard):
    set_policy(guard, limits={}, budgets=[budget("brood", 200_000)])
    fan_out = say("", tools=delegate("spend").tools * 5, **CALL)
    others = lambda call: step(len(desk.rig.calls), **CALL) if call.is_child else say("ok", **CALL)  # noqa: E731
    before = len(desk.rig.calls)
    chat = desk.goal(each_round(lambda n: [fan_out, say("waiting", **CALL)], others))
    chat.until("block:shared-budget")
    chat.wait(lambda: desk.press("idle") and not desk.press("children"))
    assert 150_000 <= sum(call.reply.tokens for call in desk.rig.calls[before:]) <= 200_000


def test_a_halt_stops_children_and_a_release_resumes_the_goal(desk, guard):
    others = lambda call: step(len(desk.rig.calls)) if call.is_child else say("ok")  # noqa: E731
    chat = desk.goal(each_round(lambda n: [delegate("work for ever"), say("waiting")] if n == 1 else [], others))
    chat.wait(lambda: desk.press("children") and len(chat.calls) == 3)

    halt = json.loads(guard.cli("halt", "--label", "team=payments", "--reason", "incident", "--yes", "--json").stdout)
    try:
        assert desk.instance in halt["confirmed"]
        assert "incident" not in chat.told("goalguard: blocked (halted).")
        assert "incident" in chat.chip["notice"]["text"]
        chat.wait(lambda: desk.press("idle") and not desk.press("children"))
        assert (len(chat.calls), chat.rounds) == (3, [1])
        assert any("was stopped" in notice for notice in chat.press("inbox"))
        assert "was stopped" in "".join(chat.ask("what happened?").texts)
    finally:
        guard.cli("release", halt["halt"]["id"], "--reason", "over")
    chat.wait(lambda: 2 in chat.rounds)


def test_a_halt_of_a_repository_stops_its_sessions_old_and_new_and_no_others(desk, guard):
    def chat_in(repo):
        subprocess.run(["git", "-C", desk.cwd, "config", "remote.origin.url", f"https://me:pw@git.test/{repo}.git"])
        chat = desk.new_chat()
        desk.script = lambda call: say("ok")
        chat.ask("hello")
        return chat

    subprocess.run(["git", "init", "-q", desk.cwd], check=True)
    label_repo(desk.home, True)
    shop, docs = chat_in("acme/shop"), chat_in("acme/docs")
    halt = json.loads(guard.cli("halt", "--label", "repo=acme/shop", "--reason", "incident", "--yes", "--json").stdout)
    try:
        assert halt["confirmed"] == [desk.instance]
        shop.ask("and now?")
        docs.ask("and now?")
        assert shop.told("(halted)") and chat_in("acme/shop").told("(halted)")
        assert not any("(halted)" in str(row) for row in docs.rows)
    finally:
        guard.cli("release", halt["halt"]["id"], "--reason", "over")
        label_repo(desk.home, False)
    wait_for(lambda: guard.api("GET", "/report?label=repo=acme/docs&fresh=true").json()["total"]["calls"] == 2)


def order(guard, chat, action):
    body = {"session": chat.key, "action": action, "reason": "looking into it", "waitMs": 20_000}
    response = guard.api("POST", "/orders", json=body)
    assert response.is_success, response.text
    return response.json()["status"]


def test_an_operator_pauses_without_aborting_the_turn_then_resumes_and_blocks(desk, guard):
    slow, job = desk.latch(), desk.latch()
    plan = {1: [lambda _: slow.then(step(1)), say("finished the turn")], 2: [job.job(), say("started")]}
    chat = desk.goal(each_round(plan.get))
    chat.wait(lambda: slow.reached)
    assert order(guard, chat, "pause") == "done"
    assert "looking into it" in chat.chip["notice"]["text"]
    slow.open()
    assert "looking into it" not in chat.told("goalguard: paused (operator-pause).")
    chat.rest()
    assert chat.events("turn/end")[-1]["data"]["reason"]["kind"] == "completed"
    assert chat.rounds == [1]

    assert order(guard, chat, "resume") == "done"
    chat.told("(jobs-pending)")
    assert order(guard, chat, "block") == "done"
    assert chat.goal["blockedReason"]["code"] == "operator-block"
    assert chat.rounds == [1, 2]
