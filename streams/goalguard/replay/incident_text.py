"""An incident in sentences. The terminal and the HTML report both use them."""

from collections.abc import Iterable
from typing import NamedTuple

from goalguard.control import UNLABELLED
from goalguard.formats.times import show_span, show_time
from goalguard.formats.words import count
from goalguard.ledger.windows import HOUR, MINUTE
from goalguard.replay.actions import Action
from goalguard.replay.charges import Charges
from goalguard.replay.incident import Incident, Period
from goalguard.replay.story import short_name
from goalguard_schemas.amounts import PICOS_PER_USD

CENT = PICOS_PER_USD // 100
MAX_NAMED = 3
MAX_ACTIONS = 2  # beside the alert and the stop
MAX_UNSTOPPED_SHARE = 0.1  # a policy that lets more of the spend through after its first block only slows it
STILL_MS = 15_000  # a rise with a charge so near to a moment was still under way then


class Moment(NamedTuple):
    at: int
    kind: str  # `began`, `ended` or the kind of an action
    text: str
    delay: str = ""  # how long it took to come


class Figure(NamedTuple):
    name: str
    value: str
    note: str


def title(incident: Incident | None) -> str:
    if incident is None:
        return "No incident in this period"
    teams = [team for team in incident.teams if team != UNLABELLED]
    where = f" in {'team' if len(teams) == 1 else 'teams'} {_some(teams)}" if teams else ""
    if not incident.spent:
        return f"Work was stopped{where}"
    return f"{'Runaway' if incident.alert or incident.stop else 'Rise in'} spend{where}"


def culprits(incident: Incident | None) -> str:
    """Says which hosts and goals it was."""
    if incident is None:
        return "The spend of these sessions did not jump, and no operator or budget stopped them."
    if not incident.spent:
        return f"It concerned {_some(sorted(incident.hosts))}. No rise in spend shows before it in this period."
    named = incident.hosts.most_common(MAX_NAMED)
    hosts = [f"{host} ({usd(picos)})" for host, picos in named]
    # The amounts add up to the total as a reader sees them, which is in whole cents.
    rest = _in_whole_cents(incident.spent) - sum(_in_whole_cents(picos) for _, picos in named)
    if len(incident.hosts) > MAX_NAMED:
        unnamed = incident.hosts.total() - sum(picos for _, picos in named)
        hosts.append(f"{len(incident.hosts) - MAX_NAMED:,} more ({usd(unnamed)})")
        rest -= _in_whole_cents(unnamed)
    others = f" Other hosts spent {usd(rest)}." if rest > 0 and incident.spent - incident.hosts.total() >= CENT else ""
    [((session, goal), most)] = incident.goals.most_common(1)
    noun = "goal" if goal else "request"
    return (
        f"{count(len(incident.goals), noun)} on {_listed(hosts)}.{others} "
        f"The costliest {noun} spent {usd(most)}, in the session {short_name(session)}."
    )


def figures(incident: Incident) -> list[Figure]:
    found = []
    spent = f"{usd(incident.spent)} spent in {took(incident.began, incident.ended)}"
    if incident.spent and incident.usual is None:
        found.append(Figure("Above the usual", "unknown", spent))
        found.append(Figure("Spend a minute", usd(incident.rate), "for the usual, start the period earlier"))
    elif incident.spent:
        minutes = round((incident.began - incident.usual_from) / MINUTE)
        usual = f"usual {usd(incident.usual or 0)} (prior {minutes} min)"
        found.append(Figure("Above the usual", usd(incident.above_usual), f"of {spent}"))
        found.append(Figure("Spend a minute", usd(incident.rate), usual))
    if stop := incident.stop:
        found.append(Figure(f"After {stop.name}", usd(incident.spent_after_stop), _how_spend_ended(incident, stop)))
    return found


def _how_spend_ended(incident: Incident, stop: Action) -> str:
    if not incident.spent_after_stop:
        return "nothing more was spent"
    last = f"by stopped work, last at {clock(incident.last_charge_at)}"
    if incident.quiet_ms < STILL_MS:
        return f"{last}, just before the {'release' if stop.until else 'record ends'}"
    return f"{last}, then nothing{' until the release' if stop.until else ''}"


def moments(period: Period, incident: Incident) -> list[Moment]:
    """Returns what really happened, in order. The rest of the period's actions are in `Period.actions`."""
    began, ended, alert, stop = incident.began, incident.ended, incident.alert, incident.stop

    def moment(at: int, kind: str, text: str) -> Moment:
        delays = [f"{took(began, at)} after it began"] if incident.spent and at >= began else []
        if stop and at > stop.at:
            delays = [f"{took(stop.at, at)} after {stop.name}"]
        elif alert and at > alert.at:
            delays.append(f"{took(alert.at, at)} after the alert")
        return Moment(at, kind, text, ", ".join(delays))

    later = (each for each in period.actions if each.at >= began and each.sessions & incident.sessions)
    others = [each for each in later if each not in (alert, stop)][:MAX_ACTIONS]
    told = [moment(action.at, action.kind, action.text) for action in (alert, stop, *others) if action]
    if incident.spent:
        opening = "It was under way when the period began." if incident.usual is None else "Spend began to rise."
        told.insert(0, Moment(began, "began", opening if alert else f"{opening} No spike alert is on record."))
    if stop and incident.obeyed:
        told.append(moment(incident.obeyed[-1].at, "ended", _outcomes(incident, stop, period.charges)))
    if incident.spent and ended >= period.end - STILL_MS and (not stop or ended > stop.at + MINUTE):
        told.append(moment(period.end, "ended", "It was still going on at the last report."))
    elif incident.spent and (not stop or abs(ended - stop.at) > STILL_MS):
        told.append(moment(ended, "ended", "Spend fell back." if stop else "Spend fell back, with no halt or order."))
    return sorted(told, key=lambda each: each.at)


def _outcomes(incident: Incident, stop: Action, charges: Charges) -> str:
    """Says which goals the stop blocked, and what had become of the incident's other goals."""
    blocked = {(block.session, block.goal) for block in incident.obeyed}
    beside = len(blocked - incident.goals.keys())
    rest = incident.goals.keys() - blocked
    completed = rest & charges.completed
    earlier = (rest - completed) & {(block.session, block.goal) for block in incident.blocks}
    if not incident.goals:
        return f"{stop.name.capitalize()} had blocked {count(len(blocked), 'goal')}."
    fates = {
        "completed": len(completed),
        "had another block": len(earlier),
        "had no block": len(rest - completed - earlier),
    }
    others = _listed([f"{number:,} {fate}" for fate, number in fates.items() if number])
    text = f"{stop.name.capitalize()} had blocked {len(blocked) - beside:,} of the {count(len(incident.goals), 'goal')}"
    text += f", and {count(beside, 'other')}." if beside else "."
    return f"{text} Of the rest, {others}." if rest else text


def what_if(incident: Incident, policy: str) -> tuple[str, str]:
    """Returns whether the policy would have stopped it and what that would have saved, and then the details."""
    if not incident.blocks:
        return f"{policy} would not have stopped it.", "It would have blocked none of these goals."
    first, stop = incident.blocks[0], incident.stop
    saved = f"saved {usd(incident.saved)} of the {usd(incident.spent)}"
    how = f"It would have blocked {count(len(incident.blocks), 'goal')}, the first by {first.rule}"
    if stop and first.at < stop.at:
        how += f", {took(first.at, stop.at)} before {stop.name}"
    if incident.unstopped > incident.spent * MAX_UNSTOPPED_SHARE:
        rest = f"From {clock(first.at)} on, other goals would still have spent {usd(incident.unstopped)}."
        return f"{policy} would only have slowed it, and {saved}.", f"{how}. {rest}"
    return f"{policy} would have stopped it at {clock(first.at)}, and {saved}.", f"{how}."


def usd(picos: int) -> str:
    return f"${_in_whole_cents(picos) / PICOS_PER_USD:,.2f}"


def _in_whole_cents(picos: int) -> int:
    return round(picos / CENT) * CENT


def clock(at: int) -> str:
    return show_time(at)[11:19]


def took(start: int, end: int) -> str:
    """The time between two moments, in the whole seconds that a reader gets from their clock times."""
    minutes, seconds = divmod(end // 1000 - start // 1000, 60)
    if end - start >= HOUR:
        return show_span(end - start)
    if minutes:
        return f"{minutes} min {seconds} s"
    return f"{seconds} s" if seconds else "under 1 s"


def _some(names: Iterable[str]) -> str:
    listed = list(names)
    if len(listed) > MAX_NAMED:
        listed[MAX_NAMED:] = [f"{len(listed) - MAX_NAMED:,} more"]
    return _listed(listed)


def _listed(items: list[str]) -> str:
    return " and ".join(filter(None, (", ".join(items[:-1]), *items[-1:])))
