"""Every instance that is known, and which of them are connected to any gateway.

Each gateway keeps this in memory, from the instances topic, so that a halt is previewed and confirmed without Redis.
A gateway writes a host's record only when something about it changes. Its own heartbeat, one record every few
seconds, shows that its hosts are still connected, and they count as offline once that stops.

For each label there is a list of its members, kept in the order in which they are shown. So counts and pages cost
the same in any fleet, and a halt reads only the team that it names.
"""

import asyncio
import logging
import re
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from importlib.metadata import version
from typing import Literal, NamedTuple, get_args

from pydantic import ValidationError
from sortedcontainers import SortedList

from goalguard.auth import instance_handle
from goalguard.clock import now_ms
from goalguard.control import History, matches, matches_any_repo
from goalguard.views.slices import slices
from goalguard_schemas.base import PROBE
from goalguard_schemas.control import TokenIssued, TokenRevoked
from goalguard_schemas.fleet import GATEWAY_SILENT_MS, Presence
from goalguard_schemas.topics import DAY_MS, INSTANCES

log = logging.getLogger(__name__)

KEEP_MS = (INSTANCES.retention_days or 0) * DAY_MS
MAX_OFFLINE = 200_000  # past this, those that left first are forgotten. A connected instance never is.
OLD_GATEWAY_SILENT_MS = 65_000  # a gateway of 0.2 has no heartbeat, and writes each host's record twice a minute
POLL_S = 0.02
InstanceState = Literal["unsupported", "outdated", "quiet", "online"]
STATES: tuple[InstanceState, ...] = get_args(InstanceState)

_OUR_VERSION = version("goalguard")


class Software(NamedTuple):
    connector: str
    harness: str | None
    unsupported: str | None
    untested: bool


class Member(NamedTuple):
    """The first three fields are the order: those that need attention come first, and then the latest to leave."""

    rank: int  # its state's place in `STATES`
    recency: int
    instance: str
    labels: dict[str, str]
    repos: tuple[str, ...]
    software: Software | None  # None until it first connects
    online: bool
    heard: int  # 0 if it is known only by a token that an admin made
    synced: int
    forget_at: int

    def matches(self, match: Mapping[str, str]) -> bool:
        return matches_any_repo(match, self.instance, self.labels, self.repos)


class Roster:
    def __init__(self, history: History) -> None:
        self.online: dict[str, dict[str, Presence]] = {}  # by instance, and then by key: one for each gateway
        self._history = history
        self._members: dict[str, Member] = {}
        self._by_label: dict[tuple[str, str] | None, SortedList[Member]] = {None: SortedList()}  # None has all
        self._offline: SortedList[tuple[int, str]] = SortedList()  # by when each is to be forgotten
        self._heard: dict[str, int] = {}  # when each run of a gateway last wrote anything
        self._heartbeats: dict[str, int] = {}  # and when it wrote its last heartbeat
        self._unused_tokens: dict[str, str] = {}  # by id, the instances that were known by their token alone
        self._issued_read = self._revoked_read = 0
        self._loaded = asyncio.Event()

    async def load(self, records: Iterable[bytes]) -> None:
        """Takes what the topic held at the start. Questions wait for this."""
        await self.take(records)
        await self._drop_silent_gateways(now_ms())
        self._loaded.set()

    async def take(self, records: Iterable[bytes]) -> None:
        async for some in slices(records):
            for record in some:
                try:
                    presence = Presence.model_validate_json(record)
                except ValidationError:
                    log.warning("a presence record cannot be read, and is skipped")
                    continue
                if presence.connections:
                    self._heard[_run_of(presence)] = presence.at
                if presence.instance.startswith(PROBE):
                    await self._note_heartbeat(presence)
                else:
                    self._note(presence)
            self._forget()

    async def ready(self) -> None:
        """Waits for the topic to be read, and takes in the tokens that have been made or revoked since last time."""
        await self._loaded.wait()
        issued, revoked = self._history.all(TokenIssued), self._history.all(TokenRevoked)
        async for tokens in slices(range(self._issued_read, len(issued))):
            for number in tokens:
                self._note_token(issued[number])
            self._issued_read = max(self._issued_read, tokens[-1] + 1)
        for revocation in revoked[self._revoked_read :]:
            name = self._unused_tokens.pop(revocation.token, revocation.token.removeprefix(instance_handle("")))
            if name in self._members and not self._members[name].heard:
                self._remove(name)
        self._revoked_read = len(revoked)
        self._forget()

    async def select(self, match: Mapping[str, str], test: Callable[[Member], bool] | None = None) -> Sequence[Member]:
        """The members that match and pass the test, in order. This may be the index itself, which keeps changing."""
        await self.ready()
        candidates = self._candidates(match)
        if len(match) <= 1 and test is None:
            return candidates
        found: list[Member] = []
        async for some in slices(candidates):
            found += [member for member in some if member.matches(match) and (test is None or test(member))]
        return found

    async def members(self, match: Mapping[str, str]) -> list[Member]:
        """The matching instances that were connected within a day."""
        since = now_ms() - DAY_MS
        found = []
        async for some in slices(await self.select(match)):
            for member in some:
                if member.online and len(self.online.get(member.instance, ())) > 1:
                    found.append(member._replace(synced=self._synced(member.instance, match) or 0))
                elif member.online or member.heard >= since:
                    found.append(member)
        return found

    async def until_synced(self, match: Mapping[str, str], control: int, wait_ms: int) -> list[Member]:
        """The `members`, once all that are connected have confirmed that control version, or the time is up."""
        deadline = time.monotonic() + wait_ms / 1000
        while True:
            members = await self.members(match)
            pending = [member.instance for member in members if member.online and member.synced < control]
            if not pending or time.monotonic() >= deadline:
                return members
            while pending and time.monotonic() < deadline:
                synced = self._synced(pending[-1], match)
                if synced is None or synced >= control:
                    pending.pop()
                else:
                    await asyncio.sleep(POLL_S)

    async def within(self, labels: Mapping[str, str]) -> "LabelsWithin":
        await self.ready()
        return LabelsWithin(self._members, labels, self._candidates(labels))

    def labels(self, instance: str) -> dict[str, str]:
        """As last seen; none for an instance that is not remembered."""
        member = self._members.get(instance)
        return member.labels if member else {}

    def labels_of_user(self, user: str, match: Mapping[str, str]) -> dict[str, str]:
        """The labels that all of a user's instances have, leaving out those that `match` cannot apply to."""
        owned = [member.labels for member in self._by_label.get(("user", user), ())]
        owned = [labels for labels in owned if all(labels.get(name, value) == value for name, value in match.items())]
        return dict(set.intersection(*(set(labels.items()) for labels in owned))) if owned else {}

    def _candidates(self, match: Mapping[str, str]) -> Sequence[Member]:
        """The members that have the rarest of these labels."""
        lists: list[Sequence[Member]] = [self._by_label[None]]
        for name, value in match.items():
            if name == "instance" and value in self._members:
                lists.append([self._members[value]])
            else:
                lists.append(self._by_label.get((name, value), ()))
        return min(lists, key=len)

    def _synced(self, instance: str, match: Mapping[str, str]) -> int | None:
        """A gateway asks a host to confirm a halt only if the halt matches what that gateway has seen of the host."""
        records = self.online.get(instance, {}).values()
        return min((p.synced for p in records if matches_any_repo(match, instance, p.labels, p.repos)), default=None)

    def _note(self, presence: Presence) -> None:
        name, hello = presence.instance, presence.hello
        if hello is None:
            if name not in self._members or not self._members[name].heard:
                self._put(name, presence.labels, (), None, presence.at, 0)
            return
        connected = self.online.setdefault(name, {})
        connected[presence.key] = presence
        if not presence.connections:
            del connected[presence.key]
        if not connected:
            del self.online[name]
        records = list(connected.values()) or [presence]
        latest = max(records, key=lambda each: each.at)
        # One unsupported harness among an instance's processes is the one to show.
        hello = next((p.hello for p in records if p.hello and p.hello.unsupported), latest.hello or hello)
        software = _shared_software(hello.connector, hello.harness, hello.unsupported, hello.untested)
        repos = tuple({repo for each in records for repo in each.repos})
        self._put(name, latest.labels, repos, software, presence.at, latest.synced)

    def _note_token(self, token: TokenIssued) -> None:
        forget_at = min(token.at + KEEP_MS, token.expires or token.at + KEEP_MS)
        if token.role != "instance" or token.name in self._members or forget_at <= now_ms():
            return
        if self._history.revoked.isdisjoint((token.token, instance_handle(token.name))):
            self._unused_tokens[token.token] = token.name
            self._put(token.name, token.labels, (), None, 0, 0, forget_at)

    async def _note_heartbeat(self, heartbeat: Presence) -> None:
        """Others are judged as of the heartbeat before this one, so that an outage of Kafka takes nobody offline."""
        before = self._heartbeats.get(_run_of(heartbeat))
        self._heartbeats[_run_of(heartbeat)] = heartbeat.at
        if before:
            await self._drop_silent_gateways(before)

    async def _drop_silent_gateways(self, now: int) -> None:
        """A killed gateway never records that its hosts left. One that was only cut off writes their records again."""
        silent = {run: at for run, at in self._heard.items() if at + _silent_ms(run) < now}
        if not silent:
            return
        for run in silent:
            del self._heard[run]
            self._heartbeats.pop(run, None)
        async for names in slices(self.online):
            for name in names:
                lost = [p for p in self.online[name].values() if _run_of(p) in silent]
                for presence in lost:
                    member = self._members[name]
                    at = max(member.heard, silent[_run_of(presence)])
                    self._note(presence.model_copy(update={"connections": 0, "at": at, "labels": member.labels}))

    def _put(
        self,
        name: str,
        labels: dict[str, str],
        repos: tuple[str, ...],
        software: Software | None,
        heard: int,
        synced: int,
        forget_at: int = 0,
    ) -> None:
        online = name in self.online
        member = Member(
            rank=STATES.index(_state(software, online)),
            recency=0 if online or software is None else -heard,
            instance=name,
            labels=_shared_labels(tuple(labels.items())),
            repos=repos,
            software=software,
            online=online,
            heard=heard,
            synced=synced,
            forget_at=forget_at or heard + KEEP_MS,
        )
        if name in self._members:
            self._remove(name)
        self._members[name] = member
        for pair in _indexed_under(member):
            if pair not in self._by_label:
                self._by_label[pair] = SortedList()
            self._by_label[pair].add(member)
        if not online:
            self._offline.add((member.forget_at, name))

    def _remove(self, name: str) -> None:
        member = self._members.pop(name)
        for pair in _indexed_under(member):
            self._by_label[pair].remove(member)
            if pair and not self._by_label[pair]:
                del self._by_label[pair]
        if not member.online:
            self._offline.remove((member.forget_at, name))

    def _forget(self) -> None:
        now = now_ms()
        while self._offline and (len(self._offline) > MAX_OFFLINE or self._offline[0][0] <= now):
            self._remove(self._offline[0][1])


class LabelsWithin(Mapping[str, dict[str, str]]):
    """By instance, the labels of those whose tokens carry some labels. It copies nothing, so do not keep it."""

    def __init__(self, members: Mapping[str, Member], within: Mapping[str, str], candidates: Sequence[Member]) -> None:
        self._members, self._within, self._candidates = members, within, candidates

    def __getitem__(self, instance: str) -> dict[str, str]:
        labels = self._members[instance].labels
        if not matches(self._within, instance, labels):
            raise KeyError(instance)
        return labels

    def __iter__(self) -> Iterator[str]:
        return (member.instance for member in self._candidates if member.instance in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)


@lru_cache
def is_outdated(connector: str) -> bool:
    theirs, ours = (tuple(map(int, re.findall(r"\d+", text)[:3])) for text in (connector, _OUR_VERSION))
    return theirs < ours


def _state(software: Software | None, online: bool) -> InstanceState:
    # An unsupported harness stays listed as one while it is away: its last goals were not vouched for.
    if software and software.unsupported:
        return "unsupported"
    if not (software and online):
        return "quiet"
    return "outdated" if is_outdated(software.connector) else "online"


def _indexed_under(member: Member) -> list[tuple[str, str] | None]:
    """A token's own `repo` wins over those that its sessions report."""
    repos = () if "repo" in member.labels else member.repos
    return [None, *member.labels.items(), *(("repo", repo) for repo in repos)]


def _run_of(presence: Presence) -> str:
    """A gateway of 0.2 has no heartbeat, so each of its records counts as a run of its own."""
    return presence.run or presence.key


def _silent_ms(run: str) -> int:
    return OLD_GATEWAY_SILENT_MS if "/" in run else GATEWAY_SILENT_MS


# Thousands of instances have the same labels and software.
_shared_labels = lru_cache(4096)(dict[str, str])
_shared_software = lru_cache(256)(Software)
