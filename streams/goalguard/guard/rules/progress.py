"""`maxBarrenRounds` and `maxRepeatedRounds`: rounds that do nothing, and rounds that do nothing new."""

from goalguard.formats.words import count
from goalguard.guard.context import RESUME, RuleContext, Verdict
from goalguard.guard.limit import Limit
from goalguard.guard.rules import polling, waiting
from goalguard.guard.rules.steps import RepeatLimit
from goalguard_schemas.reports import Round

REMEMBERED_ROUNDS = 20
POLLING_MS = 60_000  # calls that take this long in all are taken to wait for something

_ADVICE = f"The count resets when you resume. Tell the agent what to do differently, then {RESUME}."

BARREN_ROUNDS = Limit(
    key="maxBarrenRounds",
    code="no-progress",
    label="Rounds in a row with no tool call",
    unit="rounds",
    stops="rounds",
    total=lambda session: session.rounds.barren if session.goal else None,
    explain=lambda _, used, limit: (
        f"{count(used, 'round')} in a row made no tool call, and maxBarrenRounds is {limit:,}. {_ADVICE}"
    ),
    least_suggested=3,
)

REPEATED_ROUNDS = RepeatLimit(
    key="maxRepeatedRounds",
    code="repeating",
    label="Rounds in a row that repeat earlier ones",
    unit="rounds",
    stops="rounds",
    total=lambda session: session.rounds.repeated if session.goal else None,
    explain=lambda _, used, limit: (
        f"{count(used, 'round')} in a row brought nothing new, and maxRepeatedRounds is {limit:,}. {_ADVICE}"
    ),
    least_suggested=5,
)


def update(ctx: RuleContext, ended: Round) -> None:
    """Counts a round that has just ended. Its summary comes again with each repeat of the gate."""
    window = ctx.session.rounds
    if ended.number <= window.last_counted_round:
        return
    window.last_counted_round = ended.number
    window.last_was_empty = not ended.calls
    repeats = bool(ended.fingerprints) and all(mark in window.recent_fingerprints for mark in ended.fingerprints)
    polls = repeats and (ended.polled or ended.tool_ms > POLLING_MS)
    if waiting.is_extra_round(ctx) and (window.last_was_empty or ended.watched or repeats):
        window.idle += 1
    else:
        window.idle = 0

    if window.last_was_empty:
        # The count of repeats stays as it is, or a model could dodge it by doing nothing every other round.
        # An agent with work pending has nothing to do but wait, so its empty round is not counted.
        if not waiting.pending_work(ctx):
            window.barren += 1
    else:
        window.barren = 0
        # Neither a poll nor a look at a job that still runs is a loop.
        if repeats and not polls and not window.idle:
            window.repeated += 1
        else:
            window.repeated = 0
    if polls:
        polling.note_poll(window, ended)
    elif not window.last_was_empty:
        window.poll_gap_ms = window.poll_wait_ms = 0
    window.recent_fingerprints += " ".join(ended.fingerprints) + ";"
    if window.recent_fingerprints.count(";") > REMEMBERED_ROUNDS:
        window.recent_fingerprints = window.recent_fingerprints.partition(";")[2]


def warning(ctx: RuleContext) -> Verdict | None:
    """Tells the model, in the last round that could avoid a block."""
    if ctx.limits.dry_run:
        return None
    advice = "or the goal will be blocked. If it is done or cannot be done, say so with update_goal."
    barren = BARREN_ROUNDS.used(ctx.session)
    if barren and barren + 1 == ctx.limits.max_barren_rounds:
        message = f"goalguard: no tool call in the last {count(barren, 'round')}. Act in this one, {advice}"
        return Verdict("allow", "barren-warning", BARREN_ROUNDS.key, {"rounds": barren}, message)
    repeated = REPEATED_ROUNDS.used(ctx.session)
    if repeated and repeated + 1 == ctx.limits.max_repeated_rounds:
        message = f"goalguard: you are repeating calls and getting the same results. Try something else, {advice}"
        return Verdict("allow", "repeat-warning", REPEATED_ROUNDS.key, {"rounds": repeated}, message)
    return None
