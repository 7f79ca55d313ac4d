"""The decision codes that both the guard and the connector act on. A limit's own code is declared with the limit."""

# Waits for the goal's background work.
WORK_PAUSES = ("jobs-pending", "subagents-pending")
# Waits that only time ends.
TIMED_PAUSES = ("polling", "provider-error")
# Every pause that goalguard lifts by itself. People see these as "waiting".
AUTO_RESUMED_PAUSES = (*WORK_PAUSES, *TIMED_PAUSES, "budget-wait", "out-of-contact")
