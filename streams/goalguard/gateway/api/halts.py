"""Halts, which stop every instance with given labels, including those that connect later.

A halt is one control entry. Each gateway then asks its connectors to report, and a connector confirms the control
version once all its sessions have obeyed. The roster collects those confirmations from Kafka. So a halt can be made,
followed and released while Redis is down, which is when it may be needed most.
"""

import asyncio
from contextlib import suppress

from fastapi import APIRouter, HTTPException

from goalguard.auth import Caller
from goalguard.formats.words import count, show_reach, some_of
from goalguard.gateway.api.access import Gateway, Operator, Viewer
from goalguard.gateway.api.bodies import Action, Authored, WaitMs, WaitQuery
from goalguard.gateway.api.selection import TypedLabels, no_match, sight_of, within
from goalguard.gateway.api.undoing import undo
from goalguard.gateway.kafka import data_loss
from goalguard.gateway.services import Services
from goalguard.views.errors import Unavailable
from goalguard_schemas.base import MAX_LABELS, Labels, Model
from goalguard_schemas.control import Halt, Release

router = APIRouter(prefix="/v1/halts")

SESSIONS_WAIT_S = 1


class Target(Model):
    labels: TypedLabels


class NewHalt(Action, Target):
    wait_ms: WaitMs = 0


class Preview(Model):
    labels: Labels
    online: list[str]
    offline: list[str]
    sessions: dict[str, int] | None  # by state; None without the read model
    warning: str | None  # that it matches no instance
    message: str


class HaltRow(Authored):
    id: str
    labels: Labels
    standing: bool


class HaltProgress(Model):
    """Of the instances that match, those that have obeyed, those yet to, and those that are not connected."""

    halt: HaltRow
    matched: int
    confirmed: list[str]
    pending: list[str]
    out_of_reach: list[str]
    warning: str | None = None  # when it is made: that it matches no instance
    may_release: bool
    confirmations: str  # how many have obeyed, in a sentence
    message: str


class Released(Model):
    halt: HaltRow
    still_halting: list[HaltRow]
    repeated: bool
    message: str


@router.get("")
async def listing(caller: Viewer, gateway: Gateway) -> dict[str, list[HaltProgress] | str]:
    """Lists the halts that are in force and have hit the caller's instances."""
    sight = await sight_of(caller, gateway)
    halts = [halt for halt in gateway.history.latest.halts if sight.sees(halt)]
    progress = [await _progress(halt, caller, gateway, 0) for halt in halts]
    if lost := data_loss.notice(gateway.history):  # so halts may be missing from the list
        return {"halts": progress, "lost": lost}
    return {"halts": progress}


@router.post("/preview")
async def preview(body: Target, caller: Operator, gateway: Gateway) -> Preview:
    """Says which instances a halt with these labels would stop, and changes nothing."""
    labels = _narrowed(body.labels, caller)
    members = await gateway.roster.members(labels)
    sessions = None
    with suppress(Unavailable, TimeoutError):
        sessions = (await asyncio.wait_for(gateway.view.sessions(labels, limit=1), SESSIONS_WAIT_S)).counts
    online = [member.instance for member in members if member.online]
    offline = [member.instance for member in members if not member.online]
    warning = None if members else await no_match(labels, caller, gateway)
    lines = [f"Halts {show_reach(labels)}: {count(len(online), 'instance')} online and {len(offline):,} offline."]
    for names, state in ((online, "connected"), (offline, "not connected")):
        if names:
            lines.append(f"  {len(names):,} {state}: {some_of(names)}")
    if sessions:
        lines.append(f"They have {count(sessions['running'] + sessions['waiting'], 'session')} running or waiting.")
    message = f"{show_reach(labels)}: {warning}" if warning else "\n".join(lines)
    return Preview(labels=labels, online=online, offline=offline, sessions=sessions, warning=warning, message=message)


@router.post("")
async def halt(body: NewHalt, caller: Operator, gateway: Gateway) -> HaltProgress:
    """Makes a halt. One that matches nothing is still recorded, since it binds instances that connect later."""
    labels = _narrowed(body.labels, caller)
    entry = Halt(**body.audited("halt", caller), labels=labels, by_admin=caller.role == "admin")
    made = await _progress(await gateway.journal.append(entry, may_differ=("by_admin",)), caller, gateway, body.wait_ms)
    if not made.matched and made.halt.standing:
        made.warning = await no_match(labels, caller, gateway)
        made.message = (
            f"Nothing has stopped. {made.warning}\n"
            f"The halt on {show_reach(labels)} binds only instances that connect later. Release it if it is a slip."
        )
    return made


@router.get("/{halt_id}")
async def progress(halt_id: str, caller: Viewer, gateway: Gateway, wait_ms: WaitQuery = 0) -> HaltProgress:
    """Says who has confirmed a halt, after waiting up to `waitMs` for the rest."""
    return await _progress(await _find(halt_id, caller, gateway), caller, gateway, wait_ms)


@router.post("/{halt_id}/release")
async def release(halt_id: str, body: Action, caller: Operator, gateway: Gateway) -> Released:
    """Lifts a halt, and names any other that still stops some of the same instances."""
    await gateway.journal.catch_up()
    halt = await _find(halt_id, caller, gateway)
    if not _may_release(halt, caller):
        raise HTTPException(403, f"{halt.who} made this halt, and only an admin may release it.")
    already = await undo(Release(**body.audited("release", caller), halt=halt.id), gateway)
    members = await gateway.roster.members(halt.labels)
    sight = await sight_of(caller, gateway)
    others = [
        other
        for other in filter(sight.sees, gateway.history.latest.halts)
        if other.labels.items() <= halt.labels.items() or any(member.matches(other.labels) for member in members)
    ]
    lines = [already or f"Released {halt.id} ({show_reach(halt.labels)})."]
    lines += [f"{o.id} ({show_reach(o.labels)}) still halts some of the same instances: {o.reason}" for o in others]
    rows = [_row(other, gateway) for other in others]
    return Released(halt=_row(halt, gateway), still_halting=rows, repeated=bool(already), message="\n".join(lines))


def _may_release(halt: Halt, caller: Caller) -> bool:
    return caller.role == "admin" or (caller.role == "lead" and caller.sees(halt.labels) and not halt.by_admin)


def _narrowed(labels: Labels, caller: Caller) -> Labels:
    """A lead's halt reaches only their own instances, whatever else it names."""
    if "session" in labels:
        raise HTTPException(400, "A halt stops instances. To stop one session, block its goal.")
    narrowed = within(labels, caller)
    if len(narrowed) > MAX_LABELS:
        raise HTTPException(400, f"A halt has at most {MAX_LABELS} labels, with those of your token.")
    return narrowed


async def _find(halt_id: str, caller: Caller, gateway: Services) -> Halt:
    """The halt with that id. One that the caller may not see is answered as if it did not exist."""
    if halt_id not in gateway.history.entries:
        await gateway.journal.catch_up()
    halt = gateway.history.find(halt_id, Halt)
    if halt is None or not (await sight_of(caller, gateway)).sees(halt):
        raise HTTPException(404, "No halt has that id. `goalguard halts` lists them.")
    return halt


async def _progress(halt: Halt, caller: Caller, gateway: Services, wait_ms: int) -> HaltProgress:
    """Counts only the caller's own instances, even under a halt of the whole fleet."""
    version = gateway.history.version_of(halt)
    members = await gateway.roster.until_synced(halt.labels | caller.labels, version, wait_ms)
    unconfirmed = [member for member in members if member.synced < version]
    row = _row(halt, gateway)
    confirmed = [member.instance for member in members if member.synced >= version]
    pending = [member.instance for member in unconfirmed if member.online]
    out_of_reach = [member.instance for member in unconfirmed if not member.online]
    confirmations = f"{len(confirmed):,} of {count(len(members), 'instance')} confirmed."
    if not members:
        confirmations = "Matches no instance."
    lines = [f"Halted {show_reach(halt.labels)}. {confirmations}"]
    if pending:
        lines.append(f"Connected, but not confirmed yet: {some_of(pending)}.")
    if out_of_reach:
        lines.append(f"Out of reach, and halted when they connect: {some_of(out_of_reach)}.")
    return HaltProgress(
        halt=row,
        matched=len(members),
        confirmed=confirmed,
        pending=pending,
        out_of_reach=out_of_reach,
        may_release=_may_release(halt, caller),
        confirmations=confirmations,
        message="\n".join(lines) if row.standing else "This halt has been released.",
    )


def _row(halt: Halt, gateway: Services) -> HaltRow:
    in_force = halt in gateway.history.latest.halts
    return HaltRow(id=halt.id, labels=halt.labels, who=halt.who, at=halt.at, reason=halt.reason, standing=in_force)
