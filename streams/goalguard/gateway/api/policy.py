"""The policy in force, its earlier versions, and changing it.

Versions are the policy entries of the control topic, numbered from 1. None is ever removed: a rollback applies an old
text again, as a new version that names the one it restores.
"""

import logging
from contextlib import suppress
from itertools import islice
from typing import Annotated

from fastapi import APIRouter, HTTPException, Query
from pydantic import Field
from starlette.concurrency import run_in_threadpool

from goalguard.auth import Caller
from goalguard.clock import now_ms
from goalguard.gateway.api.access import Admin, Gateway, Viewer
from goalguard.gateway.api.bodies import Action, Authored, Listing, Reason, VersionQuery
from goalguard.gateway.api.impact import Impact, impact_of
from goalguard.gateway.api.selection import sight_of
from goalguard.gateway.kafka.control_log import Conflict, new_id
from goalguard.gateway.services import Services
from goalguard.policy import files, writer
from goalguard.views.errors import Unavailable
from goalguard_schemas.base import Model
from goalguard_schemas.control import STARTER, PolicyApplied
from goalguard_schemas.policy import Policy

log = logging.getLogger(__name__)
router = APIRouter(prefix="/v1/policy")

GATEWAY = "gateway"  # who applies a policy at start-up
MAX_VERSIONS = 100

Number = Annotated[int, Field(ge=1)]


class Replacement(Action):
    replaces: Number | None = Field(None, description="The version in force, as a preview gave it.")


class NewPolicy(Replacement):
    text: str
    reason: Reason = "policy applied"


class Rollback(Replacement):
    to: Number | None = Field(None, description="The version to put back. Null is the previous one.")


class Proposal(Model):
    """A file's text, or else a rollback."""

    text: str | None = None
    to: Number | None = None


class Version(Authored):
    version: int
    restores: int | None


class InForce(Version):
    policy: Policy
    text: str | None
    outline: list[str]


class Applied(InForce):
    changed: bool


class Changed(Version):
    changes: list[writer.Change]


class Versions(Listing):
    versions: list[Changed]
    more: bool


class Preview(Model):
    version: int  # the one in force
    to: int | None  # the one that a rollback would put back
    changes: list[writer.Change]
    impact: Impact | None  # null without the read model
    warning: str | None = None


@router.get("")
async def show(caller: Viewer, gateway: Gateway, version: VersionQuery = None) -> InForce:
    """Gives the policy in force, or an earlier version. A token with labels gets only the part that binds it."""
    await gateway.journal.refresh()
    sight, versions = await sight_of(caller, gateway), _versions(gateway)
    number = _existing(version or len(versions), versions)
    # A version that changed only another team's part is told as the last one that changed the caller's.
    entry = next(entry for entry in reversed(versions[:number]) if sight.sees(entry))
    policy = sight.own_part(versions[number - 1].policy)
    # The file's comments could be about any team.
    text = None if caller.labels else entry.text
    return InForce(**dict(_version(number, entry)), policy=policy, text=text, outline=list(writer.outline(policy)))


@router.get("/history")
async def history(
    caller: Viewer,
    gateway: Gateway,
    before: VersionQuery = None,
    limit: Annotated[int, Query(ge=1, le=MAX_VERSIONS)] = 20,
) -> Versions:
    """Lists versions, newest first, each with what it changed."""
    stale = await gateway.journal.refresh()
    sight, versions = await sight_of(caller, gateway), _versions(gateway)
    earlier = range(len(versions[: before - 1] if before else versions), 0, -1)
    numbers = list(islice((number for number in earlier if sight.sees(versions[number - 1])), limit + 1))

    def changed(number: int) -> Changed:
        entry = versions[number - 1]
        previous = versions[number - 2].policy if number > 1 else Policy()
        changes = writer.changes(sight.own_part(previous), sight.own_part(entry.policy))
        return Changed(**dict(_version(number, entry)), changes=changes)

    rows = await run_in_threadpool(lambda: [changed(number) for number in numbers[:limit]])
    return Versions(stale=stale, versions=rows, more=len(numbers) > limit)


@router.post("/preview")
async def preview(body: Proposal, caller: Viewer, gateway: Gateway, fresh: bool = False) -> Preview:
    """Says what a new policy or a rollback would change, and which live goals it would stop or let go on."""
    if body.text is not None and body.to is not None:
        raise HTTPException(400, "Give a policy's text or a version to put back, not both.")
    await gateway.journal.refresh()
    sight, versions = await sight_of(caller, gateway), _versions(gateway)
    if body.text is None:
        to = _to_put_back(body.to, versions)
        policy = versions[to - 1].policy
    else:
        to, policy = None, await run_in_threadpool(files.parse, body.text)
    changes = writer.changes(sight.own_part(versions[-1].policy), sight.own_part(policy))
    result = Preview(version=len(versions), to=to, changes=changes, impact=None)
    try:
        if fresh:
            await gateway.view.catch_up()
        result.impact = await impact_of(policy, caller, gateway)
        result.warning = result.impact.view.message
    except Unavailable as error:
        result.warning = f"How many goals this would stop is not known. {error}"
    return result


@router.put("")
async def apply(body: NewPolicy, caller: Admin, gateway: Gateway) -> Applied:
    """Replaces the whole policy. A text with any mistake changes nothing."""
    policy = await run_in_threadpool(files.parse, body.text)
    await gateway.journal.catch_up()
    return await _replace(body, policy, body.text, None, caller, gateway)


@router.post("/rollback")
async def rollback(body: Rollback, caller: Admin, gateway: Gateway) -> Applied:
    """Puts an earlier version back, as a new version."""
    await gateway.journal.catch_up()
    versions = _versions(gateway)
    # Sent again, it must name the version that it named the first time, and not the one before that.
    first_try = gateway.history.find(body.id, PolicyApplied)
    to = _to_put_back(body.to or (first_try.restores if first_try else None), versions)
    if body.to is None:  # "the previous one" means nothing once another version has come
        body.replaces = body.replaces or len(versions)
    return await _replace(body, versions[to - 1].policy, versions[to - 1].text, to, caller, gateway)


async def apply_at_start(gateway: Services, given: tuple[Policy, str] | None) -> None:
    """Applies the file given with `--policy`, or the starter policy if there has never been one.

    A file is applied only when its text is new. Otherwise each restart would undo a later `policy apply`.
    """
    versions = _versions(gateway)
    last = next((e.text for e in reversed(versions) if e.who == GATEWAY and e.id != STARTER), None)
    if given and given[1] != last:
        await gateway.journal.append(_entry(new_id("policy"), GATEWAY, "given with --policy", *given))
    elif given and given[1] != versions[-1].text:
        log.warning("--policy has not changed since it was applied, so the policy that replaced it stays in force")
    elif not versions:
        starter = files.parse(files.STARTER), files.STARTER
        await gateway.journal.append(_entry(STARTER, GATEWAY, "no policy had been applied", *starter))


def _entry(entry_id: str, who: str, reason: str, policy: Policy, text: str) -> PolicyApplied:
    return PolicyApplied(id=entry_id, who=who, at=now_ms(), reason=reason, policy=policy, text=text)


async def _replace(
    body: Replacement, policy: Policy, text: str, restores: int | None, caller: Caller, gateway: Services
) -> Applied:
    """Records the policy, unless its text is in force or somebody has replaced the version that the caller saw."""
    history, before = gateway.history, _versions(gateway)
    entry = _entry(body.entry_id("policy"), caller.who, body.reason, policy, text)
    entry.restores, entry.replaces, entry.by_admin = restores, body.replaces, True
    changed = False
    if entry.id in history.entries:  # a repeat, or another action's id, which is refused
        await gateway.journal.append(entry, may_differ=("replaces",))
    elif body.replaces not in (None, len(before)):
        raise _overtaken(gateway)
    # After a loss of Kafka's data, applying a policy is also how an admin says that it has been dealt with.
    elif text != before[-1].text or history.loss_unanswered:
        # If another policy reaches the topic first, this entry is written but void, and no entry has its id.
        with suppress(Conflict):
            changed = bool(await gateway.journal.append(entry))
        if not changed:
            raise _overtaken(gateway)
    return Applied(**dict(await show(caller, gateway)), changed=changed)


def _overtaken(gateway: Services) -> Conflict:
    versions = _versions(gateway)
    return Conflict(
        f"Nothing was changed, since the policy is no longer the one that you saw. {versions[-1].who} has applied "
        f"version {len(versions)}: {versions[-1].reason.rstrip('.')}. Look at it, and then try again."
    )


def _versions(gateway: Services) -> list[PolicyApplied]:
    """Version 1 first. A starter that lost a race with another policy never became one."""
    applied = reversed(list(gateway.journal.all(PolicyApplied)))
    return [entry for index, entry in enumerate(applied) if index == 0 or entry.id != STARTER]


def _to_put_back(given: int | None, versions: list[PolicyApplied]) -> int:
    """The version that a rollback restores: the one given, or else the previous one.

    A second rollback goes further back, and never returns to the mistake. If version 4 put version 2 back, the previous
    one is version 1.
    """
    if given:
        return _existing(given, versions)
    original = len(versions)
    while restored := versions[original - 1].restores:
        original = restored
    if original == 1:
        others = " To put a later version back, name it." if len(versions) > 1 else ""
        raise HTTPException(409, f"The policy in force is the first that was applied, so none is before it.{others}")
    return original - 1


def _existing(number: int, versions: list[PolicyApplied]) -> int:
    if not 1 <= number <= len(versions):
        raise HTTPException(404, f"The policy has no version {number}. The latest is {len(versions)}.")
    return number


def _version(number: int, entry: PolicyApplied) -> Version:
    return Version(version=number, who=entry.who, at=entry.at, reason=entry.reason, restores=entry.restores)
