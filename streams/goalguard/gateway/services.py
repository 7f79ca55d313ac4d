"""The running parts of one gateway, as its routes see them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from goalguard.control import History
    from goalguard.gateway.kafka.control_log import ControlLog
    from goalguard.gateway.kafka.data_loss import LossWatch
    from goalguard.gateway.kafka.probe import Probe
    from goalguard.gateway.kafka.writer import Writer
    from goalguard.gateway.sockets.answer_router import AnswerRouter
    from goalguard.gateway.trust.issuer import Issuer
    from goalguard.settings import Settings
    from goalguard.views.model import ReadModel
    from goalguard.views.roster import Roster


@dataclass(frozen=True)
class Services:
    settings: Settings
    history: History
    journal: ControlLog
    writer: Writer
    router: AnswerRouter
    roster: Roster
    probe: Probe
    view: ReadModel
    losses: LossWatch
    issuers: dict[str, Issuer]  # by address
