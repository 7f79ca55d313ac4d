"""Choosing instances by label, for a halt or for an order to many goals."""

from collections.abc import Mapping
from difflib import get_close_matches

from fastapi import HTTPException

from goalguard.auth import Caller
from goalguard.gateway.services import Services

MAX_LISTED = 20


def within(labels: Mapping[str, str], caller: Caller) -> dict[str, str]:
    """The labels with the caller's own, so that they choose nothing of another team's."""
    if not caller.overlaps(labels):
        raise HTTPException(403, f"Your token covers only {caller.reach}.")
    return {**labels, **caller.labels}


async def no_match(labels: Mapping[str, str], caller: Caller, gateway: Services) -> str:
    """Says that the labels match nothing, and which ones the caller's instances do have, the likeliest first."""
    members = await gateway.roster.members(caller.labels)
    pairs = {f"{name}={value}" for member in members for name, value in member.labels.items()}
    if "instance" in labels:
        pairs |= {f"instance={member.instance}" for member in members}
    if not pairs:
        return "Matches no instance. None with a label has connected in the last day."
    typed = [f"{name}={value}" for name, value in labels.items()]
    meant = [pair for text in typed if text not in pairs for pair in get_close_matches(text.lower(), pairs, 3)]
    listed = list(dict.fromkeys(meant + sorted(pairs)))
    more = f", and {len(listed) - MAX_LISTED:,} more" if len(listed) > MAX_LISTED else ""
    return f"Matches no instance. The labels that exist are: {', '.join(listed[:MAX_LISTED])}{more}."
