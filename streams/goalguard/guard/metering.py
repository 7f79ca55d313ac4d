"""Turns a meter's cumulative totals into charges, each made once and at the price of its time."""

from goalguard.guard.context import RuleContext
from goalguard.guard.state import SESSION_MS, Charge, Meter, Session, Slice
from goalguard.ledger.prices import cost, rates_for, rates_of
from goalguard.ledger.windows import HOUR, bounds
from goalguard_schemas.amounts import NOTHING, Amount, Buckets
from goalguard_schemas.events import Reported
from goalguard_schemas.ledger import Alert, Spend
from goalguard_schemas.reports import MAX_MODELS

MAX_METERS = 32
FIRST_CALL_TOKENS = 20_000
_UNUSED = (0, 0, 0, 0)


def meter_for(session: Session, event: Reported) -> Meter | None:
    """None if the report is older than one already seen."""
    report = event.report
    if meter := session.meters.get(report.meter):
        return meter if report.seq >= meter.seq else None
    if session.forgotten and event.at <= session.forgotten:
        return None
    if len(session.meters) >= MAX_METERS:
        oldest = next(name for name in session.meters if name != session.report.meter)
        session.forgotten = max(session.forgotten, session.meters.pop(oldest).at)
    meter = session.meters[report.meter] = Meter()
    if report.seq > 1 and event.at - report.clock <= session.epoch - SESSION_MS:
        # The meter has outlived an earlier record of this session, which was charged for these totals.
        meter.usage, meter.tokens = dict(report.usage), sum(map(sum, report.usage.values()))
    return meter


def charge(case: RuleContext, meter: Meter, event: Reported) -> Amount:
    meter.seq, meter.at = event.report.seq, event.at
    charged = NOTHING
    for model, now in event.report.usage.items():
        was = meter.usage.get(model, _UNUSED)
        if now == was or (model not in meter.usage and len(meter.usage) >= 2 * MAX_MODELS):
            continue
        more = max(now[0] - was[0], 0), max(now[1] - was[1], 0), max(now[2] - was[2], 0), max(now[3] - was[3], 0)
        if any(more):
            meter.usage[model] = _add(was, more)
            charged += _book(case, event, model, more)
    if charged:
        meter.tokens += charged.tokens
        case.session.total += charged
    case.session.call_size = event.report.last_call or case.session.call_size
    return charged


def rate(case: RuleContext) -> Amount:
    """Some tokens with what they would cost now. Before any charge, a guess at a first call, at the fallback price."""
    last, terms = case.session.last, case.terms
    if last is None:
        return Amount(1, rates_of(terms.policy.fallback_price)[0]) * FIRST_CALL_TOKENS
    if last.policy != terms.policy_version:  # or a wrong price would go on blocking the goal after it was put right
        rates, _ = rates_for(last.model, terms.policy, last.listed)
        last.worth, last.policy = Amount(last.worth.tokens, cost(last.tokens, rates)), terms.policy_version
    return last.worth


def _book(case: RuleContext, event: Reported, model: str, tokens: Buckets) -> Amount:
    session = case.session
    rates, estimated = rates_for(model, case.terms.policy, event.rates.get(model))
    picos = cost(tokens, rates)
    hour = event.at - event.at % HOUR
    part = session.slices.get(model)
    if part is None or (part.hour, part.estimated) != (hour, estimated):
        if len(session.slices) >= MAX_MODELS:
            session.slices.clear()
        session.slice_count += 1
        part = session.slices[model] = Slice(session.slice_count, hour, estimated)
        if estimated:
            session.estimated = True
            _alert_unpriced(case, model, event.at)
    part.tokens = _add(part.tokens, tokens)
    part.picos += picos
    case.outputs.append(
        Spend(
            key=f"{session.key}/{session.epoch}.{part.number}",
            session=session.key,
            instance=session.instance,
            labels=session.labels,
            model=model,
            hour=hour,
            tokens=part.tokens,
            picos=part.picos,
            estimated=estimated,
        )
    )
    worth, last_call = Amount(sum(tokens), picos), event.report.last_call
    # A title or a compaction leaves `last_call` as it was, and its rate says nothing of the next step's.
    if session.last is None or worth.tokens == last_call or worth.tokens > last_call != session.call_size:
        session.last = Charge(model, tokens, event.rates.get(model), worth, case.terms.policy_version)
    return worth


def _alert_unpriced(case: RuleContext, model: str, at: int) -> None:
    """Only where dollars decide something: once in the window of the first dollar budget, or else once a day."""
    budget = next((budget for budget in case.terms.budgets if budget.max_usd), None)
    if budget is None and case.limits.max_usd is None:
        return
    start, _ = bounds(budget.window, budget.time_zone, at) if budget else bounds("day", "UTC", at)
    price = case.terms.policy.fallback_price
    case.outputs.append(
        Alert(
            key=f"unpriced/{model}/{start}",
            kind="unpriced-model",
            at=case.session.now,
            title=f"No price is known for {model}",
            message=f"It is charged at the fallback of ${price.input} a million input tokens and ${price.output} "
            "a million output tokens, and marked as estimated. Give its price under `prices` in the policy.",
        )
    )


def _add(first: Buckets, second: Buckets) -> Buckets:
    return first[0] + second[0], first[1] + second[1], first[2] + second[2], first[3] + second[3]
