"""What a call costs beyond its four counts of tokens, from the gateway's rates to the guard's booking."""

from decimal import Decimal

import pytest

from goalguard.control import Control, History
from goalguard.guard.step import step
from goalguard.list_prices import of_report
from goalguard.policy import files
from goalguard_schemas.amounts import to_picos
from goalguard_schemas.events import Reported
from goalguard_schemas.ledger import Spend
from goalguard_schemas.reports import Report
from tests.gateway.test_prices import ms

SONNET, SONAR = "anthropic/claude-sonnet-4-5", "perplexity/sonar"
OWN_PRICE = "prices: {sonar: {input: 1, output: 1}, claude-sonnet-4-5: {input: 1, output: 1}}"


@pytest.mark.parametrize(
    ("usage", "calls", "policy", "usd"),
    [
        ({SONNET: (0, 0, 0, 100_000)}, {SONNET: 1}, "", "0.375"),
        ({f"{SONNET}~1h": (0, 0, 0, 100_000)}, {}, "", "0.60"),
        ({f"{SONNET}~1h": (0, 0, 0, 100_000)}, {}, OWN_PRICE, "0.20"),
        ({SONNET: (1_000, 0, 0, 0)}, {SONNET: 1, f"{SONNET}~searches": 3}, "", "0.033"),
        ({SONAR: (1_000, 0, 0, 0)}, {SONAR: 2}, "", "0.025"),
        ({SONAR: (1_000, 0, 0, 0)}, {SONAR: 2}, OWN_PRICE, "0.001"),
    ],
)
def test_one_hour_cache_writes_and_fees_are_booked_once(usage, calls, policy, usd):
    at, session, booked = ms("2026-12-01T12:00"), None, []
    for seq in 1, 2:
        report = Report(session="a", created_at=0, meter="m", seq=seq, clock=0, usage=usage, calls=calls)
        event = Reported(
            received=at, control=0, instance="i", labels={}, at=at, rates=of_report(report, at), report=report
        )
        session, outputs = step(session, event, History(Control(files.parse(policy))))
        booked += [output for output in outputs if isinstance(output, Spend)]

    [spend] = booked
    assert (spend.picos, spend.estimated) == (to_picos(Decimal(usd)), False)
    assert spend.model in (SONNET, SONAR)
