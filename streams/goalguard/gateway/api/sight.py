"""What a token with labels may read of the policy and of operators' actions.

Their reasons, names and figures are free text about some team, so each is shown only to those whom it has hit.
"""

from collections.abc import Mapping

from goalguard.auth import Caller
from goalguard.control import reaches
from goalguard.gateway.api import pools
from goalguard.gateway.services import Services
from goalguard_schemas import control as entries
from goalguard_schemas.policy import Policy


def subject_of(entry: entries.Entry, gateway: Services) -> entries.Entry | None:
    """The entry that this one undoes or answers."""
    journal = gateway.journal
    match entry:
        case entries.Release() | entries.GrantRevoked():
            return journal.find(entry.target, entries.Halt) or journal.find(entry.target, entries.Grant)
        case entries.TokenRevoked():
            return next((each for each in journal.all(entries.TokenIssued) if each.token == entry.token), None)
        case entries.Declined():
            return journal.find(entry.request, entries.Requested)
        case entries.Grant():
            request = journal.find(entry.id.rpartition(".")[0], entries.Requested)
            return request if request and request.answer_id == entry.id else None
    return None


class Sight:
    """What one caller may see. Make one for each request, as it remembers its answers."""

    def __init__(self, caller: Caller, gateway: Services, own: Mapping[str, Mapping[str, str]]) -> None:
        self.caller = caller
        self._gateway = gateway
        self._own = own
        self._reached: dict[frozenset[tuple[str, str]], bool] = {}

    @classmethod
    async def of(cls, caller: Caller, gateway: Services) -> "Sight":
        return cls(caller, gateway, await gateway.roster.within(caller.labels) if caller.labels else {})

    def reached_by(self, match: Mapping[str, str]) -> bool:
        """Whether a halt, override or budget with this match is the caller's business."""
        key = frozenset(match.items())
        if key not in self._reached:
            self._reached[key] = reaches(match, self.caller.labels, self._own.items())
        return self._reached[key]

    def own_part(self, policy: Policy) -> Policy:
        """The policy without the overrides and budgets that bind only others."""
        if not self.caller.labels:
            return policy
        overrides = tuple(override for override in policy.overrides if self.reached_by(override.match))
        budgets = tuple(budget for budget in policy.budgets if self.reached_by(budget.match))
        return policy.model_copy(update={"overrides": overrides, "budgets": budgets})

    def sees(self, entry: entries.Entry | None) -> bool:
        """Whether the caller may read an entry. One that undoes another is seen by whoever sees that other."""
        journal, history = self._gateway.journal, self._gateway.history
        match entry:
            case entries.PolicyApplied():
                return self._policy_changed(entry)
            case entries.PricesLoaded() | entries.DataLost():
                return True
            case entries.Halt():
                return self.reached_by(entry.labels)
            case entries.Release() | entries.GrantRevoked() | entries.Declined():
                return self.sees(subject_of(entry, self._gateway))
            case entries.Grant() | entries.Correction():
                # By the policy of that time, as a budget's name may since have passed to another team.
                return pools.owned(entry.pool, self.caller, self._gateway, history.at(journal.version(entry)))
            case entries.Requested():
                return self.caller.sees(entry.labels)
            case entries.OrderGiven():
                return not self.caller.labels or entry.session.partition("/")[0] in self._own
        # Tokens, and any kind of entry that is added without a case above, are for admins alone.
        return self.caller.role == "admin"

    def _policy_changed(self, entry: entries.PolicyApplied) -> bool:
        """Whether that version changed anything that binds the caller."""
        version, history = self._gateway.journal.version(entry), self._gateway.history
        before = history.at(version - 1)
        if not self.caller.labels or not before.policy_version:
            return True
        return self.own_part(before.policy) != self.own_part(history.at(version).policy)
