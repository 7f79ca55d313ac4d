"""Out of contact: the allowance alone decides, nothing is stranded, and totals come out exact."""

import signal
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress
from types import SimpleNamespace

import httpx
import psutil
import pytest

from goalguard import auth
from goalguard.demo.model import say
from goalguard.local.ports import free_port
from goalguard.settings import of_local_stack
from tests.harness.desk import Desk, delegate, each_round, set_policy, step
from tests.services import environment, read_topic, run, wait_for


@pytest.fixture(scope="module")
def desk_options():
    return {"contactMs": 2_000, "heartbeatMs": 250}


def cut_off(desk, network, replies):
    """A goal that loses its guard during round 1."""

    def plan(number):
        if number == 1:
            network.cut()
        return replies(number)

    chat = desk.chat(each_round(plan))
    chat.rest()
    chat.command("/goal Get the build green")
    return chat


def spent(chat):
    return sum(call.reply.tokens for call in chat.calls)


def test_a_goal_runs_its_offline_rounds_and_those_count_once_contact_is_back(desk, network, limits):
    limits(offlineRounds=2, maxBarrenRounds=5)
    chat = cut_off(desk, network, lambda n: [say("thinking")])
    row = chat.told("goalguard: waiting (out-of-contact).")
    assert "no connection to the local stack. `goalguard up --detach` starts it." in row
    assert network.url not in row
    assert chat.rounds == [1, 2, 3]
    chat.ask("are you there?")

    chat.command("/goal resume")
    chat.until("pause", 2)
    assert chat.rounds == [1, 2, 3, 4, 5]

    network.restore()
    chat.until("block:no-progress")
    assert chat.changes[-2:] == ["resume", "block:no-progress"]
    assert len(chat.rounds) == 5
    assert chat.charged() == spent(chat)


def test_a_child_with_no_share_left_waits_for_contact(desk, network, guard):
    set_policy(guard, limits={}, budgets=[{"name": "outage", "window": "month", "maxTokens": 10**9}])
    latch = desk.latch()

    def others(call):
        if call.is_child and not call.results:
            return latch.then(step("large", input_tokens=50_000_000))
        return say("FINDING kept" if call.is_child else "ok")

    chat = desk.goal(each_round(lambda n: [delegate("work"), say("waiting")] if n == 1 else [], others))
    chat.wait(lambda: latch.reached and len(chat.events("turn/end")) == 2)
    network.cut()
    latch.open()
    chat.told("goalguard: waiting (out-of-contact).")
    network.restore()
    chat.wait(lambda: chat.heard("FINDING kept"))


def test_jobs_are_read_afresh_after_a_sleep(desk, network):
    latch = desk.latch()
    chat = desk.chat(each_round(lambda n: [latch.job(), say("started")] if n == 1 else [chat.update_goal("complete")]))
    chat.command("/goal Get the build green")
    chat.until("pause")
    desk.rig.process.send_signal(signal.SIGSTOP)
    try:
        network.cut()
        latch.open()
        network.restore()
    finally:
        desk.rig.process.send_signal(signal.SIGCONT)
    chat.until("complete")
    assert chat.rounds == [1, 2]


def test_a_new_session_takes_the_last_limits_but_no_share(desk, network, guard):
    budget = {"name": "offline", "window": "day", "maxTokens": 10**9, "reservePercent": 0}
    set_policy(guard, limits={"attendedCalls": 2}, budgets=[budget])
    desk.chat().rest()
    network.cut()
    chat = desk.goal(lambda call: say("hm"))
    assert "shared budget" in chat.told("(out-of-contact)")
    assert chat.rounds == []
    chat.ask("my second and last call")
    chat.type("one too many")
    chat.told("Your message is kept")
    network.restore()
    chat.wait(lambda: chat.heard("one too many") and chat.rounds)


def test_a_home_that_is_enrolled_anew_is_not_charged_twice(desk, network, guard):
    latch = desk.latch()
    chat = desk.chat(each_round(lambda n: [latch.job(), say("started")] if n == 1 else [chat.update_goal("complete")]))
    chat.command("/goal Get the build green")
    chat.until("pause")
    chat.rest()
    before = chat.charged()
    network.cut()
    chat.ask("this turn is not yet charged")

    desk.instance += "-anew"
    chat.greeting_tokens = 0
    (desk.home / "goalguard/token").write_text(guard.token("instance", desk.instance))
    network.restore()
    chat.rest()
    latch.open()
    chat.until("complete")
    chat.rest()
    assert 0 < before == spent(chat) - chat.charged()


def test_usage_survives_sigkill_and_the_next_process_delivers_it(own_desk, network):
    network.cut()
    with own_desk(contactMs=500) as desk:
        chat = desk.goal(lambda call: say("hm", input_tokens=1_000, output_tokens=0))
        chat.told("(out-of-contact)")
        assert len(chat.rounds) == 10, "an instance that never had an allowance takes the defaults"
        desk.rig.kill()
        network.restore()
        desk.restart(kill=False)
        wait_for(lambda: chat.charged() == 10_000, "the dead process's usage")
        wait_for(lambda: not list((desk.home / "goalguard/outbox").iterdir()), "an empty outbox")
        assert not any(report.gate for report in chat.reports())


@contextmanager
def goalguard_up(home, port, policy):
    env = environment([]) | {"GOALGUARD_HOME": str(home)}
    command = [sys.executable, "-m", "goalguard", "up", "--port", str(port), "--policy", str(policy)]

    def ready():
        assert process.poll() is None, (home.parent / "up.log").read_text()
        try:
            return httpx.get(f"http://127.0.0.1:{port}/readyz", timeout=10).is_success
        except httpx.TransportError:
            return False

    with (
        (home.parent / "up.log").open("a") as log,
        subprocess.Popen(command, env=env, stdout=log, stderr=log) as process,
    ):
        try:
            wait_for(ready, "goalguard up", 240)
            yield
        finally:
            parts = [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]
            for part in parts:
                with suppress(psutil.NoSuchProcess):
                    part.kill()


@pytest.mark.timeout(600)
def test_with_the_whole_stack_killed_nothing_is_stranded_and_the_total_is_exact(tmp_path):
    home, port, policy = tmp_path / "stack", free_port(), tmp_path / "policy.yaml"
    policy.write_text("limits: {offlineRounds: 2, maxGoalRounds: 7}")
    with ExitStack() as cleanup:
        with goalguard_up(home, port, policy):
            stack = SimpleNamespace(
                settings=of_local_stack(home),
                url=of_local_stack(home).url,
                token=lambda role, name, labels: auth.hand_out(
                    of_local_stack(home), auth.describe(role, name, {}, None)
                ),
                records=lambda topic: run(read_topic(of_local_stack(home), topic)),
            )
            desk = cleanup.enter_context(Desk(stack, tmp_path, contactMs=3_000))
            latch = desk.latch()
            chat = desk.goal(each_round(lambda n: [latch.job(), say("started")] if n == 3 else [step(n), say("on")]))
            chat.told("(jobs-pending)")

        chat.ask("is chat still working?")
        latch.open()
        chat.told("(out-of-contact)")
        assert chat.rounds == [1, 2, 3, 4, 5]

        with goalguard_up(home, port, policy):
            stack.settings = of_local_stack(home)  # each run has its own passwords
            chat.until("block:round-budget")
            assert len(chat.rounds) == 7
            assert chat.charged() == spent(chat)
            assert f"Tokens: {spent(chat):,}\n" in chat.command("/guard")
