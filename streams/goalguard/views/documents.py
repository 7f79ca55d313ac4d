"""What the read routes answer. Each says in `view` how up to date it is."""

from goalguard.views.instances import InstanceRow
from goalguard.views.pools import BudgetRow, PoolRow, Sum
from goalguard.views.progress import Freshness
from goalguard.views.rates import Chart, GroupRate, SessionRate
from goalguard.views.report import Report
from goalguard.views.sessions import Counts, SessionRow
from goalguard.views.stops import RuleRow
from goalguard.views.timeline import Entry
from goalguard_schemas.base import Model
from goalguard_schemas.fleet import DeadLetter
from goalguard_schemas.ledger import Alert


class Document(Model):
    view: Freshness


class SessionPage(Counts, Document):
    sessions: list[SessionRow]


class InstancePage(Document):
    counts: dict[str, int]
    total: int
    instances: list[InstanceRow]


class Spender(Sum):
    session: SessionRow


class Status(SessionPage):
    instance_counts: dict[str, int]
    instances: list[InstanceRow]
    waits: list[SessionRow]
    spenders_since: int
    spenders: list[Spender] | None  # null while spend is being read
    alerts: list[Alert]
    dead_letters: list[DeadLetter]


class Top(Document):
    sessions: list[SessionRate]  # fastest first, like the instances and the groups
    instances: list[GroupRate]
    by: str
    groups: list[GroupRate]
    rate: Sum  # of them all
    spending: int  # sessions, whether or not they are listed
    chart: Chart | None


class Stops(Document):
    since: int  # later than was asked for, if older stops are not kept
    rules: list[RuleRow]


class Explanation(Document):
    session: SessionRow
    reason: str | None  # why it is stopped now
    pools: list[PoolRow]
    timeline: list[Entry]
    summary: list[Entry]  # the same without routine, and with runs of like rounds as one entry
    cut_at: int | None  # entries before this time may be missing


class Budgets(Document):
    budgets: list[BudgetRow]


class SpendReport(Report, Document):
    pass
