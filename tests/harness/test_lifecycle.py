"""Starting, stopping and removing the connector, and what it tells the guard."""

import json
import os
import subprocess
from contextlib import closing

from goalguard import auth
from goalguard.connector.install import stored_token, uninstall
from goalguard.demo import harness
from goalguard.demo.harness import loopback_environment
from goalguard.demo.model import ModelServer, say, tool
from goalguard_schemas.topics import DEAD_LETTERS, TOPICS
from tests.harness.desk import Chat, bash, delegate, each_round
from tests.services import wait_for

MARKER = "zq-SECRET-marker"


def test_no_objective_prompt_command_or_output_reaches_a_topic(own_desk, guard, limits):
    limits(maxRepeatedRounds=3)

    def others(call):
        if call.is_child:
            return say(MARKER) if call.results else tool("send_message", agent_id=chat.id, message=MARKER)
        return say(MARKER)

    with own_desk(model=f"/models/{MARKER}.gguf", patches=[[{"id": "session-title-llm", "disabled": False}]]) as desk:
        work = [bash(f"echo {MARKER}"), bash(f"sleep 1; echo {MARKER}", run_in_background=True), delegate(MARKER)]
        plan = {1: [*work, tool(MARKER, **{MARKER: MARKER}), say(MARKER)], 3: []}
        chat = desk.chat(session=f"session {MARKER}")
        ending = [chat.update_goal("complete"), chat.update_goal("blocked", blocked_reason=MARKER)]
        desk.script = each_round(lambda n: ending if n == 3 else plan.get(n, []), others)
        chat.ask(MARKER)
        chat.command(f"/goal {MARKER}")
        chat.wait(lambda: chat.changes[-1].startswith("block"))
        chat.rest()
        assert any(not call.body.get("tools") for call in desk.rig.calls), "a title was asked for"
        total = sum(call.reply.tokens for call in desk.rig.calls)
        assert f"{MARKER}\n" in [result for call in chat.calls for result in call.results]

    chat.id = None  # hashed, as it has a space in it
    assert chat.charged() == total, "children and titles are charged"
    assert {"deny", "allow"} <= {decision.action for decision in chat.decisions()}
    assert chat.reports()[-1].ended, "a clean exit sends its last report"
    for topic in TOPICS:
        for record in guard.records(topic):
            assert MARKER.encode() not in b"".join(part or b"" for part in (record.key, record.value)), topic.suffix
    assert not guard.records(DEAD_LETTERS)


def test_after_a_restart_the_guard_lifts_its_pause_and_leaves_the_goal_disarmed(own_desk):
    with own_desk() as desk:
        chat = desk.goal(each_round(lambda n: [desk.latch().job(), say("started")]))
        chat.told("(jobs-pending)")
        chat.rest()
        desk.restart()
        desk.rig.resume(chat.id)
        assert "/goal resume" in chat.told("goalguard: paused (disarmed).")
        chat.rest()
        assert (chat.goal["phase"], chat.goal["activation"], chat.calls) == ("active", "disarmed", [])


def test_unloading_strands_no_goal_and_the_session_opens_without_the_connector(own_desk, limits):
    limits(maxBarrenRounds=2)
    with own_desk() as desk:
        latch = desk.latch()
        blocked = desk.goal(each_round(lambda n: [latch.job(), say("started")] if n == 1 else []))
        blocked.until("pause")
        latch.open()
        blocked.until("block:no-progress")
        assert blocked.heard("goalguard: no tool call")

        job = desk.latch().job()
        waiting = desk.chat(
            each_round(lambda n: [job, say("started")] if n == 1 else [waiting.update_goal("complete")])
        )
        waiting.command("/goal Get the build green")
        waiting.until("pause")
        desk.press("unload", argument="goalguard")
        waiting.until("complete")
        assert "could not" not in desk.stderr

        uninstall(desk.home)
        desk.restart(kill=False)
        desk.rig.resume(blocked.id)
        assert "goalguard: no tool call" in json.dumps(blocked.ask("still there?").body)


def test_a_refused_token_is_said_plainly_and_a_new_one_needs_no_restart(own_desk):
    desk = own_desk()
    file = desk.home / "goalguard/token"
    token = file.read_text()
    file.write_text("not-a-token")
    with desk:
        chat = desk.chat()
        status = chat.wait(lambda: "refused" in (text := chat.command("/guard")) and text)
        assert "The gateway refused this harness's token" in status
        assert "goalguard connect" in desk.stderr
        file.write_bytes(f"\ufeff{token}\r\n".encode())
        chat.rest()


def test_a_gateway_that_never_answers_does_not_keep_the_harness_alive(own_desk, network):
    network.stall()
    with own_desk() as desk:
        desk.chat()
        client, process = desk.rig.harness.client, desk.rig.process
        client.config.shutdown_timeout_seconds = 60  # or the SDK would end it by force
        client.close()
        assert process.returncode == 0
        assert list((desk.home / "goalguard/outbox").iterdir()), "what it could not send is kept"


def test_a_headless_run_enrols_from_its_environment_is_charged_and_ends_by_itself(own_desk, guard, network, tmp_path):
    """This profile takes its services down before its agents."""
    desk = own_desk()
    (desk.home / "goalguard/token").unlink()
    enrolment = {"GOALGUARD_URL": network.url, "GOALGUARD_TOKEN": guard.token("enrolment", "ci", {"repo": "*"})}
    with closing(ModelServer(lambda call: say("hello"))) as model:
        env = os.environ | loopback_environment(model.url) | {"DSH_HOME": str(desk.home)}
        env |= enrolment | {"GOALGUARD_LABELS": "repo=shop"}
        command = [harness.executable(), "--profile", "headless", "say hello"]
        result = subprocess.run(command, cwd=tmp_path, env=env, input="", capture_output=True, text=True, timeout=120)
    assert (result.returncode, result.stdout, result.stderr) == (0, "hello\n", "")
    identity = auth.read(guard.settings.secret.get_secret_value(), stored_token(desk.home))
    assert identity.labels == {"repo": "shop"}
    desk.instance = identity.name
    chat = Chat(desk, None)
    wait_for(lambda: chat.charged() == sum(call.reply.tokens for call in model.calls), "its usage")
    assert chat.reports()[-1].ended
