"""Cuts a bundle down to what a token with labels may see.

The sessions are already the token's own. What could tell of another team is the rest: control entries, the policy's
overrides and budgets, alerts, and other sessions' claims on a shared pool. Everything that the guard used to judge the
token's sessions stays, so they replay to the same decisions.
"""

from collections.abc import Iterator, Mapping

from goalguard.control import Control, History
from goalguard.ledger.balance import pool_labels
from goalguard.views.sight import Sight
from goalguard_schemas.control import Entry, PolicyApplied
from goalguard_schemas.decisions import Answer
from goalguard_schemas.events import Event, Reported, Tick
from goalguard_schemas.ledger import Claim


class Visibility:
    """`within` is the token's labels. It must be shown the bundle's events before it is asked about anything else."""

    def __init__(self, within: Mapping[str, str], history: History) -> None:
        self.shared_pools: set[str] = set()  # those from which a claim was left out
        self.moved: set[str] = set()  # sessions that were another team's for a time, which is left out
        self._within, self._history = within, history
        self._sessions: set[str] = set()  # those whose latest report so far has the token's labels
        self._hosts: dict[str, list[dict[str, str]]] = {}  # each set of labels that an instance has reported under

    def sees(self, labels: Mapping[str, str]) -> bool:
        return self._within.items() <= labels.items()

    def admit(self, record: Event | Claim | Answer) -> bool:
        """Takes note of a record of any stream, and returns whether the token may see it."""
        if isinstance(record, Claim):
            if self._is_own(record.session) or self._owns_pool(record.key, self._history.at(record.control)):
                return True
            self.shared_pools.add(record.key)
            return False
        if isinstance(record, Answer):
            return record.key not in self.moved
        if isinstance(record, Reported) and not self.sees(record.labels):
            self.moved.add(record.key)
            self._sessions.discard(record.key)
        elif isinstance(record, Reported):
            self._sessions.add(record.key)
            if record.labels not in self._hosts.setdefault(record.instance, []):
                self._hosts[record.instance].append(record.labels)
        return isinstance(record, Tick) or record.key in self._sessions

    def entries(self) -> Iterator[tuple[int, Entry]]:
        """Yields the control entries that the token may see, with their versions."""
        hosts = [(host, labels) for host, each in self._hosts.items() for labels in each]
        sight = Sight(self._within, self._history, hosts, self._owns_pool, lambda entry: self._is_own(entry.session))
        for version, entry in self._history.entries.values():
            if isinstance(entry, PolicyApplied):
                # Decisions count the policies, so each one stays. Its comments may be about anyone.
                hidden = {"text": ""} if sight.sees(entry) else {"text": "", "who": "", "reason": ""}
                yield version, entry.model_copy(update={"policy": sight.own_part(entry.policy), **hidden})
            elif sight.sees(entry):
                yield version, entry

    def _is_own(self, session: str) -> bool:
        return session in self._sessions and session not in self.moved

    def _owns_pool(self, pool: str, control: Control) -> bool:
        """Whether only the token's own sessions drew on the pool, under the policy of that control version."""
        name, _, scope = pool.partition("/")
        budget = control.budget(name)
        if budget is None:
            return False
        labels = pool_labels(budget, scope)
        if budget.per == "instance" and scope in self._hosts:
            # A repo is a session's own label, and the host's sessions in other repos draw on the same pool.
            labels |= {name: value for name, value in self._hosts[scope][-1].items() if name != "repo"}
        return scope in self._sessions or self.sees(labels)
