"""The guard's step while the ledger lags: gates that stay open, and leases that come late."""

from dataclasses import replace

from goalguard.guard.step import step
from goalguard.ledger.step import step as ledger_step
from goalguard_schemas.decisions import Answer
from goalguard_schemas.events import Lease
from goalguard_schemas.ledger import Claim
from tests.core.story import Story


class Lagging(Story):
    """Each lease waits in `leases` until the test feeds it."""

    def __init__(self):
        super().__init__()
        self.session, self.pool, self.leases, self.claims = None, None, [], []
        self.run("policy budgets: [{name: all, window: day, maxTokens: 1000000}]")

    def feed(self, event):
        self.session, outputs = step(self.session, event, self.history)
        for claim in (output for output in outputs if isinstance(output, Claim)):
            self.claims.append(claim)
            self.pool, made = ledger_step(self.pool, claim, self.history)
            self.leases += [lease for lease in made if isinstance(lease, Lease)]
        return [output for output in outputs if isinstance(output, Answer)]

    def gates_answered(self):
        return [answer.gate for lease in list(self.leases) for answer in self.feed(lease) if answer.gate]


def test_a_round_gate_is_answered_late_only_while_its_hold_can_still_be_on():
    assert Lagging().play("goal", "ask round", "set jobs=[j1]").gates_answered() == [2]
    for ending in ("person edits", "person pauses", "goal", "set busy=false"):
        assert Lagging().play("goal", "ask round", ending).gates_answered() == [], ending


def test_a_call_gate_outlasts_a_change_of_the_goal_but_not_its_process():
    assert Lagging().play("goal", "ask call", "person edits").gates_answered() == [2]
    story = Lagging().play("goal", "ask call")
    story.host.attach()  # within the same millisecond
    assert story.play("set busy=true").gates_answered() == []
    assert story.session.report.meter == "m2"


def test_a_lease_for_a_share_that_was_returned_is_void():
    story = Lagging().play("set busy=true", "set busy=false", "ask call")
    first, _, last = story.leases
    assert story.feed(first) == []
    assert [answer.gate for answer in story.feed(last)] == [3]


def test_a_lease_that_was_overtaken_changes_nothing():
    story = Lagging().play("set busy=true", "spend input=15k")
    older, newer = story.leases
    story.feed(newer)
    share = replace(story.session.shares["all/"])
    assert story.feed(older) == []
    assert story.session.shares["all/"] == share


def test_a_claim_that_a_lease_prompts_is_dated_now_and_a_new_allowance_restates_nothing():
    story = Lagging().play("set busy=true", "heartbeat")
    [answer] = story.feed(story.leases[0])
    assert (answer.allowance.share, answer.decision, answer.restated) == (20_000, None, False)
    story.session.shares["all/"].want = None
    story.feed(story.leases[0])
    assert [claim.at for claim in story.claims] == [story.now] * 2
