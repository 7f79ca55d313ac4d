"""What a token with labels may read of the policy and of operators' actions.

Their reasons, names and figures are free text about some team, so each is shown only to those whom it has hit.
The API and a bundle that is made for a token both follow these rules.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

from goalguard.control import Control, History, reaches
from goalguard_schemas import control as entries
from goalguard_schemas.policy import Policy


def subject_of(entry: entries.Entry, history: History) -> entries.Entry | None:
    """The entry that this one undoes or answers."""
    match entry:
        case entries.Release() | entries.GrantRevoked():
            return history.find(entry.target, entries.Halt) or history.find(entry.target, entries.Grant)
        case entries.TokenRevoked():
            return next(
                (each for each in reversed(history.all(entries.TokenIssued)) if each.token == entry.token), None
            )
        case entries.Declined():
            return history.find(entry.request, entries.Requested)
        case entries.Grant():
            request = history.find(entry.id.rpartition(".")[0], entries.Requested)
            return request if request and request.answer_id == entry.id else None
    return None


@dataclass
class Sight:
    """What one token may see. Make one for each request, as it remembers its answers."""

    labels: Mapping[str, str]  # the token's
    history: History
    hosts: Iterable[tuple[str, Mapping[str, str]]]  # its instances with their labels; this is read many times
    owns_pool: Callable[[str, Control], bool]
    owns_session: Callable[[entries.Requested | entries.OrderGiven], bool]
    is_admin: bool = False
    _reached: dict[frozenset[tuple[str, str]], bool] = field(default_factory=dict)

    def reached_by(self, match: Mapping[str, str]) -> bool:
        """Whether a halt, override or budget with this match concerns the token."""
        key = frozenset(match.items())
        if key not in self._reached:
            self._reached[key] = reaches(match, self.labels, self.hosts)
        return self._reached[key]

    def own_part(self, policy: Policy) -> Policy:
        """The policy without the overrides and budgets that bind only others."""
        if not self.labels:
            return policy
        overrides = tuple(override for override in policy.overrides if self.reached_by(override.match))
        budgets = tuple(budget for budget in policy.budgets if self.reached_by(budget.match))
        return policy.model_copy(update={"overrides": overrides, "budgets": budgets})

    def sees(self, entry: entries.Entry | None) -> bool:
        """Whether the token may read an entry. One that undoes another is seen by whoever sees that other."""
        match entry:
            case entries.PolicyApplied():
                return self._policy_changed(entry)
            case entries.PricesLoaded() | entries.DataLost():
                return True
            case entries.Halt():
                return self.reached_by(entry.labels)
            case entries.Release() | entries.GrantRevoked() | entries.Declined():
                return self.sees(subject_of(entry, self.history))
            case entries.Grant() | entries.Correction():
                # By the policy of that time, as a budget's name may since have passed to another team.
                return self.owns_pool(entry.pool, self.history.at(self.history.version_of(entry)))
            case entries.Requested() | entries.OrderGiven():
                return self.owns_session(entry)
        # Tokens, and any kind of entry that is added without a case above, are for admins alone.
        return self.is_admin

    def _policy_changed(self, entry: entries.PolicyApplied) -> bool:
        """Whether that version changed anything that binds the token."""
        version, history = self.history.version_of(entry), self.history
        before = history.at(version - 1)
        if not self.labels or not before.policy_version:
            return True
        return self.own_part(before.policy) != self.own_part(history.at(version).policy)
