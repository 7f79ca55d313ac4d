"""What a rule is shown, and what it may say."""

from dataclasses import dataclass, field, replace
from typing import Literal

from goalguard.control import History, Terms, scope_of
from goalguard.formats.words import show_labels
from goalguard.guard.state import Session
from goalguard.ledger.windows import DAY
from goalguard_schemas.base import PROBE, pool_key
from goalguard_schemas.codes import AUTO_RESUMED_PAUSES
from goalguard_schemas.decisions import Action, Answer, Figures
from goalguard_schemas.ledger import Alert, Claim, Spend
from goalguard_schemas.policy import Budget

Output = Answer | Claim | Spend | Alert

RESUME = "/goal resume"


@dataclass(slots=True)
class Verdict:
    """What a rule wants. It becomes a decision once it is written into an answer."""

    action: Action
    code: str
    rule: str | None = None
    figures: Figures = field(default_factory=dict)
    message: str = ""
    dry: bool = False
    detail: str = ""  # what the model must not read, such as an operator's reason
    limit: bool = False  # a block that only a person, an operator or the model lifts
    spares_goal: bool = False  # it stops one subagent, and the goal goes on
    check_in: bool = False  # a resume that only wakes the agent to check on its subagents; the wait goes on


class RuleContext:
    """One session under the policy and halts in force, during one step."""

    __slots__ = ("enforced_pools", "limits", "outputs", "pools", "session", "terms")

    def __init__(self, session: Session, history: History) -> None:
        terms = history.at(session.control).terms(session.instance, session.labels)
        if session.instance.startswith(PROBE):
            terms = replace(terms, budgets=(), halt=None)
        self.session: Session = session
        self.terms: Terms = terms
        self.limits = terms.limits
        self.pools: dict[str, Budget] = {}
        self.enforced_pools: dict[str, Budget] = {}  # those of budgets that are not dry runs
        for budget in terms.budgets:
            pool = pool_key(budget.name, scope_of(budget, session.key, session.labels))
            self.pools[pool] = budget
            if not budget.dry_run:
                self.enforced_pools[pool] = budget
        self.outputs: list[Output] = []

    def alert(self, kind: Literal["block", "failed"], goal_id: str, code: str, what: str, message: str) -> None:
        """Raises an alert about a stop. Its key lets one through a day, and one more after each resume.

        The model's own resumes do not count, as it could make any number of them.
        """
        session, goal = self.session, self.session.report.goal
        key = f"{kind}/{session.key}/{goal_id}/{code}/{session.now // DAY}"
        if goal and goal.resumed and goal.resumed.by in ("person", "operator"):
            key += f"/{goal.resumed.revision}"
        where = ", ".join(filter(None, [session.instance, show_labels(session.labels)]))
        self.outputs.append(
            Alert(
                key=key,
                kind=kind,
                at=session.now,
                title=f"{what}: {code} on {where}",
                message=f"{message} For its timeline: goalguard explain {session.key}",
                labels=session.labels | {"instance": session.instance},
                session=session.key,
            )
        )

    @property
    def stoppable(self) -> bool:
        """Whether the goal is running or waiting. No other goal is blocked, since lifting the block would start it."""
        goal = self.session.report.goal
        if goal is None:
            return False
        return (goal.phase == "active" and goal.armed) or goal.held in AUTO_RESUMED_PAUSES
