"""Unattended work stops within its limit, plus the overrun, plus one call: whatever the model does, in contact or not.

`SEEDS=0-5000` plays more than the usual few, and `SEEDS=17-18` plays again the one that failed.
"""

import os
from contextlib import closing

from tests.core.adversary import Keepers, Play

SEEDS = range(*map(int, os.environ.get("SEEDS", "0-60").split("-")))
STEPS = 500
WORTH_MEETING = {
    *("go", "wait", "refuse", "attended", "reserve"),
    *("cost-budget", "token-budget", "time-budget", "cost-budget with no goal"),
    *("alone at maxUsd", "alone at maxTokens", "alone at maxGoalMs"),
}


def test_the_promise_holds_and_no_work_is_stopped_early():
    met = set()
    with closing(Keepers()) as keepers:
        for seed in SEEDS:
            play = Play(seed, keepers)
            try:
                play.run(STEPS)
            except AssertionError as error:
                error.add_note(f"seed {seed}, after {len(play.log)} moves, the last being {play.log[-12:]}")
                raise
            met |= play.seen
    assert "SEEDS" in os.environ or met >= WORTH_MEETING, "the plays no longer reach every kind of stop"
