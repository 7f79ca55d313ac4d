"""Waits that are no loop, under the starter policy with its long waits scaled down."""

import pytest
import yaml

from goalguard.demo.model import Reply, say, tool
from goalguard.policy.files import STARTER
from goalguard_schemas.ledger import Alert
from goalguard_schemas.topics import ALERTS
from tests.harness.desk import bash, each_round
from tests.harness.test_completion import DENIED


@pytest.fixture(scope="module")
def desk_options():
    return {"contactMs": 3_000}


@pytest.fixture(autouse=True)
def starter(limits):
    limits(**yaml.safe_load(STARTER)["limits"] | {"jobGraceMs": "1s", "retryAfterMs": "1s"})


def waits(chat):
    return [(decision.code, decision.round) for decision in chat.decisions() if decision.action == "pause"]


def test_polls_are_spaced_out_and_never_blocked_and_a_wait_ends_out_of_contact_too(desk, network, limits):
    limits(maxRepeatedRounds=1)
    status = desk.cwd / "ci-status"
    status.write_text("pending")

    def script(call):
        if call.round:
            return bash("sleep 2; cat ci-status")
        passed = call.results and "passed" in call.results[0]
        return chat.update_goal("complete")(call) if passed else say("not yet")

    chat = desk.chat(script)
    chat.command("/goal Get the build green")
    assert "checks again in 3 seconds" in chat.told("waiting (polling)")
    assert "checks again in 8 seconds" in chat.told("in 8 seconds")
    network.cut()
    status.write_text("passed")
    chat.until("complete")
    starts = [call.at for call in chat.calls if call.round]
    assert len(starts) == 4 and starts[3] - starts[2] >= 9.5
    assert waits(chat) == [("polling", 2), ("polling", 3)]


def test_a_job_that_never_ends_holds_up_other_work_once_and_completion_once(desk):
    def replies(n):
        if n == 1:
            return [bash("tail -f /dev/null", run_in_background=True)]
        return [tool("write", file_path=f"work-{n}", content="done")] if n <= 5 else [chat.update_goal("complete")] * 2

    chat = desk.chat(each_round(replies))
    chat.command("/goal Get the build green")
    chat.until("complete")
    assert (chat.rounds, waits(chat)) == ([1, 2, 3, 4, 5, 6], [("jobs-pending", 1)])
    [refusal] = [result for call in chat.calls for result in call.results if DENIED in result]
    assert "tail -f /dev/null" in refusal


def test_a_round_that_only_looks_at_the_build_is_followed_by_a_longer_wait(desk):
    build = desk.latch()
    plan = {1: [build.job()], 2: [tool("job_list")], 3: [tool("job_list")]}
    chat = desk.chat(each_round(lambda n: plan.get(n) or [chat.update_goal("complete")]))
    chat.command("/goal Get the build green")
    chat.until("pause", 3)
    build.open()
    chat.until("complete")
    pauses = [decision.message for decision in chat.decisions() if decision.action == "pause"]
    assert [message.split("or after ")[1].split(".")[0] for message in pauses] == ["1 second", "3 seconds", "9 seconds"]
    assert chat.rounds == [1, 2, 3, 4]


def test_a_goal_goes_on_after_the_provider_was_overloaded(desk, limits):
    limits(retryAfterMs="1s", maxBarrenRounds=1)  # a round that the provider failed is not barren

    def script(call):
        if "pause" not in chat.changes:
            return Reply(text="Overloaded", status=529)
        return chat.update_goal("complete")(call) if call.round else say("ok")

    chat = desk.chat(script)
    chat.command("/goal Get the build green")
    assert "HTTP 529" in chat.told("waiting (provider-error)")
    chat.until("complete")
    assert (chat.changes, chat.rounds) == (["create", "pause", "resume", "complete"], [1, 2])


def test_any_other_error_shows_as_failed_and_alerts(desk, guard):
    chat = desk.goal(lambda call: Reply(text="No such model", status=400))
    key = chat.key

    def alerts():
        found = (Alert.model_validate_json(record.value) for record in guard.records(ALERTS))
        return [alert for alert in found if alert.session == key]

    [alert] = chat.wait(alerts)
    assert alert.kind == "failed" and "HTTP 400" in alert.message and "No such model" not in alert.message
    assert chat.command("/guard").startswith("goalguard: failed (invalid-request).")
    assert chat.changes == ["create"]

    desk.script = each_round(lambda n: [chat.update_goal("complete")])
    chat.command("/goal resume")
    chat.until("complete")
