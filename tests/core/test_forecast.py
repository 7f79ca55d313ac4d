"""When a pool runs out, and the bounds of a window."""

from datetime import datetime

import pytest

from goalguard.ledger.forecast import is_spent, runs_out_at
from goalguard.ledger.windows import HOUR, MINUTE, bounds
from goalguard_schemas.amounts import Amount
from goalguard_schemas.control import Grant
from tests.core.test_ledger import MIDNIGHT, Ledger


@pytest.mark.parametrize(
    ("spent", "hourly", "grants", "minutes"),
    [
        pytest.param(100, 50, [], 120, id="at the rate"),
        pytest.param(100, 0, [], None, id="nothing is being spent"),
        pytest.param(100, 4, [], None, id="the reset comes first"),
        pytest.param(203, 0, [], 0, id="spent"),
        pytest.param(203, 0, [(500, 1)], 60, id="when the grant expires"),
        pytest.param(200, 1000, [(500, 1)], 30, id="before the grant expires"),
        pytest.param(100, 50, [(500, 1)], 120, id="a grant that is not needed"),
        pytest.param(250, 10, [(100, 9), (500, 1)], 300, id="between two expiries"),
        pytest.param(203, 0, [(500, 30)], None, id="a grant that outlasts the window"),
    ],
)
def test_when_a_pool_of_200_runs_out(spent, hourly, grants, minutes):
    ledger = Ledger(max_tokens=200)
    for tokens, hours in grants:
        ledger.enter(Grant, pool="b/", amount=Amount(tokens), expires=MIDNIGHT + hours * HOUR)
    ledger.claim("a", spent=spent)

    at = runs_out_at(ledger.balance(MIDNIGHT), Amount(hourly), ledger.history.latest.grants_of("b/", MIDNIGHT))

    assert (at and (at - MIDNIGHT) / MINUTE) == minutes


@pytest.mark.parametrize(
    ("zone", "time", "start"),
    [
        ("UTC", "2026-03-04T09:59:59Z", "2026-03-04T09:00Z"),
        ("Asia/Kathmandu", "2026-03-04T09:10+05:45", "2026-03-04T09:00+05:45"),
        ("America/New_York", "2026-11-01T01:30-04:00", "2026-11-01T01:00-04:00"),
        ("America/New_York", "2026-11-01T01:30-05:00", "2026-11-01T01:00-05:00"),
    ],
)
def test_an_hour_is_that_of_the_local_clock_even_when_it_comes_twice(zone, time, start):
    at, first = (int(datetime.fromisoformat(text).timestamp()) * 1000 for text in (time, start))
    assert bounds("hour", zone, at) == (first, first + HOUR)


def test_an_hourly_budget_refuses_and_has_room_again_on_the_hour():
    ledger = Ledger(window="hour", max_tokens=100)
    ledger.now += 59 * MINUTE
    assert ledger.claim("a", 10, spent=100, lasts=HOUR)["a"].room == "spent"
    assert ledger.tick(MINUTE)["a"].room == "yes"


@pytest.mark.parametrize(
    ("time", "first", "following"),
    [("2026-12-31T23:59Z", "2026-12-01", "2027-01-01"), ("2028-02-29T12:00Z", "2028-02-01", "2028-03-01")],
)
def test_a_month_ends_where_the_next_begins(time, first, following):
    def instant(text):
        return int(datetime.fromisoformat(text).timestamp()) * 1000

    assert bounds("month", "UTC", instant(time)) == (instant(f"{first}T00:00Z"), instant(f"{following}T00:00Z"))


@pytest.mark.parametrize(
    ("spent", "refusing", "shown_as_spent"),
    [(100, False, True), (99, False, False), (80, True, True), (79, True, False)],
)
def test_a_low_pool_that_refuses_calls_is_shown_as_spent(spent, refusing, shown_as_spent):
    ledger = Ledger(max_tokens=100)
    ledger.claim("a", spent=spent)
    assert is_spent(ledger.balance(), refusing) == shown_as_spent
