"""The person at a simulated harness. They never lift what the guard is bound to lift, which would hide a fault."""

from __future__ import annotations

import asyncio
from typing import TYPE_CHECKING

from goalguard.demo.fleet.goal import Goal

if TYPE_CHECKING:
    from goalguard.demo.fleet.session import Session

LIFTED_BY_THE_GUARD = ("shared-budget", "halted")
PAUSE_CHANCE = 0.4  # else they type a message
RETRY_CHANCE = 0.3  # that they resume a goal that a limit blocked; else they give it up


def pause(session: Session) -> None:
    """`/goal pause`. On a goal that the guard has stopped the harness refuses it, but the stop becomes theirs."""
    if (goal := session.goal) and (goal.phase in ("active", "paused") or goal.held):
        _act(session)
        session.meter.give_up_gates()
        if goal.phase == "paused":
            goal.taken_over_at = goal.revision
        session.change("blocked" if goal.phase == "blocked" else "paused", "person", goal.code)


def resume(session: Session) -> None:
    if session.goal and session.goal.phase != "complete" and not session.goal.driven:
        _act(session)
        session.connector.waived = {*session.jobs, *session.children}
        session.change("active", "person")


def type_message(session: Session) -> None:
    _act(session)
    session.meter.give_up_gates()
    session.receive_message()
    session.meter.report()


async def attend(session: Session) -> None:
    while session.habits.person_s:
        await asyncio.sleep(session.random.uniform(*session.habits.person_s))
        if not session.instance.fleet.closing:
            (pause if session.random.random() < PAUSE_CHANCE else type_message)(session)


async def come_back(session: Session) -> None:
    while True:
        revision = session.goal and session.goal.revision
        await asyncio.sleep(session.random.uniform(*session.habits.away_s))
        if not (goal := session.goal) or goal.revision != revision or not needs_a_person(goal):
            continue
        if goal.phase != "blocked" or (session.random.random() < RETRY_CHANCE and goal.code != "round-limit"):
            resume(session)
        else:
            session.given_up = True
            session.wake()
            return


def needs_a_person(goal: Goal) -> bool:
    match goal.phase:
        case "active":
            return not goal.armed
        case "paused":
            return goal.changed_by == "person"
    return goal.phase == "blocked" and goal.held not in LIFTED_BY_THE_GUARD


def _act(session: Session) -> None:
    session.meter.acts += 1
    if session.goal:
        session.goal.person_round = session.goal.rounds
