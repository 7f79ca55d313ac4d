"""The completion gate. The scripted model takes run ids only from text that it was shown."""

import re

import pytest

from goalguard.demo import harness
from goalguard.demo.model import Reply, say, tool
from tests.harness.desk import delegate, each_round, workflow

DENIED = "GOAL_QUIESCENCE_PENDING"


@pytest.fixture(scope="module")
def desk_options():
    return {"contactMs": 3_000}


def run_ids(text):
    return re.findall(r"run_id ([0-9a-f-]{36})", text)


class Lead:
    """The goal's agent, whose tool calls the test makes one at a time. Its children do as their task says."""

    def __init__(self, desk):
        self.desk = desk
        self.latch = desk.latch()
        self.chat = desk.chat()
        self._reply = None
        self._turns = 0
        desk.script = self._script
        # Paused, so that no round runs between the test's turns. The model can still complete it.
        self.chat.press("pausedGoal")

    def do(self, reply):
        """What the model is shown as the result."""
        self._reply, self._results = reply, None
        self._turns += 1
        self.chat.ask(f"instruction {self._turns}")
        return "\n".join(self._results)

    def delegate(self, task, kind="subagent"):
        before = len(self.notices)
        options = {"run_in_background": True} if self.desk.version == harness.PREVIOUS else {}
        self.do(delegate(task, kind, **options))
        self.chat.wait(lambda: self.latch.reached if task == "TASK hang" else len(self.notices) > before)

    @property
    def notices(self):
        return [e for e in self.chat.events("user/message") if e["data"]["source"]["kind"] == "subagent-settled"]

    def complete(self):
        goal = self.chat.goal
        return self.do(tool("update_goal", goal_id=goal["id"], revision=goal["revision"], action="complete"))

    def status(self):
        return self.do(tool("goal_quiescence_status"))

    def ack(self, run_id, **more):
        return self.do(tool("goal_quiescence_ack", run_id=run_id, **more))

    def finish(self):
        assert DENIED not in self.complete()
        assert self.chat.goal["phase"] == "complete"

    def _script(self, call):
        if call.is_child:
            return self._child(call)
        if call.results:
            self._results = call.results
        elif self._reply and f"instruction {self._turns}" in call.texts:
            reply, self._reply = self._reply, None
            return reply
        return say("ok")

    def _child(self, call):
        tasks = re.findall(r"TASK ([a-z]+)", "\n".join(call.texts))
        match tasks[-1] if tasks else None:
            case "hang":
                return self.latch.then(say("FINDING late"))
            case "fail":
                return Reply(text="the provider is down", status=400)
            case "nest":
                return delegate("TASK inner")
            case "report":
                return tool("send_message", agent_id=self.chat.id, message="FINDING sent")
            case "long":
                return say("FINDING first " + "漢字 " * 40_000 + "FINDING last")
            case None:
                return say("done")
            case name:
                return say(f"FINDING {name}")


def test_completion_is_denied_while_a_child_runs_and_until_it_is_read(desk):
    lead = Lead(desk)
    lead.delegate("TASK hang")
    denial = lead.complete()
    [run] = run_ids(denial)
    assert DENIED in denial
    assert "still running" in denial
    assert "still running" in lead.ack(run)

    lead.latch.open()
    lead.chat.wait(lambda: lead.notices)
    assert run_ids(lead.complete()) == run_ids(lead.status()) == [run]
    assert "FINDING late" in lead.ack(run)
    lead.finish()
    assert lead.chat.changes == ["create", "pause", "complete"]
    # The session's first model call has a gate too, if it comes before the guard's first answer.
    actions = [decision.action for decision in lead.chat.decisions()]
    assert actions[actions.index("deny") :] == ["deny", "deny", "allow"]


def test_only_evidence_that_reached_the_model_counts(desk):
    lead = Lead(desk)
    lead.delegate("TASK one")
    [run] = run_ids(lead.status())
    for tamper in ("replace", "block"):
        assert "FINDING" not in lead.ack(run, tamper=tamper)
    assert "must be a string" in lead.ack(7)
    assert "No unacknowledged run" in lead.ack("a guess")
    assert DENIED in lead.complete()

    goal = lead.chat.goal
    complete = tool("update_goal", goal_id=goal["id"], revision=goal["revision"], action="complete")
    assert DENIED in lead.do(Reply(tools=tool("goal_quiescence_ack", run_id=run).tools + complete.tools))
    lead.finish()


def test_an_acknowledgement_from_a_script_reaches_the_model_with_its_next_step(desk):
    lead = Lead(desk)
    lead.delegate("TASK one")
    [run] = run_ids(lead.status())
    assert "FINDING" not in lead.chat.press("nestedAck", run)
    lead.finish()
    assert lead.chat.heard(f"Run {run} of agent")


def test_nested_failed_forked_and_continued_children_each_count(desk):
    lead = Lead(desk)
    lead.delegate("TASK first")
    [child] = re.findall(r"\(agent ([\w-]+)\)", lead.status())
    lead.do(tool("send_message", agent_id=child, message="TASK second"))
    lead.chat.wait(lambda: len(lead.notices) == 2)
    lead.delegate("TASK forked", "subagent_fork")
    for task in ("fail", "report", "long", "nest"):
        lead.delegate(f"TASK {task}")

    first, second, forked, failed, reported, long, outer, inner = map(lead.ack, run_ids(lead.complete()))
    assert first.endswith("FINDING first")
    assert second.endswith("FINDING second")
    assert forked.endswith("FINDING forked")
    assert "ended (error)" in failed
    assert "no final output" in failed
    assert "FINDING sent" in reported
    assert "FINDING first" in long
    assert long.endswith("FINDING last")
    assert outer.endswith("done")
    assert inner.endswith("FINDING inner")
    lead.finish()


def test_out_of_contact_the_gate_holds_and_can_be_satisfied(desk, network):
    lead = Lead(desk)
    network.cut()
    lead.delegate("TASK one")
    lead.chat.wait(lambda: "Out of contact" in lead.chat.command("/guard"))
    [run] = run_ids(lead.complete())
    assert "FINDING one" in lead.ack(run)
    lead.finish()
    network.restore()
    lead.chat.rest()
    assert "completion-bypassed" not in [decision.code for decision in lead.chat.decisions()]


def test_a_completion_that_bypassed_the_gate_is_recorded(desk):
    lead = Lead(desk)
    lead.delegate("TASK one")
    lead.chat.press("button", "complete")
    lead.chat.wait(lambda: "completion-bypassed" in [decision.code for decision in lead.chat.decisions()])
    assert "before 1 subagent run was read" in lead.chat.command("/guard")


def test_the_gate_can_be_switched_off(desk, limits):
    limits(requireQuiescence=False)
    lead = Lead(desk)
    lead.chat.rest()
    lead.delegate("TASK hang")
    lead.finish()


def test_after_a_restart_the_unread_and_the_lost_are_named(own_desk, network):
    with own_desk(contactMs=300_000) as desk:
        lead = Lead(desk)
        lead.delegate("TASK read")
        lead.ack(*run_ids(lead.status()))
        lead.delegate("TASK report", "subagent_fork")
        lead.delegate("TASK hang")
        before = run_ids(lead.complete())

        network.stall()
        desk.restart()
        desk.rig.resume(lead.chat.id)
        lead.chat.ask("back again")  # the kill may have left the last denial as the end of the history
        assert "has not yet said" in lead.complete(), "a slow guard does not open the gate"
        network.restore()
        lead.chat.rest()
        unread, lost = run_ids(lead.complete())
        assert [unread, lost] == before
        evidence = lead.ack(unread)
        assert "FINDING sent" in evidence
        assert evidence.endswith("Its final output:\ndone"), "a fork's inherited history is not its output"
        assert run_ids(lead.complete()) == [lost]
        assert "was lost" in lead.ack(lost)
        lead.finish()
        lead.chat.rest()
        assert lead.chat.decisions()[-1].code == "ok"


def test_the_gate_works_on_the_previous_harness(own_desk):
    with own_desk(version=harness.PREVIOUS) as desk:
        lead = Lead(desk)
        lead.delegate("TASK report")
        [run] = run_ids(lead.complete())
        assert "FINDING sent" in lead.ack(run)
        lead.finish()


def test_the_agents_of_a_workflow_need_no_acknowledgement(desk):
    chat = desk.chat(each_round(lambda n: [workflow(30), chat.update_goal("complete")], lambda call: say("fine")))
    chat.allow_workflows()
    before = len(desk.rig.calls)
    chat.command("/goal Get the build green")
    chat.until("complete")
    assert chat.calls[2].results == ['workflow "check" completed (30 agents).\nReturn value:\n30']
    assert len({call.session for call in desk.rig.calls[before:] if call.is_child}) == 30
    assert chat.rounds == [1]


def test_one_call_acknowledges_several_runs(desk):
    lead = Lead(desk)
    lead.delegate("TASK one")
    lead.delegate("TASK two")
    ids = run_ids(lead.complete())
    assert len(ids) == 2
    result = lead.do(tool("goal_quiescence_ack", run_ids=[*ids, "no-such-run"]))
    assert "no-such-run: No unacknowledged run" in result
    lead.finish()
