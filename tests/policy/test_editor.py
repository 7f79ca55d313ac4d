"""A suggestion changes its limits in a policy, however that was written, and nothing else."""

import json

import pytest

from goalguard.policy import files, writer
from goalguard.policy.editor import with_limits

ROWS = {"maxUsd": "maxUsd: 7  # the most was $5", "maxGoalRounds": "maxGoalRounds: 9"}
BLOCK = """# Ours, für alle 🙂.
limits:
    maxUsd: 25  # generous
    # A comment between keys.
    retryAfterMs: 30s
overrides:
- match: {env: ci}
  limits: {maxUsd: 1, maxTokens: 2M}  # tight
- limits:
    maxUsd: 2
  match:
    team: "010"
- match: {env: ci}
  limits: {maxGoalMs: 5m, dryRun: true}

# What all may spend.
budgets:
  - {name: all, window: day, maxUsd: 200}
prices: {lab/own: {input: 0.10, output: 2}}"""
TEXTS = [
    BLOCK,
    files.STARTER,
    json.dumps(json.loads(files.parse(BLOCK).to_json())),
    "",
    "---\nlimits:\n  maxUsd: 3\n...\n",
    "  limits:\n    maxUsd: 3",
    "# Nothing yet.",
    "limits:\noverrides:\nbudgets: [{name: a, window: day, maxUsd: 1}]",
    "limits: {maxUsd: 3,\n  maxDeferMs: null}\noverrides: []",
    "overrides: [{match: {env: ci}, limits: {maxTokens: 5}}]",
    "limits: &all {maxUsd: 3}\noverrides:\n  - match: {env: ci}\n    limits: *all",
]


@pytest.mark.parametrize("text", TEXTS, ids=range(len(TEXTS)))
@pytest.mark.parametrize("match", [{}, {"env": "ci"}, {"team": "010"}, {"team": "a: b", "env": "no"}], ids=str)
def test_only_those_limits_change(text, match):
    edited = with_limits(text, match, ROWS)

    place = f"overrides{writer.show('', match)}" if match else "limits"
    changes = writer.changes(files.parse(text), files.parse(edited))
    assert {change.key: change.after for change in changes} == {f"{place}.maxUsd": "$7", f"{place}.maxGoalRounds": "9"}
    assert with_limits(edited, match, ROWS) == edited


def test_the_other_lines_stay_as_they_were_written():
    lost = set(BLOCK.splitlines()) - set(with_limits(BLOCK, {}, ROWS).splitlines())

    assert lost == {"    maxUsd: 25  # generous"}


def test_an_override_that_is_a_trial_takes_the_limits_and_stays_a_trial():
    text = "overrides:\n- match: {env: ci}\n  limits: {maxUsd: 10, dryRun: true}"

    [trial] = files.parse(with_limits(text, {"env": "ci"}, ROWS)).overrides

    assert (trial.limits.max_usd, trial.limits.dry_run) == (7, True)


def test_an_override_that_makes_every_limit_a_dry_run_is_left_alone():
    text = "overrides:\n- match: {env: ci}\n  limits: {dryRun: true}"

    assert files.parse(with_limits(text, {"env": "ci"}, ROWS)).overrides[0] == files.parse(text).overrides[0]
