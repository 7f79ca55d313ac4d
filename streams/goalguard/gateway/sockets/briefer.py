"""Keeps a host's briefing current: its limits, and the list prices of the models that it uses."""

from collections.abc import Collection
from dataclasses import replace

from goalguard.clock import now_ms
from goalguard.control import History, matches_any_repo
from goalguard.guard.briefing import briefing
from goalguard.list_prices.table import in_force
from goalguard.list_prices.tariffs import USUAL_MODELS, tariffs
from goalguard_schemas.base import Labels
from goalguard_schemas.briefing import Briefing
from goalguard_schemas.fleet import MAX_REPOS
from goalguard_schemas.marks import unmarked
from goalguard_schemas.reports import Report
from goalguard_schemas.topics import DAY_MS

MAX_MODELS_PER_CONNECTION = 64


class Briefer:
    """For one connection, or one enrolment. A host keeps the prices that it was given, so each is sent once a day."""

    def __init__(self, history: History, instance: str, labels: Labels) -> None:
        self._history = history
        self._instance = instance
        self._labels = labels
        self._repos: tuple[str, ...] = ()  # that its sessions have reported
        self._priced: set[str] = set()  # as reports name them
        self._priced_for = self._day_and_table(now_ms())

    def first(self) -> Briefing:
        return self._with_prices_of(USUAL_MODELS)

    def of_limits(self) -> Briefing:
        """After a change to the policy or the halts."""
        return self._with_prices_of(())

    def for_report(self, report: Report, now: int) -> Briefing | None:
        """A briefing, if the report names a new repository, or a model whose present price the host lacks."""
        if self._priced_for != self._day_and_table(now):
            self._priced, self._priced_for = set(), self._day_and_table(now)
        if report.repo and report.repo not in self._repos and len(self._repos) < MAX_REPOS:
            self._repos += (report.repo,)
            return self._with_prices_of(report.usage.keys() - self._priced)
        if report.usage.keys() <= self._priced or len(self._priced) >= MAX_MODELS_PER_CONNECTION:
            return None
        return self._with_prices_of(report.usage.keys() - self._priced)

    def _day_and_table(self, now: int) -> tuple[int, object]:
        return now // DAY_MS, self._history.prices

    def _with_prices_of(self, models: Collection[str]) -> Briefing:
        now, table = now_ms(), in_force(self._history.prices)
        self._priced.update(models)
        names = {unmarked(model) for model in models}
        control = self._history.latest
        terms = control.terms(self._instance, self._labels)
        if self._repos:
            # A budget that matches only a repository needs its reserve too, or offline nothing would bound it.
            budgets = control.policy.budgets
            bound = [b for b in budgets if matches_any_repo(b.match, self._instance, self._labels, self._repos)]
            terms = replace(terms, budgets=tuple(bound))
        return briefing(terms, now, {name: tariffs(name, now, table) for name in names})
