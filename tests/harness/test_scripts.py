"""A budget binds whoever asks, in every profile. The harness cannot tell a script from a person."""

import itertools
import os
import subprocess
from contextlib import closing

from goalguard.demo import harness
from goalguard.demo.harness import loopback_environment
from goalguard.demo.model import ModelServer, Reply
from tests.harness.desk import Chat, set_policy
from tests.harness.rig import Rig
from tests.services import wait_for

_names = itertools.count()


def write_a_file(call):
    return Reply(
        tools=[("bash", {"command": f"touch file-{next(_names)}", "description": "A step"})],
        input_tokens=40_000,
        output_tokens=0,
    )


def budget(guard):
    """Five calls and a title."""
    set_policy(guard, budgets=[{"name": f"scripts-{next(_names)}", "window": "month", "maxTokens": 200_001}])


def headless(desk, script, **env):
    desk.cwd.mkdir(exist_ok=True)
    with closing(
        ModelServer(
            lambda call: (
                script(call) if call.body.get("tools") else Reply(text="A title", input_tokens=1, output_tokens=0)
            )
        )
    ) as model:
        env = os.environ | loopback_environment(model.url) | {"DSH_HOME": str(desk.home)} | env
        command = [harness.executable(), "--profile", "headless", "Fix the ticket"]
        result = subprocess.run(command, cwd=desk.cwd, env=env, input="", capture_output=True, text=True, timeout=120)
    return result, sum(call.reply.tokens for call in model.calls if call.body.get("tools"))


def test_a_session_for_each_ticket_passes_the_budget_by_one_answer(desk, guard):
    budget(guard)
    desk.script, desk.untooled = (
        write_a_file,
        lambda call: Reply(text="A title", input_tokens=0, cache_read_tokens=1, output_tokens=0),
    )
    for _ in range(6):
        chat = desk.new_chat()
        chat.type("Fix the ticket")
        row = chat.told("goalguard: refused (shared-budget).")
    assert sum(call.reply.tokens for chat in desk.chats for call in chat.calls if call.body.get("tools")) == 240_000
    assert len(list(desk.cwd.glob("file-*"))) == 5
    assert "passed by 2% or more" in row
    assert "Your message is kept" in row
    assert chat.press("inbox") == ["Fix the ticket"]


def test_headless_gets_no_answer_and_fails_with_the_reason(own_desk, guard):
    budget(guard)
    desk = own_desk()
    for most in (200_000, 0):
        result, spent = headless(desk, write_a_file)
        assert (result.returncode, spent) == (1, most)
        assert result.stderr.startswith("goalguard: refused (shared-budget). A shared budget cannot fit")


def test_a_host_that_cannot_enrol_yet_spends_a_dollar_at_most(own_desk, guard, network):
    desk = own_desk(contactMs=500)
    (desk.home / "goalguard/token").unlink()
    network.cut()
    enrolment = {"GOALGUARD_URL": network.url, "GOALGUARD_TOKEN": guard.token("enrolment")}
    result, spent = headless(desk, write_a_file, **enrolment)
    assert (result.returncode, spent) == (1, 80_000)  # $1.20 at the fallback price
    assert "$1.00, the most for a host that has not had its limits yet" in result.stderr


def test_a_profile_with_no_goals_is_guarded(own_desk, guard):
    budget(guard)
    desk = own_desk()
    with Rig(write_a_file, home=desk.home, profile="sdk-minimal") as rig:
        rig.prompt("Fix the ticket")
        stderr = rig.harness.client._stderr_lines
        wait_for(lambda: any("refused (shared-budget)" in line for line in list(stderr)), "the refusal")
        assert sum(call.reply.tokens for call in rig.calls) == 240_000
        assert len(list(rig.cwd.glob("file-*"))) == 5
        assert Chat(desk, None).charged() == 240_000
        assert not [line for line in stderr if "could not" in line or "failed the check" in line]


def test_a_request_for_more_outlives_a_restart_and_an_approval_that_is_too_small_says_so(own_desk, guard):
    budget(guard)
    with own_desk() as desk:
        chat = desk.goal(write_a_file)
        chat.until("block:shared-budget")
        assert "waits for an answer" in chat.command("/guard request 1000 one more ticket")
        desk.restart(kill=False)
        desk.rig.resume(chat.id)
        [request] = [each for each in guard.api("GET", "/requests").json()["requests"] if chat.id in each["session"]]
        guard.api("POST", f"/requests/{request['id']}/approve", json={}).raise_for_status()
        chat.told("was approved. The next model call still does not fit.")
        assert "of 201,001 tokens" in chat.chip["notice"]["text"]
