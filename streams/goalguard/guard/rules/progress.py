"""`maxBarrenRounds` and `maxRepeatedRounds`."""

from goalguard.guard.context import RESUME, RuleContext, Verdict, count
from goalguard.guard.rules.deferral import pending
from goalguard.guard.state import GoalRecord
from goalguard_schemas.reports import Round

REMEMBERED_ROUNDS = 20
POLLING_MS = 60_000


def follow(case: RuleContext, ended: Round, record: GoalRecord) -> None:
    if ended.number <= record.judged:
        return
    record.judged, record.idle = ended.number, not ended.calls
    if record.idle:
        # An agent with work pending has nothing to do but wait. Nor does an empty round end a run of repeats.
        record.barren += not any(pending(case))
    else:
        repeats = bool(ended.fingerprints) and all(fingerprint in record.seen for fingerprint in ended.fingerprints)
        record.barren = 0
        record.repeated = record.repeated + 1 if repeats and ended.tool_ms <= POLLING_MS else 0
    record.seen += " ".join(ended.fingerprints) + ";"
    if record.seen.count(";") > REMEMBERED_ROUNDS:
        record.seen = record.seen.partition(";")[2]


def judge(case: RuleContext) -> Verdict | None:
    limits, record = case.limits, case.session.goal
    if record is None:
        return None
    advice = f"The count resets when you resume. Tell the agent what to do differently, then {RESUME}."
    if limits.max_barren_rounds and record.barren >= limits.max_barren_rounds:
        return case.limit_reached(
            "no-progress",
            "maxBarrenRounds",
            {"rounds": record.barren, "limit": limits.max_barren_rounds},
            f"goalguard: {count(record.barren, 'round')} in a row made no tool call, "
            f"and maxBarrenRounds is {limits.max_barren_rounds:,}. {advice}",
        )
    if limits.max_repeated_rounds and record.repeated >= limits.max_repeated_rounds:
        return case.limit_reached(
            "repeating",
            "maxRepeatedRounds",
            {"rounds": record.repeated, "limit": limits.max_repeated_rounds},
            f"goalguard: {count(record.repeated, 'round')} in a row only repeated earlier calls, with the same "
            f"results, and maxRepeatedRounds is {limits.max_repeated_rounds:,}. {advice}",
        )
    return None


def warning(case: RuleContext) -> Verdict | None:
    """For the model, in the last round that could avoid a block."""
    limits, record = case.limits, case.session.goal
    if record is None or limits.dry_run:
        return None
    advice = "or the goal will be blocked. If it is done or cannot be done, say so with update_goal."
    if record.barren and record.barren + 1 == limits.max_barren_rounds:
        message = f"goalguard: no tool call in the last {count(record.barren, 'round')}. Act in this one, {advice}"
        return Verdict("allow", "barren-warning", "maxBarrenRounds", {"rounds": record.barren}, message)
    if record.repeated and record.repeated + 1 == limits.max_repeated_rounds:
        message = f"goalguard: you are repeating calls and getting the same results. Try something else, {advice}"
        return Verdict("allow", "repeat-warning", "maxRepeatedRounds", {"rounds": record.repeated}, message)
    return None
