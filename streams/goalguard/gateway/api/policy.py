"""The policy in force, and changing it."""

import logging

from fastapi import APIRouter
from starlette.concurrency import run_in_threadpool

from goalguard.clock import now_ms
from goalguard.gateway.api.access import Admin, Gateway, Viewer
from goalguard.gateway.api.bodies import Action, Reason
from goalguard.gateway.kafka.control_log import new_id
from goalguard.gateway.services import Services
from goalguard.policy import files
from goalguard_schemas.base import Model
from goalguard_schemas.control import STARTER, PolicyApplied
from goalguard_schemas.policy import Policy

log = logging.getLogger(__name__)
router = APIRouter(prefix="/v1")

GATEWAY = "gateway"  # who applies a policy at start-up


class NewPolicy(Action):
    text: str
    reason: Reason = "policy applied"


class InForce(Model):
    version: int
    policy: Policy
    text: str | None
    who: str
    at: int
    reason: str


class Applied(InForce):
    changed: bool


@router.get("/policy")
async def show(caller: Viewer, gateway: Gateway) -> InForce:
    await gateway.journal.refresh()
    found = _in_force(gateway)
    if not caller.labels:
        return found
    # The file's text, and what binds only other teams, are not this caller's to read.
    own = {
        "overrides": tuple(o for o in found.policy.overrides if caller.overlaps(o.match)),
        "budgets": tuple(b for b in found.policy.budgets if caller.overlaps(b.match)),
    }
    return found.model_copy(update={"policy": found.policy.model_copy(update=own), "text": None})


@router.put("/policy")
async def apply(body: NewPolicy, caller: Admin, gateway: Gateway) -> Applied:
    policy = await run_in_threadpool(files.parse, body.text)
    await gateway.journal.catch_up()
    before = _in_force(gateway)
    if body.text != before.text or body.id in gateway.history.entries:
        await _append(gateway, body.entry_id("policy"), caller.who, body.reason, policy, body.text)
    after = _in_force(gateway)
    return Applied(**dict(after), changed=after.version != before.version)


async def apply_at_start(gateway: Services, given: tuple[Policy, str] | None) -> None:
    """A file is applied once, or each restart would undo a later `policy apply`."""
    last = next((e.text for e in gateway.journal.all(PolicyApplied) if e.who == GATEWAY and e.id != STARTER), None)
    if given and given[1] != last:
        await _append(gateway, new_id("policy"), GATEWAY, "given with --policy", *given)
    elif given and given[1] != _in_force(gateway).text:
        log.warning("--policy has not changed since it was applied, so the policy that replaced it stays in force")
    elif not gateway.history.latest.policy_version:
        await _append(
            gateway, STARTER, GATEWAY, "no policy had been applied", files.parse(files.STARTER), files.STARTER
        )


async def _append(gateway: Services, entry_id: str, who: str, reason: str, policy: Policy, text: str) -> None:
    entry = PolicyApplied(id=entry_id, who=who, at=now_ms(), reason=reason, policy=policy, text=text)
    await gateway.journal.append(entry)


def _in_force(gateway: Services) -> InForce:
    control = gateway.history.latest
    entry = next(entry for entry in gateway.journal.all(PolicyApplied) if entry.policy is control.policy)
    return InForce(
        version=control.policy_version,
        policy=entry.policy,
        text=entry.text,
        who=entry.who,
        at=entry.at,
        reason=entry.reason,
    )
