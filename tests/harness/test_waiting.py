"""No round runs while work is pending, on both generations of the harness."""

import pytest

from goalguard.demo import harness
from goalguard.demo.model import say
from tests.harness.desk import Chat, bash, delegate, each_round, step

SLOW_HEARTBEAT_MS = 600_000  # so that none hides a missed event


@pytest.fixture(scope="module", params=[harness.CURRENT, harness.PREVIOUS])
def desk_options(request):
    return {"version": request.param, "heartbeatMs": SLOW_HEARTBEAT_MS}


def start(desk, first, otherwise=None):
    """A goal whose first round is `first`, and whose second completes it."""
    chat = desk.chat(each_round(lambda n: first if n == 1 else [chat.update_goal("complete")], otherwise))
    chat.command("/goal Get the build green")
    return chat


def test_no_round_runs_during_a_three_second_job_and_one_runs_after_it(desk):
    chat = start(desk, [bash("sleep 3", run_in_background=True), say("started")])
    chat.wait(lambda: chat.changes[1:])
    assert chat.changes[1] == "pause"
    row = chat.told("goalguard: waiting (jobs-pending).")
    assert 'the job "sleep 3"' in row
    chat.until("complete")
    assert chat.changes == ["create", "pause", "resume", "complete"]
    assert chat.rounds == [1, 2]
    started, last = (call for call in chat.calls if call.round)
    assert last.at - started.at >= 3


def test_a_goal_waits_for_the_last_of_its_jobs_and_hears_of_one_that_ends_during_the_gate(desk, network):
    first, second = desk.latch(), desk.latch()
    chat = start(desk, [first.job(), second.job(), lambda _: network.stall() or say("started")])
    chat.wait(lambda: any(decision.action == "pause" for decision in chat.decisions()))
    calls = len(chat.calls)
    first.open()
    chat.wait(lambda: chat.press("inbox"))
    network.restore()
    chat.wait(lambda: len(chat.calls) > calls)
    chat.rest()
    assert chat.changes == ["create", "pause"]
    second.open()
    chat.until("complete")
    assert chat.rounds == [1, 2]


def test_a_job_that_ends_unannounced_ends_the_wait(desk):
    """The harness wakes nobody for a job that something else was waiting for."""
    latch = desk.latch()
    chat = start(desk, [latch.job(), say("started")])
    chat.until("pause")
    chat.rest()
    chat.press("awaitJob", *chat.reports()[-1].jobs)
    calls = len(chat.calls)
    latch.open()
    chat.until("complete")
    assert chat.calls[calls].round == 2


def test_a_job_that_is_being_stopped_has_not_settled(desk):
    chat = start(desk, [lambda call: desk.press("stoppingJob", call.session) and say("stopping it")])
    chat.wait(lambda: chat.changes[1:])
    assert chat.changes == ["create", "pause"]
    desk.press("endJobs")
    chat.until("complete")


def test_the_jobs_of_others_defer_nothing(desk):
    other = start(desk, [desk.latch().job(), say("started")])
    other.until("pause")
    desk.press("sharedJob")
    chat = start(desk, [step(1), say("done")])
    chat.wait(lambda: chat.changes[1:])
    desk.press("endJobs")
    assert chat.changes == ["create", "complete"]


def test_a_foreground_command_is_not_a_job_and_hides_none(desk):
    back, front = desk.latch(), desk.latch()
    chat = start(desk, [back.job(), front.job(run_in_background=False), say("started")])
    chat.wait(front.started.exists)
    chat.command("/guard")
    front.open()
    chat.until("pause")
    chat.rest()
    counts = [len(report.jobs) for report in chat.reports()]
    assert counts == sorted(counts)
    assert counts[-1] == 1


@pytest.mark.parametrize("nested", [False, True])
def test_no_round_runs_while_a_subagent_works(desk, limits, nested):
    limits(requireQuiescence=False)
    latch = desk.latch()

    def others(call):
        asked = "".join(call.texts)
        if call.is_child and "TASK nest" in asked:
            return delegate("TASK work")
        return latch.then(say("found it")) if call.is_child and "TASK work" in asked else say("ok")

    chat = start(desk, [delegate("TASK nest" if nested else "TASK work"), say("delegated")], others)
    chat.wait(lambda: latch.reached)
    chat.wait(lambda: chat.command("/guard").startswith("goalguard: waiting (subagents-pending)."))
    # A child that only waits for its own child is not running.
    chat.wait(lambda: "after 1 subagent" in chat.command("/guard"))
    assert chat.rounds == [1]
    latch.open()
    chat.until("complete")
    assert chat.rounds == [1, 2]
    assert ("pause" in chat.changes) == (desk.version == harness.PREVIOUS)


def test_a_persons_fork_is_a_session_of_its_own(desk):
    latch = desk.latch()
    chat = desk.chat()
    fork = Chat(desk, f"fork-of-{chat.id}")
    rounds = each_round(lambda n: [chat.update_goal("complete")])
    desk.script = lambda call: latch.then(say("ok")) if call.session == fork.id else rounds(call)
    chat.press("fork", fork.id)
    chat.wait(lambda: latch.reached)
    chat.command("/goal Get the build green")
    chat.until("complete")
    assert chat.changes == ["create", "complete"]
    assert not any(report.children for report in chat.reports())
    assert fork.reports()


def test_after_the_deadline_only_idle_rounds_wait(desk, limits):
    limits(maxDeferMs="1s", maxBarrenRounds=1)
    latch = desk.latch()
    plan = {1: [latch.job(), say("started")], 2: [step(2), say("busy")], 3: [say("nothing to do")]}
    chat = desk.chat(each_round(lambda n: plan.get(n) or [chat.update_goal("complete")]))
    chat.command("/goal Get the build green")
    chat.until("complete")
    assert chat.changes == ["create", "pause", "resume", "pause", "resume", "complete"]
    assert [(d.code, d.round) for d in chat.decisions() if d.action != "allow"] == [
        ("jobs-pending", 1),
        ("defer-deadline", 1),
        ("jobs-pending", 3),
        ("defer-deadline", 3),
    ]


def test_a_stuck_subagent_does_not_hold_the_goal_for_ever(desk, limits):
    limits(maxDeferMs="1s", requireQuiescence=False)
    latch = desk.latch()
    chat = start(desk, [delegate("hang"), say("ok")], lambda call: latch.then(say("x")) if call.is_child else say("ok"))
    if desk.version == harness.PREVIOUS:
        chat.until("complete")
    else:
        chat.wait(lambda: chat.heard("Check on the work"))
        assert chat.changes == ["create"]


def test_guard_continue_skips_the_wait_and_that_job_defers_no_more(desk):
    server, build = desk.latch(), desk.latch()
    plan = {1: [server.job(), say("serving")], 2: [say("idle")], 3: [build.job(), say("building")]}
    # The first try is refused, as the server still runs.
    chat = desk.chat(each_round(lambda n: plan.get(n) or [chat.update_goal("complete")] * 2))
    assert "no wait to skip" in chat.command("/guard continue")
    chat.command("/goal Get the build green")
    chat.until("pause")
    assert "will no longer wait for the job" in chat.command("/guard continue")
    chat.until("pause", 2)
    assert chat.rounds == [1, 2, 3]
    build.open()
    chat.until("complete")
    assert chat.rounds == [1, 2, 3, 4]
