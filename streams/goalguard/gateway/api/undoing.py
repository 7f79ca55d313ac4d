"""Releasing a halt, and revoking a grant or a token. Of several people who do so, only the first changes anything."""

from goalguard.gateway.services import Services
from goalguard_schemas.control import Undo


async def undo(entry: Undo, gateway: Services) -> str | None:
    """Records the entry. If an earlier one had done the same, returns a sentence that says whose that was.

    A second person's attempt is recorded too, as the audit log should show that they wanted it and why. The topic's
    order decides who was first, even between two gateways.
    """
    key = type(entry), entry.target
    first = gateway.history.undone.get(key)
    if first is None or first.who != entry.who:
        await gateway.journal.append(entry)
        first = gateway.history.undone[key]
    if first.id == entry.id:
        return None
    return f"{first.who} had already done that, so nothing was changed. Their reason: {first.reason}"
