"""The running parts of one gateway, as its routes see them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from goalguard.control import History
    from goalguard.gateway.journal import Journal
    from goalguard.gateway.probe import Probe
    from goalguard.gateway.roster import Roster
    from goalguard.gateway.switchboard import Switchboard
    from goalguard.gateway.writer import Writer
    from goalguard.settings import Settings
    from goalguard.views.model import ReadModel


@dataclass(frozen=True)
class Parts:
    settings: Settings
    secret: str
    history: History
    journal: Journal
    writer: Writer
    switchboard: Switchboard
    roster: Roster
    probe: Probe
    view: ReadModel
