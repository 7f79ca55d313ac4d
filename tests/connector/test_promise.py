"""The two promises, against an adversary.

`SEEDS=0-5000` plays more than the usual few, and `SEEDS=17-18` plays again the one that failed.
"""

import os

from tests.connector.adversary import Crowd, Play

STEPS = 500


def play(game, node, usual_seeds, worth_meeting):
    met = set()
    for seed in range(*map(int, os.environ.get("SEEDS", f"0-{usual_seeds}").split("-"))):
        played = game(seed, node)
        try:
            played.run(STEPS)
        except AssertionError as error:
            error.add_note(f"seed {seed}, after {len(played.log)} moves, the last being {played.log[-12:]}")
            raise
        met |= played.seen
    if "SEEDS" not in os.environ:
        assert worth_meeting - met == set(), "the games no longer reach every kind of stop"


def test_unattended_work_stops_within_its_limit_its_overrun_and_one_call_and_never_early(node):
    verdicts = {"go", "answer", "refuse", "yield", "void", "reserve"}
    blocks = {"cost-budget", "token-budget", "time-budget", "cost-budget with no goal"}
    play(Play, node, 60, verdicts | blocks | {"alone at maxUsd", "alone at maxTokens", "alone at maxGoalMs"})


def test_no_call_begins_once_a_budget_is_passed_by_two_percent(node):
    answers = {"answer under shared-budget", "answer under halted", "answer under token-budget"}
    play(Crowd, node, 15, answers | {"refuse under shared-budget"})
