"""The list of instances: which are connected, and whether their connectors can be relied on."""

from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from goalguard.clock import now_ms
from goalguard.views import search
from goalguard.views.roster import STATES, InstanceState, Member, Roster, is_outdated
from goalguard.views.slices import slices
from goalguard_schemas.base import Model

InstanceSort = Literal["name", "heard"]

_ORDERS: dict[InstanceSort, Callable[[Member], Any]] = {
    "name": lambda member: member.instance.casefold(),
    "heard": lambda member: (not member.online, member.recency),
}


class InstanceRow(Model):
    instance: str
    labels: dict[str, str]
    state: InstanceState
    online: bool
    seen: int | None = None
    connector: str | None = None
    harness: str | None = None
    note: str | None = None


class Page(NamedTuple):
    counts: dict[str, int]  # by state, whatever state was asked for
    total: int
    rows: list[InstanceRow]


async def page(
    roster: Roster,
    within: Mapping[str, str],
    limit: int | None,
    offset: int = 0,
    state: InstanceState | None = None,
    text: str = "",
    sort: InstanceSort | None = None,
) -> Page:
    """Only a search or another order has to look at every instance."""
    # The index finds the labels that exist just as they were typed. The rest is looked for in each row's text.
    match = dict(within)
    for label in search.possible_labels(text):
        name, _, value = label.partition("=")
        if match.get(name, value) == value and await roster.select(match | {name: value}):
            taken, text = search.take_labels(text, [label])
            if taken:
                match[name] = value
    words = search.words(text)
    found = await roster.select(match, (lambda member: _has_words(member, words)) if words else None)
    starts = [bisect_left(found, rank, key=lambda member: member.rank) for rank in range(len(STATES) + 1)]
    counts: dict[str, int] = {each: starts[rank + 1] - starts[rank] for rank, each in enumerate(STATES)}
    first, total = 0, len(found)
    if state:
        first, total = starts[STATES.index(state)], counts[state]
    wanted = total if limit is None else min(total, offset + limit)
    if sort:
        members = await _first_in_order(found[first : first + total], _ORDERS[sort], wanted)
    else:
        members = found[first : first + wanted]
    return Page(counts, total, [_row(member) async for some in slices(members[offset:]) for member in some])


async def _first_in_order(members: Sequence[Member], key: Callable[[Member], Any], count: int) -> Sequence[Member]:
    first: list[Member] = []
    async for some in slices(members):
        first += some
        if len(first) > 2 * count:
            first = sorted(first, key=key)[:count]
    return sorted(first, key=key)[:count]


def _has_words(member: Member, words: list[str]) -> bool:
    versions = (member.software.harness, member.software.connector) if member.software else ()
    text = search.text_of(member.instance, member.labels, STATES[member.rank], *versions, _note(member))
    return all(word in text for word in words)


def _row(member: Member) -> InstanceRow:
    row = InstanceRow(
        instance=member.instance,
        labels=member.labels,
        state=STATES[member.rank],
        online=member.online,
        note=_note(member),
    )
    if member.software:
        row.seen = now_ms() if member.online else member.heard
        row.connector, row.harness = member.software.connector, member.software.harness
    return row


def _note(member: Member) -> str | None:
    software = member.software
    if software is None:
        return "Enrolled, and never connected."
    if software.unsupported:
        return f"Its connector cannot guard as it should ({software.unsupported}). `/guard` there says why."
    if is_outdated(software.connector):
        return "Its connector is old. Run `goalguard connect` there."
    if software.untested:
        return "This version of the harness is untested, and passes every check."
    return None
