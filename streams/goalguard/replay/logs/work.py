"""The jobs and children that a goal could wait for, and the child runs that hold up its completion."""

import re
from dataclasses import replace
from typing import Any

from goalguard.replay.logs.names import fit
from goalguard_schemas.reports import MAX_RUNS, MAX_WORK, Run, RunState

MAX_KEPT_RUNS = 1024

# Formats up to 3 log no job events, only what the model was told.
_STARTED = re.compile(r"started background job (\S+)")
_FINISHED = re.compile(r"^background job (\S+) .*finished \[status", re.M | re.S)
_SETTLED = re.compile(r"\[status: (?:completed|failed|killed)\b[^\]\n]*\]\s*$")


class Work:
    def __init__(self) -> None:
        self.children: dict[str, None] = {}
        self._jobs: dict[str, str | None] = {}  # with the call that started each, until that has returned
        self._waived: set[str] = set()
        self._runs: dict[str, Run] = {}
        self._scripted: set[str] = set()
        self._count = 0

    @property
    def jobs(self) -> tuple[str, ...]:
        """A foreground command is a job too, so a job counts only once it has outlived its call."""
        return tuple(job for job, call in self._jobs.items() if call is None)[:MAX_WORK]

    def take_level(self) -> dict[str, Any]:
        """Returns the fields for a report. A run that was acknowledged is in one report, and is then forgotten."""
        if not (self._jobs or self.children or self._runs):
            return {}
        jobs, children = self.jobs, tuple(self.children)[:MAX_WORK]
        runs = sorted(self._runs.values(), key=lambda run: run.state != "acknowledged")[:MAX_RUNS]
        self._runs = {name: run for name, run in self._runs.items() if run.state != "acknowledged"}
        waived = tuple(name for name in jobs + children if name in self._waived)[:MAX_WORK]
        level = {"jobs": jobs, "children": children, "waived": waived, "runs": tuple(runs)}
        return level if any(level.values()) else {}

    def job_started(self, job: str, call: str | None) -> None:
        self._jobs[fit(job)] = call

    def job_settled(self, job: str) -> None:
        self._jobs.pop(fit(job), None)

    def returned(self, call: str) -> None:
        self._jobs = {job: None if started == call else started for job, started in self._jobs.items()}

    def read_result(self, tool: str, job: object, text: str) -> None:
        if started := _STARTED.match(text):
            self.job_started(started[1], None)
        elif isinstance(job, str) and (tool == "job_kill" or (tool == "job_output" and _SETTLED.search(text[-200:]))):
            self.job_settled(job)

    def read_notice(self, text: str) -> None:
        if finished := _FINISHED.match(text):
            self.job_settled(finished[1])

    def child_started(self, child: str, *, under_goal: bool) -> None:
        self.children[child] = None
        if under_goal and len(self._runs) < MAX_KEPT_RUNS:
            self._count += 1
            name = f"run-{self._count}"  # the harness's own run ids are not logged
            self._runs[name] = Run(id=name, child=child, state="running")

    def child_ended(self, child: str) -> None:
        self.children.pop(child, None)
        ended = [run for run in self._runs.values() if (run.child, run.state) == (child, "running")]
        self._move(ended, "acknowledged" if child in self._scripted else "settled")
        self._scripted.discard(child)

    def serves_script(self, child: str) -> None:
        """A workflow's script reads this child's result in place of the model. That may be logged before it starts."""
        self._scripted.add(child)
        self._move([run for run in self._runs.values() if (run.child, run.state) == (child, "settled")], "acknowledged")

    def acknowledge(self, runs: int) -> None:
        """With no run ids, an acknowledgement is taken to be for the oldest runs that could have one."""
        self._move([run for run in self._runs.values() if run.state in ("settled", "lost")][:runs], "acknowledged")

    def waive(self) -> None:
        self._waived = {*self.jobs, *self.children}

    def forget_runs(self) -> None:
        self._runs.clear()

    def restart(self) -> None:
        self._jobs.clear()
        self.children.clear()
        self._move([run for run in self._runs.values() if run.state == "running"], "lost")

    def _move(self, runs: list[Run], state: RunState) -> None:
        self._runs |= {run.id: replace(run, state=state) for run in runs}
