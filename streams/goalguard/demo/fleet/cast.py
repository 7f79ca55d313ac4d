"""The demo's fleet: its teams, its kinds of host and its policy."""

from dataclasses import replace

from goalguard.demo.fleet.fleet import HELLO, Fleet
from goalguard.demo.fleet.habits import Habits

TEAM_USD = 200
# How much of its day's budget each team has spent when the demo starts. The first runs out within minutes.
TEAMS = {
    "payments": 0.998,
    "search": 0.83,
    "data": 0.66,
    "checkout": 0.57,
    "platform": 0.49,
    "mobile": 0.42,
    "identity": 0.35,
    "growth": 0.28,
    "billing": 0.22,
    "support": 0.16,
    "security": 0.11,
    "docs": 0.05,
}

POLICY = f"""\
limits:
  maxBarrenRounds: 3
  maxRepeatedRounds: 3
  maxRepeatedSteps: 6
  maxUnattendedRounds: 40
  maxUsd: 5
overrides:
  - match: {{env: ci}}
    limits: {{maxGoalRounds: 14, maxTokens: 2M, maxDeferMs: 2m}}
budgets:
  - name: team-daily
    per: team
    window: day
    maxUsd: {TEAM_USD}
  - name: ci-weekly
    match: {{env: ci}}
    window: week
    maxTokens: 20000M
"""

_LAPTOP = Habits(
    idle_s=(0, 20),
    rounds=(5, 40),
    call_s=(2, 9),
    call_tokens=(15_000, 160_000),
    job_chance=0.12,
    job_s=(15, 240),
    child_chance=0.06,
    stall_chance=0.08,
    person_s=(40, 400),
    away_s=(60, 300),
)
_CI = replace(_LAPTOP, idle_s=(0, 6), rounds=(2, 16), call_s=(1.5, 6), job_s=(10, 150), stall_chance=0.2, person_s=None)
_SERVER = replace(_LAPTOP, sessions=2, rounds=(20, 120), child_chance=0.15, person_s=None)
# Each team's hosts, in turn: the start of a name, its `env` label, its harness profile and its habits.
_HOSTS = (
    ("laptop", "dev", "web", _LAPTOP),
    ("runner", "ci", "sdk", _CI),
    ("laptop", "dev", "web", _LAPTOP),
    ("server", "prod", "sdk", _SERVER),
    ("runner", "ci", "sdk", _CI),
)
OUTDATED_EVERY = 41

# A script that starts goal after goal, each with a huge context on the dearest model. No goal reaches its own limit.
RUNAWAY_TEAM = "docs"
RUNAWAY_AFTER_S = 60
_RUNAWAY = Habits(
    sessions=2,
    rounds=(8, 12),
    call_s=(2, 4),
    call_tokens=(550_000, 750_000),
    models=("deepseek-official/deepseek-v4-pro",),
    job_chance=0,
    child_chance=0,
    stall_chance=0,
    person_s=None,
)


def enlist(fleet: Fleet, instances: int) -> None:
    teams = list(TEAMS)
    for number in range(instances):
        turn, team = divmod(number, len(teams))
        kind, env, profile, habits = _HOSTS[turn % len(_HOSTS)]
        hello = HELLO.model_copy(update={"profile": profile})
        if (number + 1) % OUTDATED_EVERY == 0:
            hello.connector = "0.0.9"
        fleet.add(f"{teams[team]}-{kind}-{turn + 1:02d}", {"team": teams[team], "env": env}, habits, hello)


def start_runaway(fleet: Fleet) -> None:
    """Adds the runaway's hosts: enough of them to be noticed in a fleet of this size."""
    for number in range(1, 3 + len(fleet.instances) // 80):
        fleet.add(f"{RUNAWAY_TEAM}-batch-{number:02d}", {"team": RUNAWAY_TEAM, "env": "batch"}, _RUNAWAY).start()
