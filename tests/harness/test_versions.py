"""A harness is judged by checks, not by its version. The main scenarios run on the older releases here."""

import json
import re

import pytest

from goalguard.connector import install
from goalguard.demo import harness
from goalguard.demo.model import Reply, say, tool
from tests.harness.desk import Desk, each_round, step
from tests.services import wait_for


def fleet_row(desk):
    rows = desk.stack.api("GET", "/instances").json()["instances"]
    return next((row for row in rows if row["instance"] == desk.instance and row["harness"]), None)


@pytest.fixture(scope="module", params=[harness.PREVIOUS, harness.EARLIEST])
def shared_desk(request, guard, shared_network, tmp_path_factory):
    folder = tmp_path_factory.mktemp("desk")
    # 0.1.5 reads the nearest manifest above a plugin for every model call, and fails on one with no version.
    (folder / "package.json").write_text(json.dumps({"name": "me", "private": True}))
    with Desk(guard, folder, version=request.param, url=shared_network.url) as desk:
        yield desk


def test_a_goal_waits_for_its_job_is_warned_and_is_blocked(desk, limits):
    limits(maxBarrenRounds=2, maxTokens=2_000)
    latch = desk.latch()
    plan = {1: [latch.job(), say("started")], 2: [say("hm")], 3: [step("b"), say("ok", input_tokens=2_000)]}
    chat = desk.goal(each_round(plan.get))
    chat.told("goalguard: waiting (jobs-pending).")
    latch.open()
    chat.told("goalguard: blocked (token-budget).")
    assert chat.rounds == [1, 2, 3]
    assert chat.heard("goalguard: no tool call").round == 3
    assert chat.charged() == sum(call.reply.tokens for call in chat.calls)
    assert chat.chip["about"][-1] == f"Harness {desk.version.replace('rc', '-rc.')}: tested."


def test_searches_and_empty_replies_are_charged_and_an_endless_turn_is_stopped(desk, limits):
    limits(maxTokens=50_000)
    before = len(desk.rig.calls)
    replies = iter([tool("web_search", queries=["a", "b"]), Reply(input_tokens=9_000)])

    def script(call):
        if call.is_search:
            return say("A page", input_tokens=7_000)
        return next(replies, None) or step(len(desk.rig.calls), input_tokens=10_000)

    chat = desk.goal(script)
    chat.told("goalguard: blocked (token-budget).")
    calls = desk.rig.calls[before:]
    assert sum(call.is_search for call in calls) == 2
    assert 50_000 < chat.charged() == sum(call.reply.tokens for call in calls) < 65_000  # a turn may end at 110%


def test_an_untested_version_is_no_alarm_until_it_fails_a_check(own_desk):
    desk = own_desk()
    source = desk.home / install.PLUGIN / "harness.mjs"
    source.write_text(re.sub(r"TESTED = \[.*\]", "TESTED = []", source.read_text()))
    with desk:
        chat = desk.chat()
        chat.rest()
        assert chat.chip["about"][-1].endswith("untested, and every check passes.")
        assert "notice" not in chat.chip
        assert "goalguard" not in desk.stderr
        row = wait_for(lambda: fleet_row(desk), "the fleet view")
        assert row["state"] == "online"
        assert "untested" in row["note"]

        desk.press("disableSeam")
        chat.ask("past the gate")
        named = "failed the check step-ungated"
        assert named in chat.command("/guard")
        assert (chat.chip["state"], named in chat.chip["notice"]["text"]) == ("broken", True)
        assert named in desk.stderr
        wait_for(lambda: fleet_row(desk)["state"] == "unsupported", "the fleet to hear of it")
        assert "cannot guard as it should (step-ungated)" in fleet_row(desk)["note"]
