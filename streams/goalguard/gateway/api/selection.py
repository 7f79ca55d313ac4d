"""Keeps a request within the caller's labels: the instances that it acts on, and the past actions that it reads."""

import re
from collections.abc import Mapping
from typing import Annotated

from fastapi import HTTPException
from pydantic import BeforeValidator

from goalguard.auth import Caller
from goalguard.control import Control
from goalguard.formats.words import some_of
from goalguard.gateway.api import pools
from goalguard.gateway.services import Services
from goalguard.views.sight import Sight
from goalguard.views.slices import likeliest, slices
from goalguard_schemas.base import Labels
from goalguard_schemas.control import OrderGiven, Requested

MAX_LISTED = 20
MAX_TYPED_CHARS = 4000


def _read_labels(given: object) -> object:
    """Labels may come as a person typed them: pairs, apart by commas or spaces. A value may hold both."""
    if not isinstance(given, str) or len(given) > MAX_TYPED_CHARS:
        return given
    labels: dict[str, str] = {}
    for pair in filter(None, re.split(r"[\s,](?=[A-Za-z][\w.-]*\s*=)", given.strip())):
        name, _, value = (part.strip() for part in pair.rstrip(", ").partition("="))
        if not value or labels.setdefault(name, value) != value:
            raise ValueError("write them like team=payments, env=ci, with one value for each name")
    return labels


TypedLabels = Annotated[Labels, BeforeValidator(_read_labels)]


def within(labels: Mapping[str, str], caller: Caller) -> dict[str, str]:
    """The labels with the caller's own, so that they choose nothing of another team's."""
    if not caller.overlaps(labels):
        raise HTTPException(403, f"Your token covers only {caller.reach}.")
    return {**labels, **caller.labels}


async def sight_of(caller: Caller, gateway: Services) -> Sight:
    """What the caller may read of the policy and of operators' actions."""
    hosts = await gateway.roster.within(caller.labels) if caller.labels else dict[str, Labels]()

    def owns_pool(key: str, control: Control) -> bool:
        return pools.owned(key, caller, gateway, control)

    def owns_session(entry: Requested | OrderGiven) -> bool:
        if isinstance(entry, Requested):
            return caller.sees(entry.labels)
        return not caller.labels or entry.session.partition("/")[0] in hosts

    return Sight(caller.labels, gateway.history, hosts.items(), owns_pool, owns_session, caller.role == "admin")


async def no_match(labels: Mapping[str, str], caller: Caller, gateway: Services) -> str:
    """Says that the labels match nothing, and which ones the caller's instances do have, the likeliest first."""
    pairs = set[str]()
    async for members in slices(await gateway.roster.members(caller.labels)):
        pairs.update(f"{name}={value}" for member in members for name, value in member.labels.items())
        if "instance" in labels:
            pairs.update(f"instance={member.instance}" for member in members)
    if not pairs:
        return "Matches no instance. None with a label has connected in the last day."
    typed = [f"{name}={value}" for name, value in labels.items()]
    meant = [pair for text in typed if text not in pairs for pair in await likeliest(text.lower(), pairs, 3)]
    listed = list(dict.fromkeys(meant + sorted(pairs)))
    return f"Matches no instance. The labels that exist are: {some_of(listed, MAX_LISTED)}."
