"""The gateway's Prometheus metrics. No label names a session or an instance."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily

from goalguard.views.spend import Charge, add_to
from goalguard_schemas.amounts import to_usd

REGISTRY = CollectorRegistry()
ProcessCollector(registry=REGISTRY)

GATE_SECONDS = Histogram(
    "goalguard_gateway_gate_seconds",
    "From a gate's first report reaching the gateway to its answer leaving it.",
    ["kind"],
    buckets=(0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 15),
    registry=REGISTRY,
)
CONNECTIONS = Gauge("goalguard_gateway_connections", "Open connector sockets.", registry=REGISTRY)
INSTANCES = Gauge("goalguard_gateway_instances", "Instances with an open socket.", registry=REGISTRY)
READY = Gauge("goalguard_gateway_ready", "1 if a probe was answered on every partition.", registry=REGISTRY)
REPORTS = Counter("goalguard_gateway_reports", "Reports accepted.", registry=REGISTRY)
REFUSALS = Counter("goalguard_gateway_refusals", "Frames and connections refused.", ["cause"], registry=REGISTRY)
WRITE_FAILURES = Counter("goalguard_gateway_write_failures", "Records that Kafka did not take.", registry=REGISTRY)


@dataclass(frozen=True)
class SpendCounters:
    """The whole fleet's spend, from the read model. So every gateway gives the same figures, and no restart or repeated
    record changes them."""

    totals: Iterable[Charge]
    labels: Sequence[str]

    def collect(self) -> list[CounterMetricFamily]:
        names = ["model", *self.labels]
        usd = CounterMetricFamily("goalguard_spend_usd", "Dollars spent by the whole fleet.", labels=names)
        calls = CounterMetricFamily("goalguard_spend_calls", "Model calls of the whole fleet.", labels=names)
        tokens = CounterMetricFamily("goalguard_spend_tokens", "Tokens of the whole fleet.", labels=[*names, "kind"])
        # Totals that were kept under an earlier choice of labels may now belong to one series.
        series: dict[tuple[str, ...], Charge] = {}
        for charge in self.totals:
            add_to(series, (charge.model, *(charge.labels.get(name, "") for name in self.labels)), charge)
        for values, charge in series.items():
            usd.add_metric(values, float(to_usd(charge.picos)))
            calls.add_metric(values, charge.calls)
            for kind, count in zip(("input", "output", "cache_read", "cache_write"), charge.tokens, strict=True):
                tokens.add_metric([*values, kind], count)
        return [usd, calls, tokens]
