"""Every code with which the guard can stop work, by action. The scenarios check that none is missing."""

from goalguard.guard.rules import LIMITS
from goalguard_schemas.codes import AUTO_RESUMED_PAUSES

STOP_CODES = {
    "block": (*(limit.code for limit in LIMITS), "shared-budget", "halted", "operator-block"),
    "pause": (*AUTO_RESUMED_PAUSES, "operator-pause"),
    "deny": ("GOAL_QUIESCENCE_PENDING", "shared-budget"),
}
