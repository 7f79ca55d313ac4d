"""An incident in sentences. The terminal and the HTML report both use them."""

from collections.abc import Iterable
from typing import NamedTuple

from goalguard.control import UNLABELLED
from goalguard.formats.times import show_span, show_time
from goalguard.formats.words import count
from goalguard.ledger.windows import HOUR, MINUTE
from goalguard.replay.incident import Incident, Period
from goalguard.replay.story import short_name
from goalguard_schemas.amounts import PICOS_PER_USD

MAX_NAMED = 3
MAX_ACTIONS = 2  # beside the alert and the stop
MAX_UNSTOPPED_SHARE = 0.1  # a policy that lets more of the spend through after its first block only slows it
STILL_MS = 15_000  # a rise with a charge so near to a moment was still under way then


class Moment(NamedTuple):
    at: int
    kind: str  # `began`, `ended`, `policy` or the kind of an action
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
    hosts = _some(f"{host} ({usd(picos)})" for host, picos in incident.hosts.most_common())
    [((session, goal), most)] = incident.goals.most_common(1)
    work = count(len(incident.goals), "goal" if goal else "session")
    return f"{work} on {hosts}. The costliest was {short_name(session)} ({usd(most)})."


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
        last = f"spent in the next {took(stop.at, incident.last_charge_at).removeprefix('under ')}"
        note = last if incident.spent_after_stop else "nothing more was spent"
        found.append(Figure(f"After {stop.name}", usd(incident.spent_after_stop), note))
    return found


def moments(period: Period, incident: Incident, policy: str | None) -> list[Moment]:
    """Returns what happened, in order. The rest of the period's actions are in `Period.actions`."""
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
    if policy and incident.blocks:
        first = incident.blocks[0]
        told.append(moment(first.at, "policy", f"{policy} would have acted, by {first.rule}."))
    if stop and (blocked := incident.obeyed):
        told.append(
            moment(blocked[-1], "ended", f"{stop.name.capitalize()} had blocked {count(len(blocked), 'goal')}.")
        )
    if incident.spent and ended >= period.end - STILL_MS and (not stop or ended > stop.at + MINUTE):
        told.append(moment(period.end, "ended", "It was still going on at the last report."))
    elif incident.spent and (not stop or abs(ended - stop.at) > STILL_MS):
        told.append(moment(ended, "ended", "Spend fell back." if stop else "Spend fell back, with no halt or order."))
    return sorted(told, key=lambda each: each.at)


def what_if(incident: Incident, policy: str) -> tuple[str, str]:
    """Returns whether the policy would have stopped it and what that would have saved, and then the details."""
    if not incident.blocks:
        return f"{policy} would not have stopped it.", "It blocks none of these goals, and saves nothing."
    first, stop = incident.blocks[0].at, incident.stop
    sooner = f", {took(first, stop.at)} before {stop.name}" if stop and first < stop.at else ""
    saved = f"saved {usd(incident.saved)} of the {usd(incident.spent)}"
    blocks = f"It blocks {count(len(incident.blocks), 'goal')}"
    if incident.unstopped > incident.spent * MAX_UNSTOPPED_SHARE:
        rest = f"Other goals spend {usd(incident.unstopped)} after that."
        return f"{policy} would only have slowed it, and {saved}.", f"{blocks}, from {clock(first)}{sooner}. {rest}"
    return f"{policy} would have stopped it at {clock(first)}, and {saved}.", f"{blocks}{sooner}."


def usd(picos: int) -> str:
    return f"${picos / PICOS_PER_USD:,.2f}"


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
    return " and ".join(filter(None, (", ".join(listed[:-1]), listed[-1])))
