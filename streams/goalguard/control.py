"""What operators have decided: the policy, halts, grants and corrections, as of any moment.

Every operator action is an entry of the control topic, which has one partition, so all readers see one order. This
module folds those entries, with no clock or I/O, into three things:

- `Control` is all that is in force after some entry. It never changes; the next entry makes a new one.
- `Terms` is what a `Control` means for one instance: its limits with overrides applied, its budgets and its halt.
- `History` keeps every `Control` by version.

Old versions are kept because the gateway stamps each event with the version that it knew, and a step judges the event
under that one. A worker that is catching up, or a replay next week, therefore decides as the live guard did.
"""

from __future__ import annotations

import math
from bisect import bisect_left, bisect_right, insort
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from operator import attrgetter
from typing import Any, TypeVar

from goalguard_schemas import control as entries
from goalguard_schemas.amounts import NOTHING, Amount
from goalguard_schemas.base import with_repo
from goalguard_schemas.policy import Budget, Limits, Override, Policy

MAX_CACHED_TERMS = 4096
UNLABELLED = "unlabelled"  # the pool of instances that lack the label which a budget is split by
# The value that turns each limit or switch off, `dryRun` included. The other keys only tune those.
_OFF = {
    name: None if key.default is None else False
    for name, key in Limits.model_fields.items()
    if key.default is None or isinstance(key.default, bool)
}

E = TypeVar("E", bound=entries.Entry)
_EXPIRES = attrgetter("expires")
_WITHIN = attrgetter("within")


def label(name: str, instance: str, labels: Mapping[str, str]) -> str | None:
    """The value of one of an instance's labels. Its id counts as a label named `instance`."""
    return instance if name == "instance" else labels.get(name)


def matches(match: Mapping[str, str], instance: str, labels: Mapping[str, str]) -> bool:
    """Whether the instance has every label in `match`. An empty match takes all."""
    return all(label(name, instance, labels) == value for name, value in match.items())


def matches_any_repo(match: Mapping[str, str], instance: str, labels: dict[str, str], repos: Iterable[str]) -> bool:
    """Whether the instance matches, or a session of it in one of these repositories does."""
    if "repo" not in match:
        return matches(match, instance, labels)
    return any(matches(match, instance, with_repo(labels, repo)) for repo in (None, *repos))


def reaches(match: Mapping[str, str], within: Mapping[str, str], own: Iterable[tuple[str, Mapping[str, str]]]) -> bool:
    """Whether a halt, override or budget with this match is the business of someone confined to `within`.

    It is if it names their labels, binds all that carries them, or binds one of `own`: their instances, with labels.
    That it merely could bind one is not enough, or they would read about every `repo=` of other teams.
    """
    if within.items() <= match.items() or match.items() <= within.items():
        return True
    if any(match.get(name, value) != value for name, value in within.items()):
        return False  # it names another team, so there is no need to look through `own`
    return any(matches(match, instance, labels) for instance, labels in own)


def scope_of(budget: Budget, session: str, labels: Mapping[str, str]) -> str:
    """Which of the budget's pools the session with that key draws on."""
    if budget.per is None:
        return ""
    if budget.per == "session":
        return session
    instance = session.partition("/")[0]
    return label(budget.per, instance, labels) or UNLABELLED


def overridden(limits: Limits, overrides: Iterable[Override]) -> tuple[Limits, Limits | None]:
    """The limits in force after these overrides, and the same with the keys that are only tried, if there are any.

    Later overrides win, key by key. `dryRun` beside other keys applies to those keys alone, so a trial never lifts a
    limit, not even that of the same key. By itself, `dryRun` applies to every key.
    """
    tried: dict[str, object] = {}
    enforced: set[str] = set()  # even if the rest is a dry run
    for override in overrides:
        given = {name: getattr(override.limits, name) for name in override.limits.model_fields_set}
        dry_run = given.pop("dry_run", None)
        if dry_run is not None and not given:
            given, enforced = {"dry_run": dry_run}, set()
        elif dry_run:
            tried |= given
            continue
        elif dry_run is False:
            enforced |= given.keys()
            tried = {name: value for name, value in tried.items() if name not in given}
        limits = limits.model_copy(update=given)
    trial = limits.model_copy(update=tried | {"dry_run": True})
    if limits.dry_run and enforced:
        return limits.model_copy(update={name: off for name, off in _OFF.items() if name not in enforced}), trial
    if limits.dry_run:
        return trial, None
    return limits, trial if tried else None


@dataclass(frozen=True, slots=True)
class Terms:
    """What one control version means for one instance."""

    policy: Policy
    policy_version: int
    limits: Limits
    budgets: tuple[Budget, ...]
    halt: entries.Halt | None
    trial: Limits | None = None  # `limits` with the keys that are tried in a dry run, if there are any


@dataclass(slots=True)
class Adjustments:
    """Every grant and correction so far, by pool. All versions share it, and each ignores what came after it.

    A copy for each version would take memory by the square of their number.
    """

    grants: dict[str, list[entries.Grant]] = field(default_factory=dict)  # in order of `expires`
    corrections: dict[str, list[entries.Correction]] = field(default_factory=dict)  # in order of `within`
    made: dict[str, int] = field(default_factory=dict)  # the version of each, by its id
    revoked: dict[str, int] = field(default_factory=dict)  # the version that revoked a grant, by the grant's id

    def add(self, version: int, entry: entries.Entry) -> bool:
        """Takes an entry, and says whether it was a grant, a correction or a revocation that changes something."""
        match entry:
            case entries.Grant():
                insort(self.grants.setdefault(entry.pool, []), entry, key=_EXPIRES)
                self.made[entry.id] = version
            case entries.Correction():
                insort(self.corrections.setdefault(entry.pool, []), entry, key=_WITHIN)
                self.made[entry.id] = version
            case entries.GrantRevoked() if entry.grant in self.made and entry.grant not in self.revoked:
                self.revoked[entry.grant] = version
            case _:
                return False
        return True


@dataclass(frozen=True)
class Control:
    """The policy, halts, grants and corrections in force at one version."""

    policy: Policy = field(default_factory=Policy)
    policy_version: int = 0  # counts the policies applied
    halts: tuple[entries.Halt, ...] = ()
    adjustments: Adjustments = field(default_factory=Adjustments)
    adjusted: int = 0  # the last version of `adjustments` that counts here

    def terms(self, instance: str, labels: Mapping[str, str]) -> Terms:
        """What this version means for an instance.

        It is asked for every event, so answers are cached. Instances that differ only in labels which nothing matches
        on share one answer.
        """
        key = tuple([label(name, instance, labels) for name in self._matched_labels])
        terms = self._terms.get(key)
        if terms is None:
            if len(self._terms) >= MAX_CACHED_TERMS:
                self._terms.clear()
            terms = self._terms[key] = self._resolve(instance, labels)
        return terms

    def budget(self, name: str) -> Budget | None:
        return next((budget for budget in self.policy.budgets if budget.name == name), None)

    def grants_of(self, pool: str, now: int) -> list[entries.Grant]:
        """The pool's grants that are in force at that time, the first to expire first."""
        grants, made, revoked = self.adjustments.grants.get(pool, []), self.adjustments.made, self.adjustments.revoked
        unexpired = grants[bisect_right(grants, now, key=_EXPIRES) :]
        return [grant for grant in unexpired if made[grant.id] <= self.adjusted < revoked.get(grant.id, math.inf)]

    def corrections_of(self, pool: str, since: int, until: float = math.inf) -> list[entries.Correction]:
        """The corrections to what the pool spent in that period."""
        corrections, made = self.adjustments.corrections.get(pool, []), self.adjustments.made
        recent = corrections[bisect_left(corrections, since, key=_WITHIN) :]
        return [each for each in recent if each.within < until and made[each.id] <= self.adjusted]

    def added_by_leads(self, pool: str, since: int, now: int, proposed: entries.Entry | None = None) -> Amount:
        """The room that leads have made in a pool, in the window that began at `since`, with any `proposed` entry.

        A grant that has ended does not count, as what was spent under it stays spent. Spend that a lead added offsets
        only spend that one took back: a grant can outlast the window, and the added spend cannot.
        """
        grants, corrections = self.grants_of(pool, now), self.corrections_of(pool, since)
        if isinstance(proposed, entries.Grant) and proposed.expires > now:
            grants.append(proposed)
        if isinstance(proposed, entries.Correction) and proposed.within >= since:
            corrections.append(proposed)
        granted = sum((grant.amount for grant in grants if grant.ceiling), NOTHING)
        return granted - sum((each.amount for each in corrections if each.ceiling), NOTHING).at_most(NOTHING)

    def passes_ceiling(self, entry: entries.Entry) -> bool:
        """Whether a lead's grant or correction would add more than leads may."""
        if not isinstance(entry, entries.Grant | entries.Correction) or entry.ceiling is None:
            return False
        before = self.added_by_leads(entry.pool, entry.ceiling.since, entry.at)
        after = self.added_by_leads(entry.pool, entry.ceiling.since, entry.at, entry)
        # A pool can be over a ceiling that was lowered. What adds nothing to it is still allowed.
        most = entry.ceiling.amount.at_least(before)
        return after.tokens > most.tokens or after.picos > most.picos

    def has_overtaken(self, entry: entries.Entry) -> bool:
        """Whether the entry is a policy that would replace a later version than its author saw."""
        if not isinstance(entry, entries.PolicyApplied) or entry.replaces is None:
            return False
        return self.policy_version > entry.replaces

    def after(self, entry: entries.Entry) -> Control:
        """The version that follows an entry. It is this very object if neither the policy nor the halts change."""
        match entry:
            # Gateways that start together each write the starter policy. It must not replace an operator's.
            case entries.PolicyApplied() if entry.id != entries.STARTER or not self.policy_version:
                return replace(self, policy=entry.policy, policy_version=self.policy_version + 1)
            case entries.Halt():
                return replace(self, halts=(*self.halts, entry))
            case entries.Release() if any(halt.id == entry.halt for halt in self.halts):
                return replace(self, halts=tuple(halt for halt in self.halts if halt.id != entry.halt))
        return self

    def _resolve(self, instance: str, labels: Mapping[str, str]) -> Terms:
        """Works the terms out. Later overrides win, key by key, and the oldest halt is the one that is named."""
        matching = (override for override in self.policy.overrides if matches(override.match, instance, labels))
        limits, trial = overridden(self.policy.limits, matching)
        budgets = tuple(budget for budget in self.policy.budgets if matches(budget.match, instance, labels))
        halt = next((halt for halt in self.halts if matches(halt.labels, instance, labels)), None)
        return Terms(self.policy, self.policy_version, limits, budgets, halt, trial)

    @cached_property
    def _matched_labels(self) -> tuple[str, ...]:
        """The names of the labels that any override, budget or halt looks at."""
        tests = [o.match for o in self.policy.overrides] + [b.match for b in self.policy.budgets]
        return tuple({name for match in tests + [halt.labels for halt in self.halts] for name in match})

    @cached_property
    def _terms(self) -> dict[tuple[str | None, ...], Terms]:
        return {}


class History:
    """Every control version so far. A step looks up only the one that its record was stamped with."""

    def __init__(self, first: Control | None = None) -> None:
        self.version = 0  # of the last entry read, which is its offset plus one
        self.entries: dict[str, tuple[int, entries.Entry]] = {}  # by id, in order, each with its version
        self.revoked: set[str] = set()
        # The first entry that released each halt, or revoked each grant or token. Later ones changed nothing.
        self.undone: dict[tuple[type[entries.Undo], str], entries.Undo] = {}
        self.prices: entries.PricesLoaded | None = None
        self.began = 0  # the time of the first entry, by which this topic is told from one that it has replaced
        self.from_first_release = False  # whether release 0.1 began it, whose tokens do not name their topic
        self.lost: entries.DataLost | None = None
        self.loss_unanswered = False  # until an admin applies a policy
        self._by_kind: dict[type, list[Any]] = {}
        self._field_sets: dict[frozenset[str], set[str]] = {}
        self._label_sets: dict[tuple[tuple[str, str], ...], dict[str, str]] = {}
        # Two lists of one length: each `Control`, and the version from which it applied.
        self._versions = [0]
        self._controls = [first or Control()]

    @property
    def latest(self) -> Control:
        return self._controls[-1]

    @property
    def changed(self) -> int:
        """The last version that could change a decision."""
        return self._versions[-1]

    def all(self, kind: type[E]) -> Sequence[E]:
        """The entries of one kind, oldest first."""
        return self._by_kind.get(kind, ())

    def find(self, entry_id: str | None, kind: type[E]) -> E | None:
        _, entry = self.entries.get(entry_id or "", (0, None))
        return entry if isinstance(entry, kind) else None

    def version_of(self, entry: entries.Entry) -> int:
        return self.entries[entry.id][0]

    def at(self, version: int) -> Control:
        """What was in force once the entry with that version had been read."""
        return self._controls[bisect_right(self._versions, version) - 1]

    def add(self, version: int, entry: entries.Entry) -> None:
        """Takes the topic's next entry. One that repeats an id, passes a ceiling or is overtaken has no effect."""
        self.version = version
        # Two gateways can each find room under one ceiling, or replace one version of the policy. The topic's order
        # decides, the same for every reader.
        if entry.id in self.entries or self.latest.passes_ceiling(entry) or self.latest.has_overtaken(entry):
            return
        self._follow_losses(entry)
        self._share_parts(entry)
        self.entries[entry.id] = version, entry
        self._by_kind.setdefault(type(entry), []).append(entry)
        if isinstance(entry, entries.Undo):
            self.undone.setdefault((type(entry), entry.target), entry)
        if isinstance(entry, entries.TokenRevoked):
            self.revoked.add(entry.token)
        if isinstance(entry, entries.PricesLoaded):
            self.prices = entry
        control = self.latest.after(entry)
        if control.adjustments.add(version, entry):
            control = replace(control, adjusted=version)
        if control is not self.latest:
            self._versions.append(version)
            self._controls.append(control)

    def _share_parts(self, entry: entries.Entry) -> None:
        """Halves an entry's memory. Pydantic gives each object its own labels, and its own set of the given fields."""
        given = entry.model_fields_set
        entry.__pydantic_fields_set__ = self._field_sets.setdefault(frozenset(given), given)
        if isinstance(entry, entries.TokenIssued | entries.Requested):
            entry.labels = self._label_sets.setdefault(tuple(entry.labels.items()), entry.labels)

    def _follow_losses(self, entry: entries.Entry) -> None:
        if not self.entries:
            self.began = entry.at
            self.from_first_release = isinstance(entry, entries.PolicyApplied) and not entry.first
        if isinstance(entry, entries.DataLost):
            self.lost, self.loss_unanswered = entry, True
        elif isinstance(entry, entries.PolicyApplied) and entry.by_admin:
            self.loss_unanswered = False
