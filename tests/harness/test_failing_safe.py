"""A connector that cannot guard says so, and stops unattended work. A damaged file costs no limit and no report."""

import itertools

import pytest

from goalguard.demo.model import say
from tests.harness.desk import bash, step
from tests.harness.test_versions import fleet_row
from tests.services import wait_for

# What is made to throw, as a path from the session, and what the connector then says that it could not do.
SEAMS = {
    "gates.step": "decide",
    "work.read": "decide",
    "line.link.post": "decide",
    "person.count": "judge a step",
    "loops.check": "judge a step",
    "meter.charge": "count a model call",
    "loops.admitCall": "check a tool call",
    "loops.follow": "follow session/event",
    "goal.changed": "follow goal/changed",
    "work.nameOnce": "check a completion",
}
_names = itertools.count()


@pytest.mark.parametrize(("seam", "what"), SEAMS.items())
def test_a_fault_stops_the_goal_is_named_everywhere_and_a_message_is_still_answered(shared_desk, seam, what):
    desk, chat = shared_desk, shared_desk.chat()
    desk.script = lambda call: chat.update_goal("complete")(call) if call.results else bash("true")
    chat.press("break", seam)
    try:
        chat.command("/goal Get the build green")
        code = f"could-not-{what.replace(' ', '-').replace('/', '-')}"
        chat.wait(lambda: chat.goal["activation"] != "armed" and desk.press("idle"))
        assert len(chat.calls) <= 3
        assert chat.goal["phase"] != "complete"
        assert chat.command("/guard").startswith(f"goalguard: broken ({code}). goalguard's connector could not {what}")
        assert (chat.chip["state"], f"broken at {seam}" in chat.chip["notice"]["text"]) == ("broken", True)
        assert f"broken at {seam}" in desk.stderr
        wait_for(lambda: code in ((fleet_row(desk) or {}).get("note") or ""), "the fleet view to name it")

        file = desk.cwd / f"written-{next(_names)}"
        desk.script = lambda call: say("I was stopped") if call.results else bash(f"touch {file.name}")
        chat.ask("what happened?")
        assert not file.exists()
    finally:
        chat.press("mend")
        for each in desk.chats:  # some parts are shared, so other sessions may have met the fault too
            each.command("/guard continue")
        chat.command("/goal clear")
        for draws in desk.home.glob("goalguard/counts/draws-*"):
            draws.unlink()
    chat.ask("try again")
    assert file.exists()
    wait_for(lambda: fleet_row(desk)["state"] == "online", "the fleet view to clear")


def test_a_session_that_the_connector_cannot_attach_to_only_answers(own_desk):
    with own_desk() as desk:
        desk.chat().press("break", "line.memory.countsOf")
        desk.script = lambda call: bash("touch written")
        chat = desk.new_chat()
        chat.ask("write a file")
        chat.command("/goal Get the build green")
        chat.wait(lambda: chat.goal["activation"] != "armed")
        assert (len(chat.calls), (desk.cwd / "written").exists()) == (1, False)
        assert "agent-unattached" in chat.chip["notice"]["text"]


def test_with_every_file_damaged_the_limit_binds_where_it_stood_and_all_is_booked(own_desk, limits):
    limits(maxTokens=100_000)
    with own_desk() as desk:
        latch, calls = desk.latch(), itertools.count(1)

        def work(call):
            reply = step(next(_names), input_tokens=10_000, output_tokens=0)
            return latch.then(say("lost")) if next(calls) == 7 else reply

        chat = desk.goal(work)
        chat.wait(lambda: latch.reached and chat.charged() == 60_000)
        desk.rig.kill()
        latch.open()
        state = desk.home / "goalguard"
        for file in [*state.glob("counts/*"), state / "briefing.json", state / "drawn.json"]:
            file.write_text("{}")
        desk.restart(kill=False)
        desk.rig.resume(chat.id)
        chat.command("/goal resume")
        chat.until("block:token-budget")
        assert (len(chat.calls), chat.charged()) == (5, 110_000)
        assert "is damaged" in desk.stderr
