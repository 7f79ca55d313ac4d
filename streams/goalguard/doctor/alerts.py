"""Checks the alert URLs. It sends nothing: that is for `goalguard alerts test`."""

from goalguard.doctor.finding import Finding
from goalguard.settings import Settings
from goalguard.worker.alerts.destinations import destinations


def check(settings: Settings) -> list[Finding]:
    names = "; ".join(destination.describe() for destination in destinations(settings))
    return [Finding("alerts", "ok", f"Well formed: {names}. `goalguard alerts test` tries them.")] if names else []
