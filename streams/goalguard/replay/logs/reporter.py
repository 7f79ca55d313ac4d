"""Makes a session's levels into numbered reports, each with the list prices that a gateway would have added.

Most reports only add one model call's tokens or say that a round has begun, and judging them is most of a replay's
work. A report states totals, so such a one can be left out if the next makes up for it. That changes no decision and no
sum as long as both have the same prices, and the session is so far within its limits that no call could be refused
(`Headroom`).
"""

from typing import Any, NamedTuple

from goalguard import list_prices
from goalguard.control import Control
from goalguard.guard.rules import LIMITS
from goalguard.guard.state import SESSION_MS
from goalguard.ledger.prices import cost, fees_for, rates_for
from goalguard.replay.logs.entries import Header
from goalguard.replay.logs.names import fit
from goalguard_schemas.amounts import Buckets, Rates
from goalguard_schemas.events import Reported
from goalguard_schemas.policy import Policy
from goalguard_schemas.reports import Gate, GateKind, Report, Round

INSTANCE = "local"

Levels = dict[str, Any]  # fields of a `Report`


class Headroom:
    """Compares a session's lifetime totals with the limits on calls. No count of a limit can be higher than those."""

    def __init__(self, policy: Policy, labels: dict[str, str]) -> None:
        limits = Control(policy).terms(INSTANCE, labels).limits
        allowed = ((limit.unit, limit.allowed(limits)) for limit in LIMITS if limit.stops == "calls")
        self._allowed = [(unit, most) for unit, most in allowed if most is not None]
        self._policy, self._tokens, self._picos = policy, 0, 0

    def charge(self, model: str, tokens: Buckets, listed: dict[str, Rates]) -> None:
        self._tokens += sum(tokens)
        self._picos += cost(tokens, rates_for(model, self._policy, listed.get(model))[0])
        self._picos += fees_for(model, self._policy, listed, calls=1)

    def remains(self, age_ms: int) -> bool:
        used = {"tokens": self._tokens, "usd": self._picos, "ms": age_ms}
        return all(used.get(unit, most) < most for unit, most in self._allowed)


class _Moment(NamedTuple):
    at: int
    levels: Levels
    rates: dict[str, Rates]


class Reporter:
    """With no `headroom`, every change is reported."""

    def __init__(self, header: Header, labels: dict[str, str], headroom: Headroom | None) -> None:
        self.made: list[Reported] = []  # for the reader to take away
        self._session, self._created_at, self._labels = fit(header.id), header.created_at, labels
        self._headroom = headroom
        self._meters = self._seq = self._minted = self._began = self._sent_at = 0
        self._levels: Levels = {}
        self._unsent: _Moment | None = None
        self._may_wait = False  # the session has had something that the guard could make a goal wait for

    def attach(self, now: int) -> None:
        """Starts a new meter, as the connector does each time that the harness opens the session."""
        self._meters, self._seq, self._minted, self._levels = self._meters + 1, 0, now, {}
        self._began = self._began or now

    def report(
        self,
        now: int,
        levels: Levels,
        gate: GateKind | None = None,
        ended_round: Round | None = None,
        ended: bool = False,
    ) -> None:
        if levels == self._levels and not (gate or ended):
            return
        self._may_wait |= "jobs" in levels or (ended_round is not None and ended_round.polled)
        moment = self._move_to(now, levels)
        self._send_or_drop_unsent(moment, makes_up=gate == "round" and self._has_headroom(now))
        self._send(moment, gate, ended_round, ended)

    def report_call(self, now: int, levels: Levels, model: str, tokens: Buckets) -> None:
        """For levels in which nothing has changed but that call."""
        if levels == self._levels:
            return
        moment = self._move_to(now, levels)
        if self._headroom:
            self._headroom.charge(model, tokens, moment.rates)
        can_wait = self._has_headroom(now)
        self._send_or_drop_unsent(moment, makes_up=can_wait)
        if can_wait:
            self._unsent = moment
        else:
            self._send(moment)

    def report_round_start(self, now: int, levels: Levels) -> None:
        """For the levels just after a round gate. A wait can end at any moment, and that decision names the round."""
        if self._has_headroom(now) and not self._may_wait:
            self._unsent = self._move_to(now, levels)
        else:
            self.report(now, levels)

    def _move_to(self, now: int, levels: Levels) -> _Moment:
        if self._levels and now - self._sent_at >= SESSION_MS:
            # The guard has forgotten the session, and will take the next report's totals for ones that it has charged.
            unsent, self._unsent = self._unsent, None
            if unsent:
                self._send(unsent)
            self._send(_Moment(now, self._levels, {}))
        self._levels = levels
        return _Moment(now, levels, list_prices.of_models(levels["usage"], now, levels["last_input"]))

    def _has_headroom(self, now: int) -> bool:
        return self._headroom is not None and self._headroom.remains(now - self._began)

    def _send_or_drop_unsent(self, following: _Moment, *, makes_up: bool) -> None:
        unsent, self._unsent = self._unsent, None
        if unsent and not (makes_up and unsent.rates == following.rates):
            self._send(unsent)

    def _send(
        self, moment: _Moment, gate: GateKind | None = None, ended_round: Round | None = None, ended: bool = False
    ) -> None:
        at, levels, rates = moment
        self._seq, self._sent_at = self._seq + 1, at
        report = Report(
            session=self._session,
            created_at=self._created_at,
            meter=f"log-{self._meters}",
            seq=self._seq,
            clock=at - self._minted,
            gate=Gate(id=self._seq, kind=gate) if gate else None,
            round=ended_round,
            ended=ended,
            **levels,
        )
        self.made.append(
            Reported(received=at, control=0, instance=INSTANCE, labels=self._labels, at=at, rates=rates, report=report)
        )
