"""The ledger's step at its edges, fed claims directly."""

from collections import Counter
from copy import copy
from decimal import Decimal
from itertools import product

import pytest

from goalguard.control import UNLABELLED, History
from goalguard.ledger import leases, state
from goalguard.ledger.balance import Balance, balance_of, pool_labels
from goalguard.ledger.pool_clock import SETTLE_MS
from goalguard.ledger.state import Account, Pool, PoolTotals
from goalguard.ledger.step import step, wake_at
from goalguard.ledger.windows import DAY, HOUR, MINUTE, QUARTER
from goalguard_schemas import control
from goalguard_schemas.amounts import NOTHING, Amount
from goalguard_schemas.events import Lease, Tick
from goalguard_schemas.ledger import Alert, Claim, Want
from goalguard_schemas.policy import Budget, Policy

MIDNIGHT = 1_798_761_600_000  # 1 January 2027
PICO = Decimal("1e-12")


class Ledger:
    def __init__(self, **budget):
        self.history, self.pool, self.now = History(), None, MIDNIGHT
        self.numbers, self.totals = Counter(), {}
        self.budget(**budget)

    def enter(self, kind, **fields):
        version = self.history.version + 1
        self.history.add(version, kind(id=f"e{version}", who="ops", at=self.now, reason="", **fields))

    def budget(self, window="day", **limits):
        self.enter(control.PolicyApplied, policy=Policy(budgets=[Budget(name="b", window=window, **limits)]), text="")

    def claim(self, session, call=None, *, spent=0, at=None, epoch=1, lasts=MINUTE, **want):
        """Returns the leases, by session. A number is so many tokens at no cost."""
        call, spent = (Amount(amount) if isinstance(amount, int) else amount for amount in (call, spent))
        self.numbers[session] += 1
        total = self.totals[session] = self.totals.get(session, NOTHING) + spent
        wanted = Want(call=call, expires=self.now + lasts, **want) if call else None
        fields = {"session": session, "epoch": epoch, "number": self.numbers[session], "want": wanted}
        return self.feed(Claim, total=total, charged=spent, at=at or self.now, **fields)

    def tick(self, after=0):
        self.now += after
        return self.feed(Tick)

    def feed(self, kind, **fields):
        record = kind(key="b/", received=self.now, control=self.history.version, **fields)
        self.pool, outputs = step(self.pool, record, self.history)
        self.alerts = [output.kind for output in outputs if isinstance(output, Alert)]
        return {output.key: output for output in outputs if isinstance(output, Lease)}

    def wait(self, span):
        """Time passes with a tick every hour, so the clock makes no jump."""
        for start in range(0, span, HOUR):
            self.tick(min(HOUR, span - start))

    def balance(self, at=None):
        return balance_of(self.pool.totals, self.history.latest, at or self.now)


def test_a_share_has_a_call_for_each_25_that_are_free_for_each_session():
    assert Ledger(max_tokens=1000).claim("a", 10)["a"].up_to.tokens == 40
    assert Ledger(max_tokens=1000).claim("a", 10, in_flight=1)["a"].up_to.tokens == 10 + 30
    ledger = Ledger(max_tokens=1040)
    ledger.claim("a", 10)
    assert ledger.claim("b", 10)["b"].up_to.tokens == 20


def test_a_share_is_cut_back_once_it_is_over_twice_what_smaller_calls_need():
    ledger = Ledger(max_tokens=10**6)
    ledger.claim("a", 100)
    assert ledger.claim("a", 50) == {}
    assert ledger.claim("a", 49)["a"].up_to.tokens == 49 * leases.MAX_CALLS


def test_a_call_must_fit_in_both_units():
    ledger = Ledger(max_tokens=100, max_usd=100 * PICO)
    assert ledger.claim("a", Amount(101, 1))["a"].room == ledger.claim("b", Amount(1, 101))["b"].room == "spent"


def test_a_guess_takes_the_last_picodollar_and_no_more():
    for left in (1, 7):
        lease = Ledger(max_usd=left * PICO).claim("a", Amount(10, 1000), guess=True)["a"]
        assert (lease.room, lease.up_to.picos) == ("yes", left)


def test_the_queue_is_stirred_exactly_where_an_answer_would_change():
    units = {"max_tokens": 9}, {"max_usd": 9}, {"max_tokens": 9, "max_usd": 9}
    budgets = [Budget(name="b", window="day", **limits) for limits in units]
    lefts, helds = [Amount(*pair) for pair in product((0, 1, 2, 3), repeat=2)], (NOTHING, Amount(1, 0), Amount(1, 1))
    calls = Amount(1, 0), Amount(1, 1), Amount(2, 1), Amount(1, 2)
    wants = [Want(call=call, guess=guess, expires=1) for call in calls for guess in (False, True)]
    for budget, left, held, want, room in product(budgets, lefts, helds, wants, ("held", "spent")):
        account = Account("a", 1, NOTHING, NOTHING, want=want, room=room)
        pool = Pool(PoolTotals("b/", leased=held, wanting=1), queue={"a": copy(account)})
        at = Balance(budget, pool.totals, 0, 0, 1, NOTHING, NOTHING, left)
        stirred = bool(list(leases.waiters_to_recheck(pool, at)))
        leases.allot(pool, account, want, at)
        assert stirred == (account.room != room), (budget, left, held, want, room)


def test_a_waiting_session_hears_of_each_change_and_of_nothing_else():
    ledger = Ledger(max_tokens=100)
    ledger.claim("holder", 60)
    assert ledger.claim("waiter", 50, in_flight=1)["waiter"].room == "held"
    assert ledger.tick() == {}
    list(state.take_changed_rows(ledger.pool))
    assert ledger.claim("other", spent=51)["waiter"].room == "spent"
    assert "b/\nwaiter" in dict(state.take_changed_rows(ledger.pool))
    ledger.enter(control.Grant, pool="b/", amount=Amount(120), expires=ledger.now + 1000)
    assert ledger.claim("holder", 60)["waiter"].room == "yes"
    assert wake_at(ledger.pool) == ledger.now + 1000


def test_a_lease_that_ends_now_gets_no_share_and_a_returned_one_has_no_end():
    ledger = Ledger(max_tokens=100)
    assert ledger.claim("a", 10, lasts=0)["a"].up_to == NOTHING
    assert ledger.claim("a")["a"].expires == 0


def test_a_session_whose_record_began_again_holds_only_its_new_share():
    ledger = Ledger(max_tokens=100)
    ledger.claim("a", 10)
    ledger.claim("a", 20, epoch=2)
    assert (ledger.pool.totals.leased.tokens, ledger.pool.totals.wanting) == (20, 1)


def test_a_renewed_lease_gets_the_whole_grace_again():
    ledger = Ledger(max_tokens=100)
    ledger.claim("a", 10)
    ledger.tick(MINUTE)
    ledger.tick(10_000)
    ledger.claim("a", 10)
    ledger.tick(1000)
    assert wake_at(ledger.pool) == ledger.now + 59_000
    for after in (59_000, 10_000, 10_000, 9_999):
        ledger.tick(after)
    assert ledger.pool.totals.leased.tokens == 10
    ledger.tick(1)
    assert ledger.pool.totals.leased == NOTHING


def test_a_pool_spent_to_the_last_token_alerts_though_it_refused_nothing():
    ledger = Ledger(max_tokens=100)
    ledger.claim("a", spent=100)
    assert ledger.alerts == ["budget-80", "budget-100"]
    assert wake_at(ledger.pool) == ledger.now + HOUR


def test_a_window_holds_its_first_millisecond_and_not_that_of_the_next():
    ledger = Ledger(max_tokens=1000)
    ledger.claim("a", spent=1)
    ledger.claim("a", spent=20, at=MIDNIGHT + DAY)
    ledger.enter(control.Correction, pool="b/", amount=Amount(300), within=MIDNIGHT)
    assert (ledger.balance().spent.tokens, ledger.balance(MIDNIGHT + DAY).spent.tokens) == (301, 20)
    ledger.tick(DAY)
    assert ledger.balance(MIDNIGHT).spent.tokens == 301


def test_spend_is_kept_by_the_quarter_for_two_days_and_by_the_day_for_32():
    ledger = Ledger(max_tokens=10**6, window="month")
    ledger.claim("a", spent=1, at=MIDNIGHT + QUARTER)
    ledger.wait(2 * DAY + QUARTER)
    assert list(ledger.pool.totals.spend) == [MIDNIGHT + QUARTER]
    ledger.tick(1)
    assert list(ledger.pool.totals.spend) == [MIDNIGHT]
    ledger.now = MIDNIGHT + 32 * DAY - SETTLE_MS
    ledger.claim("a")
    ledger.wait(SETTLE_MS)
    ledger.claim("a", spent=1)
    ledger.tick()
    assert list(ledger.pool.totals.spend) == [MIDNIGHT, ledger.now]
    ledger.tick(1)
    assert MIDNIGHT not in ledger.pool.totals.spend


def test_the_queue_keeps_its_order_when_another_worker_takes_over():
    ledger = Ledger(max_tokens=100)
    for session in "holder", "z", "a", "m":
        ledger.claim(session, 100)
    stored = dict(sorted(state.take_changed_rows(ledger.pool)))
    assert list(state.restore(stored)["b/"].queue) == ["z", "a", "m"]


@pytest.mark.parametrize(
    ("per", "scope", "labels"),
    [
        (None, "", {}),
        ("team", "payments", {"team": "payments"}),
        ("team", UNLABELLED, {}),
        ("instance", "laptop", {"instance": "laptop"}),
        ("session", "laptop/main/1", {"instance": "laptop"}),
    ],
)
def test_a_pool_is_known_by_the_labels_that_all_its_sessions_carry(per, scope, labels):
    budget = Budget(name="ci", window="day", max_tokens=1, match={"env": "ci"}, per=per)
    assert pool_labels(budget, scope) == {"env": "ci"} | labels
