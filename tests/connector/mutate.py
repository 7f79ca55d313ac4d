"""Mutation test of the connector's job and child lookups, against the real harnesses. Not in the default suite.

    pytest tests/connector/mutate.py -s

Each mutant changes a harness's own copy of the plugin, and passes only if the named test of
tests/harness/test_waiting.py then fails. Run that file first: a test that fails anyway kills every mutant.
"""

import inspect

import pytest

from goalguard.demo.harness import CURRENT, PREVIOUS
from tests.harness import test_waiting as waiting
from tests.harness.desk import Desk, set_policy

JOB = waiting.test_no_round_runs_during_a_three_second_job_and_one_runs_after_it
OTHERS = waiting.test_the_jobs_of_others_defer_nothing
SILENT = waiting.test_a_job_that_ends_unannounced_ends_the_wait
STOPPING = waiting.test_a_job_that_is_being_stopped_has_not_settled
FOREGROUND = waiting.test_a_foreground_command_is_not_a_job_and_hides_none
WAIVED = waiting.test_guard_continue_skips_the_wait_and_that_job_defers_no_more
CHILD = waiting.test_no_round_runs_while_a_subagent_works
STUCK = waiting.test_a_stuck_subagent_does_not_hold_the_goal_for_ever
FORK = waiting.test_a_persons_fork_is_a_session_of_its_own

CALLER = "isOld(jobs) ? agent : agent.id"
OWNER = "(job.ownerSession ?? job.owner)"
PARENT = "origin === 'subagent' ? parentSession : undefined"
BACKGROUND = "!this.calls.size || this.#background.has(job.id)"
ANCESTOR = "this.of(parentOf(agent))"

MUTANTS = {
    "list-by-agent": ("harness", CALLER, "agent", CURRENT, JOB),
    "list-by-id": ("harness", CALLER, "agent.id", PREVIOUS, JOB),
    "new-owner-field": ("harness", OWNER, "job.owner", PREVIOUS, JOB),
    "old-owner-field": ("harness", OWNER, "job.ownerSession", CURRENT, JOB),
    "any-owner": ("harness", f"{OWNER} === agent.id", "true", CURRENT, OTHERS),
    "settled-too": ("harness", "job.finishedAt === undefined", "true", CURRENT, JOB),
    "stopping-is-settled": ("harness", "job.finishedAt === undefined", "job.status === 'running'", CURRENT, STOPPING),
    "old-listener": ("harness", "changed(owner?.id)", "changed(owner)", PREVIOUS, SILENT),
    # `event.owner` would be equivalent: the harness follows each settlement with an output event, which has it.
    "new-listener": ("harness", "changed(event.job?.owner)", "changed(event.job)", CURRENT, SILENT),
    "event-filter": ("harness", "{ owners: 'all' }", "{ owner: 'nobody' }", CURRENT, SILENT),
    "forks-are-children": ("harness", PARENT, "parentSession", CURRENT, FORK),
    "no-children": ("harness", PARENT, "undefined", PREVIOUS, CHILD),
    "idle-children-too": ("work", "child.status === 'running'", "true", PREVIOUS, CHILD),
    "driver-never-waits": ("harness", "?.waitForChildren ===", " ===", CURRENT, STUCK),
    "foreground-too": ("work", BACKGROUND, "true", CURRENT, FOREGROUND),
    "foreground-hides-all": ("work", BACKGROUND, "!this.calls.size", CURRENT, FOREGROUND),
    "waiver-forgotten": ("work", "if (!live.has(id)) this.#waived", "this.#waived", CURRENT, WAIVED),
    "no-descendants": ("sessions", "parent.work.descendants.add(agent)", "undefined", PREVIOUS, CHILD),
    "no-grandchildren": (
        "sessions",
        ANCESTOR,
        f"parentOf(agent)?.startsWith('chat') ? {ANCESTOR} : null",
        PREVIOUS,
        CHILD,
    ),
}


@pytest.mark.parametrize("name", MUTANTS)
def test_mutant_is_killed(name, stack, tmp_path):
    module, old, new, version, test = MUTANTS[name]
    set_policy(stack, limits={})
    desk = Desk(stack, tmp_path, version=version, heartbeatMs=waiting.SLOW_HEARTBEAT_MS)
    desk.patience_s = 15
    file = desk.home / f"plugins/goalguard/{module}.mjs"
    assert file.read_text().count(old) == 1, "the mutant no longer fits the source"
    file.write_text(file.read_text().replace(old, new))
    given = {"desk": desk, "limits": lambda **keys: set_policy(stack, limits=keys), "nested": True}
    with desk:
        assert desk.chat().command("/guard").startswith("goalguard: idle"), "the mutant must load"
        with pytest.raises((AssertionError, TimeoutError)) as kill:
            test(**{argument: given[argument] for argument in inspect.signature(test).parameters})
    line = next(entry for entry in kill.traceback if entry.name == test.__name__).statement
    print(f"\n{name}: {kill.typename} at {str(line).strip()}")
