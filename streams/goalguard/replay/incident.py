"""Finds the incident in a period, if it had one, and works out the figures that a review asks for.

An incident is a rise in spend, or a stop by an operator or a budget, or usually both. The search starts from each
moment that suggests one: a spike alert, a stop, and the costliest minute. From there it goes back and forward through
the charges for as long as they come at more than a third of the rate at that moment. That gives the rise's start and
end to the second. The usual rate is the average of the hour before the start, as far as the period reaches back.

An alert shows that a rise was a runaway, since the live rule knows the whole past week. Without one, the rise must be
several times the usual rate. Of several incidents, the one that cost most above the usual is told.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from operator import attrgetter

from goalguard.control import UNLABELLED
from goalguard.formats.times import LAST_TIME
from goalguard.formats.words import count
from goalguard.ledger import spikes
from goalguard.ledger.windows import HOUR, MINUTE
from goalguard.replay import actions
from goalguard.replay.actions import Action
from goalguard.replay.charges import Charge, Charges, Stopped
from goalguard.replay.source import Scope, Source

MAX_SEARCHES = 10  # from the latest alerts, and as many from the latest stops
MAX_LULL_MS = 5 * MINUTE  # a longer one ends a rise
ALERT_DELAY_MS = 2 * MINUTE  # how long after a rise has ended an alert or a stop still belongs to it
MAIN_SHARE = 0.9  # the hosts that are named made up this much of the spend above the usual


@dataclass
class Incident:
    began: int
    ended: int
    sessions: set[str]  # those whose spend is charted and compared: one team's, or all under review
    spent: int = 0  # by them, from `began` to `ended`; it is zero for a stop that followed no rise
    usual: int | None = None  # picodollars a minute, if the period reaches back far enough to tell
    usual_from: int = 0
    found_at: int = 0  # where the search started
    alert: Action | None = None
    stops: list[Action] = field(default_factory=list)  # all that came during it
    stop: Action | None = None  # the one that hit most of its sessions, and of those the nearest to its end
    teams: list[str] = field(default_factory=list)
    hosts: Counter[str] = field(default_factory=Counter)  # the main ones, with what each spent
    goals: Counter[tuple[str, str | None]] = field(default_factory=Counter)  # those hosts', by session and goal
    spent_after_stop: int = 0  # by the sessions that it was meant to stop, until any release
    last_charge_at: int = 0  # of those
    quiet_ms: int = 0  # for how long after that they are known to have spent nothing
    obeyed: list[Stopped] = field(default_factory=list)  # the blocks of their goals, soon after the stop
    blocks: list[Stopped] = field(default_factory=list)  # of `goals`: real ones, or those of a what-if
    saved: int = 0  # what those goals spent after these blocks
    unstopped: int = 0  # what the main hosts spent after the first block, on goals that were not yet blocked

    @property
    def rate(self) -> int:
        return self.spent * MINUTE // max(self.ended - self.began, MINUTE)

    @property
    def above_usual(self) -> int:
        return max(self.spent - (self.usual or 0) * (self.ended - self.began) // MINUTE, 0)


@dataclass
class Period:
    start: int
    end: int
    charges: Charges
    actions: list[Action]
    known_until: int  # the record goes on to this time, though nothing may have been reported after `end`
    incident: Incident | None = None


def examine(source: Source, scope: Scope, charges: Charges, first: int, last: int, *, what_if: bool) -> Period:
    """`first` and `last` are the times of the period's earliest and latest reports."""
    start = max(scope.since or 0, source.scope.since or 0) or first
    until = scope.until or source.scope.until or LAST_TIME
    done = actions.between(start, until, source, charges.labels)
    end = max([last, start, *(action.at for action in done)])
    period = Period(start, end, charges, done, known_until=max(end, min(until, source.taken_at)))
    alerts, stops = ([action for action in done if action.kind == kind] for kind in ("spike", "stop"))
    leads = [(action.at, action.sessions) for action in alerts[-MAX_SEARCHES:] + stops[-MAX_SEARCHES:]]
    if peak := charges.peak(spikes.FLOOR):
        leads.append((peak, set(charges.labels)))
    rises = [rise for at, sessions in leads if (rise := _rise_at(period, at, _whole_team(sessions, charges)))]
    if rises:
        worst = max(rises, key=lambda rise: (rise.alert is not None, rise.above_usual))
        # A rise that one team made is measured against that team's usual rate, even if the fleet's sum showed it.
        team = _whole_team(_main_spenders(worst, charges), charges)
        period.incident = _rise_at(period, worst.found_at, team) or worst
        _name_the_spenders(period.incident, charges, what_if)
    elif stops:
        widest = max(stops, key=lambda each: len(each.sessions))
        period.incident = Incident(widest.at, widest.at, _whole_team(widest.sessions, charges), stop=widest)
        period.incident.hosts.update(_host(key) for key in widest.sessions)
        period.incident.teams = sorted({_team(key, charges) for key in widest.sessions})
    if period.incident and period.incident.stop:
        _follow_the_stop(period.incident, period.incident.stop, period, what_if)
    return period


def _rise_at(period: Period, at: int, sessions: set[str]) -> Incident | None:
    """Returns the rise in those sessions' spend that was under way at that time, if there was one."""
    charges = period.charges
    threshold = charges.total(at - MINUTE, at, sessions) / MINUTE / 3
    if not threshold:
        return None
    began = _edge(charges.between(at, period.start, sessions), at, threshold)
    ended = _edge(charges.between(at, period.end, sessions), at, threshold)
    rise = Incident(began, ended, sessions, charges.total(began, ended, sessions), found_at=at)
    rise.usual_from = max(period.start, began - HOUR)
    if began - rise.usual_from >= MINUTE:
        rise.usual = charges.total(rise.usual_from, began - 1, sessions) * MINUTE // (began - rise.usual_from)
    during = [act for act in period.actions if began <= act.at <= ended + ALERT_DELAY_MS and act.sessions & sessions]
    rise.alert = next((each for each in during if each.kind == "spike"), None)
    rise.stops = [each for each in during if each.kind == "stop"]
    if rise.alert:  # it may be about other sessions of the team or fleet than these
        return rise if rise.rate >= (spikes.FLOOR if rise.usual is None else 2 * rise.usual) else None
    if rise.usual is None or rise.rate < spikes.FLOOR:
        return None
    if rise.stops:
        return rise if rise.rate >= spikes.FACTOR * rise.usual else None
    # Nobody was alarmed at the time, so the evidence must be strong. Work that begins after a quiet night is no rise.
    is_lasting = ended - began >= spikes.ENOUGH_MINUTES * MINUTE
    return rise if is_lasting and 0 < spikes.LEARNING_FACTOR * rise.usual <= rise.rate else None


def _edge(charges: Iterable[Charge], origin: int, threshold: float) -> int:
    """Going away from `origin`, returns the time at which spend is furthest ahead of `threshold` picodollars a ms."""
    edge, spent, furthest = origin, 0.0, float("-inf")
    for charge in charges:
        spent += charge.picos
        ahead = spent - threshold * abs(charge.at - origin)
        if ahead < max(furthest, 0) - threshold * MAX_LULL_MS:
            break
        if ahead > max(furthest, 0):
            edge, furthest = charge.at, ahead
    return edge


def _main_spenders(rise: Incident, charges: Charges) -> set[str]:
    """Returns the sessions of the fewest hosts that account for nearly all the spend above the usual."""
    above = Counter[str]()
    for charge in charges.between(rise.began, rise.ended, rise.sessions):
        above[_host(charge.session)] += round(charge.picos)
    scale = (rise.ended - rise.began) / max(rise.began - rise.usual_from, MINUTE)
    for charge in charges.between(rise.usual_from, rise.began - 1, rise.sessions):
        if _host(charge.session) in above:
            above[_host(charge.session)] -= round(charge.picos * scale)
    hosts, left = set(), MAIN_SHARE * above.total()
    for host, picos in above.most_common():
        hosts.add(host)
        left -= picos
        if left <= 0:
            break
    return {key for key in rise.sessions if _host(key) in hosts}


def _name_the_spenders(rise: Incident, charges: Charges, what_if: bool) -> None:
    """Fills in the hosts that made the rise, and their goals. Only their charges date its start and end."""
    sessions = _main_spenders(rise, charges)
    blocks = (block for block in charges.stops if block.session in sessions)
    rise.blocks = sorted((block for block in blocks if block.at <= rise.ended + ALERT_DELAY_MS), key=attrgetter("at"))
    first, last = rise.ended, rise.began
    for charge in charges.between(rise.began, rise.ended, sessions):
        first, last = min(first, charge.at), charge.at
        rise.hosts[_host(charge.session)] += round(charge.picos)
        rise.goals[charge.session, charge.goal] += round(charge.picos)
        rise.saved += round(charge.after_stop)
        if rise.blocks and charge.at > rise.blocks[0].at:
            rise.unstopped += round(charge.picos - charge.after_stop)
    rise.began, rise.ended = sorted((first, last))
    rise.spent = charges.total(rise.began, rise.ended, rise.sessions)
    rise.teams = sorted({_team(key, charges) for key in sessions})
    hitting = (stop for stop in rise.stops if stop.sessions & sessions)
    rise.stop = min(hitting, key=lambda stop: (-len(stop.sessions & sessions), abs(stop.at - last)), default=None)
    if rise.blocks and not (rise.stop or what_if) and rise.blocks[-1].at >= rise.ended - MINUTE:
        last_block = rise.blocks[-1]
        text = f"The guard had blocked {count(len(rise.blocks), 'goal')}, the last by {last_block.rule}."
        rise.stop = Action(last_block.at, "stop", text, sessions, "the block")


def _follow_the_stop(incident: Incident, stop: Action, period: Period, what_if: bool) -> None:
    for charge in period.charges.between(stop.at, stop.until or period.end, stop.sessions):
        if charge.at > stop.at:
            incident.spent_after_stop += round(charge.picos)
            incident.last_charge_at = charge.at
    incident.quiet_ms = (stop.until or period.known_until) - incident.last_charge_at
    if not what_if:  # its blocks are not the real ones
        blocks = (block for block in period.charges.stops if block.session in stop.sessions)
        incident.obeyed = sorted(
            (each for each in blocks if stop.at < each.at <= stop.at + ALERT_DELAY_MS), key=attrgetter("at")
        )


def _whole_team(sessions: set[str], charges: Charges) -> set[str]:
    """Returns the sessions of the one team that these belong to, or else all, since usual rates are those of teams."""
    teams = {_team(key, charges) for key in sessions}
    return {key for key in charges.labels if len(teams) > 1 or _team(key, charges) in teams}


def _team(session: str, charges: Charges) -> str:
    return charges.labels[session].get(spikes.TEAM, UNLABELLED)


def _host(session: str) -> str:
    return session.partition("/")[0]
