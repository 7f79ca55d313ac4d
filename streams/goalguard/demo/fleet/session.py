"""A small model of one harness session: a goal's rounds, model calls, background jobs and children."""

from __future__ import annotations

import asyncio
from collections.abc import Coroutine
from dataclasses import replace
from random import Random
from typing import TYPE_CHECKING, Literal

from goalguard.client.offline import Counts
from goalguard.demo.fleet import person
from goalguard.demo.fleet.goal import Goal
from goalguard.demo.fleet.truth import Change, Phase, Truth
from goalguard_schemas.amounts import add_usage
from goalguard_schemas.base import session_key
from goalguard_schemas.reports import Actor, Resumed, Round, Run

if TYPE_CHECKING:
    from goalguard.demo.fleet.instance import Instance

MAX_GOAL_ROUNDS = 256  # the harness's own cap
REFUSED_TURN_S = 0.025  # the driver offers the next round that soon
STALLS: tuple[Literal["barren", "repeating"], ...] = ("barren", "repeating")


class Session:
    """It works on one goal, and closes when that is complete or given up."""

    def __init__(self, instance: Instance, seed: str, later_goals: int | None) -> None:
        self.instance = instance
        self.habits = instance.habits
        self.random = Random(seed)
        self.later_goals = later_goals
        self.id = f"session-{self.new_id()}"
        self.created_at = instance.wall_ms()
        self.key = session_key(instance.id, self.id, self.created_at)
        self.truth = Truth()
        self.goal: Goal | None = None
        self.given_up = False
        self.counts = Counts()  # the connector keeps these on disk
        self._model = self.random.choice(self.habits.models)
        self._usual_call = self.habits.usual_call(self.random)
        self._calls = Random(f"{seed}/calls")  # apart, so that a call's size does not depend on timing
        self._tasks: set[asyncio.Task[None]] = set()
        self._wake = asyncio.Event()

    def new_id(self) -> str:
        return f"{self.random.getrandbits(40):010x}"

    @property
    def busy(self) -> bool:
        return self._in_turn or bool(self.children) or bool(self.goal and self.goal.driven)

    @property
    def waits_for_children(self) -> bool:
        return not self._in_turn and bool(self.children) and bool(self.goal and self.goal.driven)

    def load(self) -> None:
        """A harness process opens the session. Work in progress did not survive the last one, nor activation."""
        self.jobs: list[str] = []
        self.children: list[str] = []
        self._messages = self._notices = 0
        self._in_turn = False
        self.connector = self.instance.fleet.connector(self)
        self.meter = self.connector.meter
        if goal := self.goal:
            goal.armed, goal.base_tokens = False, 0
            goal.held = goal.resumed = goal.person_round = goal.taken_over_at = None
        self.instance.meters[self.meter.id] = self.meter
        self.meter.report(heartbeat=True)
        for work in (self._drive(), self.connector.keep_beating(), person.attend(self), person.come_back(self)):
            self._spawn(work)

    def unload(self) -> None:
        del self.instance.meters[self.meter.id]
        for task in self._tasks:
            task.cancel()

    def change(self, phase: Phase, by: Actor, code: str | None = None, *, armed: bool = True) -> None:
        goal = self.goal
        assert goal
        ended = goal.held or goal.code
        if "active" in (phase, goal.phase):
            goal.revision += 1
        elif by == "guard" and "blocked" in (phase, goal.phase):
            goal.revision += 2  # the connector resumes it first; in the other cases only the stop's owner changes
        if phase == "active" and goal.revision > 1:
            goal.resumed = Resumed(by=by, revision=goal.revision, round=goal.rounds, code=ended)
        goal.phase, goal.armed, goal.changed_by = phase, armed and phase == "active", by
        goal.code = code if phase == "blocked" else None
        goal.held = code if by == "guard" else None
        self.meter.report()
        self.truth.changes.append(Change(goal.id, goal.revision, phase, by, code, self.meter.id, self.meter.seq))
        self.wake()

    def notify(self) -> None:
        self._notices += 1
        self.wake()

    def receive_message(self) -> None:
        self._messages += 1
        self.wake()

    def wake(self) -> None:
        self._wake.set()

    def _spawn(self, work: Coroutine[None, None, None]) -> None:
        task = self.instance.fleet.spawn(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _drive(self) -> None:
        goal = self.goal or await self._set_goal()
        while goal.phase != "complete" and not self.given_up:
            self._wake.clear()
            if self._messages:
                self._messages -= 1
                self.meter.messages += 1
                self.meter.report()
                await self._turn(attended=True)
            elif self._notices and self.connector.keeper.allows_notices(goal.level()):
                self._notices = 0
                await self._turn(attended=False)
            elif not goal.driven or self.children:
                await self._wake.wait()
            elif goal.rounds >= MAX_GOAL_ROUNDS:
                self.change("blocked", "model", "round-limit")
            elif await self.connector.may_start_round(goal):
                await self._round(goal)
            else:
                await asyncio.sleep(REFUSED_TURN_S)
        self.meter.give_up_gates()
        self.meter.report(ended=True)
        self.instance.close(self)

    async def _set_goal(self) -> Goal:
        habits, random = self.habits, self.random
        await asyncio.sleep(random.uniform(*habits.idle_s))
        stall = random.choice(STALLS) if random.random() < habits.stall_chance else None
        seen = 0 if habits.person_s else None
        self.goal = Goal(f"goal-{self.new_id()}", random.randint(*habits.rounds), stall, self.meter.total, seen)
        self.change("active", "person")
        return self.goal

    async def _turn(self, *, attended: bool) -> None:
        self._in_turn = True
        await self._call(attended=attended)
        self._end_turn()

    def _end_turn(self) -> None:
        self._in_turn = False
        if not self.busy or self.waits_for_children:
            self.meter.report()

    async def _round(self, goal: Goal) -> None:
        habits, random = self.habits, self.random
        goal.rounds += 1
        self._in_turn = True
        stall = goal.stall if goal.rounds > goal.needs else None
        calls = 0
        for _ in range(1 if stall else random.randint(*habits.calls)):
            if not goal.driven or not await self._call(attended=False):
                break
            calls += stall != "barren"
        prints = tuple("0" * 10 if stall else self.new_id() for _ in range(calls))
        self.meter.round = Round(number=goal.rounds, calls=calls, fingerprints=prints, tool_ms=calls * 40)
        if goal.driven and goal.rounds < goal.needs:
            if random.random() < habits.job_chance:
                self._spawn(self._job(self._begin(self.jobs, "bash")))
            if random.random() < habits.child_chance:
                self._spawn(self._child(self._begin(self.children, "session")))
        elif goal.driven and not goal.stall:
            await self._complete(goal)
        self._end_turn()

    async def _call(self, *, attended: bool, root: bool = True) -> bool:
        if not await self.connector.may_call(attended=attended, root=root):
            self.truth.counts["calls refused"] += 1
            return False
        self.meter.in_flight += 1
        usage = self.habits.call(self._calls, self._usual_call)
        await asyncio.sleep(self._calls.uniform(*self.habits.call_s))
        add_usage(self.truth.usage, self._model, usage)
        self.truth.counts["calls"] += 1
        self.meter.in_flight -= 1
        self.meter.charge(self._model, usage)
        self.meter.report()
        return True

    def _begin(self, work: list[str], kind: str) -> str:
        work.append(f"{kind}-{self.new_id()}")
        return work[-1]

    async def _job(self, job: str) -> None:
        self.meter.report()
        await asyncio.sleep(self.random.uniform(*self.habits.job_s))
        self.jobs.remove(job)
        self.meter.report()
        self.connector.end_wait_alone()
        self.notify()

    async def _child(self, child: str) -> None:
        run = Run(id=f"run-{self.new_id()}", child=child, state="running")
        self.meter.runs[run.id] = run
        self.meter.report()
        for _ in range(2 * self.random.randint(*self.habits.calls)):
            if not await self._call(attended=False, root=False):
                break
        self.children.remove(child)
        self.meter.runs[run.id] = replace(run, state="settled")
        self.meter.report()
        self.notify()

    async def _complete(self, goal: Goal) -> None:
        revision = goal.revision
        if not await self.connector.may_complete():
            for run in self.meter.unread:
                if run.state != "running":
                    self.meter.acknowledge(run)
            self.meter.report()
        elif goal.revision == revision:
            self.change("complete", "model")
