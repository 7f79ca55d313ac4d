"""The worker's Prometheus metrics. No label names a session or an instance."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from goalguard.clock import now_ms, skew_ms
from goalguard.guard.rules.codes import STOP_CODES
from goalguard.ledger.balance import Balance, balance_of
from goalguard.worker.app import POOLS
from goalguard.worker.internals.app import App
from goalguard.worker.runtime.watchdog import Watchdog
from goalguard_schemas.amounts import PICOS_PER_USD

MAX_POOLS_SHOWN = 1000
UNBOUNDED = ("session", "instance")  # a budget per one of these has a pool for each

# Prometheus's `rate()` sees an increase only in a series that it has scraped before, so these begin at zero.
_NO_STOPS_YET = {
    (action, code, dry_run): 0 for action, codes in STOP_CODES.items() for code in codes for dry_run in (False, True)
}


class Metrics(Collector):
    def __init__(self, app: App, watchdog: Watchdog) -> None:
        self._app = app
        self._watchdog = watchdog

    def collect(self) -> Iterator[Metric]:
        context = self._app.context
        yield GaugeMetricFamily("goalguard_worker_ready", "As /readyz.", value=not self._watchdog.trouble())
        yield GaugeMetricFamily("goalguard_worker_clock_skew_seconds", "Ahead of Kafka's.", value=skew_ms() / 1000)

        lag = GaugeMetricFamily("goalguard_worker_lag_records", "Not yet applied.", labels=["topic", "partition"])
        for source, records in self._watchdog.lag.items():
            lag.add_metric([source.topic.removeprefix(f"{context.settings.prefix}-"), str(source.partition)], records)
        keys = GaugeMetricFamily("goalguard_worker_keys", "Sessions or pools that this worker holds.", labels=["table"])
        read = CounterMetricFamily("goalguard_worker_records", "Records read.", labels=["topic"])
        dead = CounterMetricFamily("goalguard_dead_letters", "Records skipped.", labels=["topic"])
        for store in self._app.stores:
            topic = store.spec.source.suffix
            keys.add_metric([store.spec.name], sum(len(part.states) for part in store.partitions.values()))
            read.add_metric([topic], context.records[topic])
            dead.add_metric([topic], context.dead_letters[topic])
        decisions = CounterMetricFamily(
            "goalguard_decisions", "Decisions made, without restatements.", labels=["action", "code", "dry_run"]
        )
        for (action, code, dry_run), count in (_NO_STOPS_YET | context.decisions).items():
            decisions.add_metric([action, code, str(dry_run).lower()], count)
        yield from (lag, keys, read, dead, decisions)
        yield from self._budgets()

    def _budgets(self) -> Iterator[Metric]:
        pools = list(islice(self._pools(), MAX_POOLS_SHOWN))
        figures = {"spent": "In this window.", "held": "In sessions' allowances.", "limit": "With grants."}
        for figure, meaning in figures.items():
            gauge = GaugeMetricFamily(f"goalguard_budget_{figure}", meaning, labels=["budget", "scope", "unit"])
            for pool in pools:
                amount = pool.leased if figure == "held" else getattr(pool, figure)
                name, _, scope = pool.totals.key.partition("/")
                if pool.budget.max_tokens:
                    gauge.add_metric([name, scope, "tokens"], amount.tokens)
                if pool.budget.max_usd:
                    gauge.add_metric([name, scope, "usd"], amount.picos / PICOS_PER_USD)
            yield gauge

    def _pools(self) -> Iterator[Balance]:
        control = self._app.context.control.history.latest
        shown = tuple(f"{budget.name}/".encode() for budget in control.policy.budgets if budget.per not in UNBOUNDED)
        [store] = [store for store in self._app.stores if store.spec is POOLS]
        for partition in store.partitions.values():
            for key in sorted(key for key in partition.states.known() if key.startswith(shown)):
                with suppress(ValueError, KeyError):  # a row that cannot be read is logged when it is loaded
                    pool = partition.states.get(key)
                    balance = pool and balance_of(pool.totals, control, now_ms())
                    if balance:
                        yield balance
