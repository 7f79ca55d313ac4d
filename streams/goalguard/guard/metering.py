"""Turns a meter's cumulative totals into charges, each made once and at the price of its time."""

from goalguard.guard.context import RuleContext
from goalguard.guard.state import SESSION_MS, Charge, Meter, Session, Slice
from goalguard.ledger.prices import cost, fees_for, rates_for, rates_of
from goalguard.ledger.windows import HOUR, bounds
from goalguard_schemas.amounts import NO_TOKENS, NOTHING, Amount, Buckets, less, plus
from goalguard_schemas.events import Reported
from goalguard_schemas.ledger import Alert, Spend
from goalguard_schemas.marks import unmarked
from goalguard_schemas.reports import ESTIMATED, MAX_MODELS, SEARCHES

MAX_METERS = 32
FIRST_CALL_TOKENS = 20_000


def open_meter(session: Session, event: Reported) -> Meter | None:
    """The record of the report's meter, made if need be. None if the report is older than one already seen."""
    report, totals = event.report, session.tokens
    meter = totals.meters.get(report.meter)
    if meter:
        return meter if report.seq >= meter.seq else None
    if totals.evicted_until and event.at <= totals.evicted_until:
        return None  # it may be from a meter that was dropped, whose totals would then be charged again
    if len(totals.meters) >= MAX_METERS:
        oldest = next(name for name in totals.meters if name != session.report.meter)
        totals.evicted_until = max(totals.evicted_until, totals.meters.pop(oldest).at)
    meter = totals.meters[report.meter] = Meter()
    if report.seq > 1 and event.at - report.clock <= session.epoch - SESSION_MS:
        # The meter has outlived an earlier record of this session, which was charged for these totals.
        meter.usage, meter.tokens = dict(report.usage), sum(map(sum, report.usage.values()))
        meter.calls = dict(report.calls)
    return meter


def charge(ctx: RuleContext, meter: Meter, event: Reported) -> Amount:
    """Books whatever the report's totals add to the meter's, and returns it."""
    meter.seq, meter.at = event.report.seq, event.at
    charged = NOTHING
    for model, now in event.report.usage.items():
        was = meter.usage.get(model, NO_TOKENS)
        if now == was or (model not in meter.usage and len(meter.usage) >= 2 * MAX_MODELS):
            continue
        more = less(now, was)
        if any(more):
            meter.usage[model] = plus(was, more)
            calls, searches = _more_calls(meter, event, model), _more_calls(meter, event, model + SEARCHES)
            charged += _book(ctx, event, model, more, calls, searches)
    goal = event.report.goal
    if goal and goal.phase == "complete" and not event.report.busy:
        ctx.session.tokens.finished_goal = goal.id
    if charged:
        meter.tokens += charged.tokens
        ctx.session.tokens.total += charged
    ctx.session.tokens.call_size = event.report.last_call or ctx.session.tokens.call_size
    return charged


def rate(ctx: RuleContext) -> Amount:
    """Some tokens with what they would cost now. Before any charge, a guess at a first call, at the fallback price."""
    last = ctx.session.tokens.last_charge
    if last is None:
        return Amount(1, rates_of(ctx.terms.policy.fallback_price)[0]) * FIRST_CALL_TOKENS
    return last.worth


def reprice_last_charge(ctx: RuleContext) -> None:
    """Under a new policy. Otherwise a wrong price would go on blocking the goal after it was put right."""
    last, terms = ctx.session.tokens.last_charge, ctx.terms
    if last is not None and last.policy != terms.policy_version:
        rates, _ = rates_for(last.model, terms.policy, last.listed)
        last.worth, last.policy = Amount(last.worth.tokens, cost(last.tokens, rates)), terms.policy_version


def _more_calls(meter: Meter, event: Reported, name: str) -> int:
    more = max(event.report.calls.get(name, 0) - meter.calls.get(name, 0), 0)
    if more:
        meter.calls[name] = event.report.calls[name]
    return more


def _book(ctx: RuleContext, event: Reported, model: str, tokens: Buckets, calls: int, searches: int) -> Amount:
    session = ctx.session
    rates, unpriced = rates_for(model, ctx.terms.policy, event.rates.get(model))
    name = unmarked(model)
    estimated = unpriced or model.endswith(ESTIMATED)
    picos = cost(tokens, rates) + fees_for(model, ctx.terms.policy, event.rates, calls, searches)
    hour = event.at - event.at % HOUR
    goal, repo = _goal_to_book(session, event), session.labels.get("repo")
    part = session.tokens.slices.get(model)
    if part is None or (part.hour, part.estimated, part.goal, part.repo) != (hour, estimated, goal, repo):
        if len(session.tokens.slices) >= MAX_MODELS:
            session.tokens.slices.clear()
        session.tokens.slice_count += 1
        part = session.tokens.slices[model] = Slice(session.tokens.slice_count, hour, estimated, goal, repo)
        session.tokens.estimated |= estimated
        if unpriced:
            _alert_unpriced(ctx, name, event.at)
    part.tokens = plus(part.tokens, tokens)
    part.picos += picos
    part.calls += calls
    ctx.outputs.append(
        Spend(
            key=f"{session.key}/{session.epoch}.{part.number}",
            session=session.key,
            instance=session.instance,
            labels=session.labels,
            model=name,
            hour=hour,
            at=event.at,
            tokens=part.tokens,
            picos=part.picos,
            calls=part.calls,
            goal=goal,
            estimated=estimated,
        )
    )
    worth, last_call = Amount(sum(tokens), picos), event.report.last_call
    # A title or a compaction leaves `last_call` as it was, and its rate says nothing of the next step's.
    if (
        session.tokens.last_charge is None
        or worth.tokens == last_call
        or worth.tokens > last_call != session.tokens.call_size
    ):
        session.tokens.last_charge = Charge(model, tokens, event.rates.get(model), worth, ctx.terms.policy_version)
    return worth


def _goal_to_book(session: Session, event: Reported) -> str | None:
    """The reply with which the model ends a completed goal is still a part of that goal's cost."""
    goal = event.report.goal
    return goal.id if goal and goal.id != session.tokens.finished_goal else None


def _alert_unpriced(ctx: RuleContext, model: str, at: int) -> None:
    """Only where dollars decide something: once in the window of the first dollar budget, and once a day at most."""
    budget = next((budget for budget in ctx.terms.budgets if budget.max_usd), None)
    if budget is None and ctx.limits.max_usd is None:
        return
    start, _ = bounds("day", "UTC", at)
    if budget and budget.window != "hour":
        start, _ = bounds(budget.window, budget.time_zone, at)
    price = ctx.terms.policy.fallback_price
    ctx.outputs.append(
        Alert(
            key=f"unpriced/{model}/{start}",
            kind="unpriced-model",
            at=ctx.session.now,
            title=f"No price is known for {model}",
            message=f"It is charged at the fallback of ${price.input} a million input tokens and ${price.output} "
            "a million output tokens, and marked as estimated. Give its price under `prices` in the policy.",
        )
    )
