"""The gateway's Prometheus metrics. No label names a session or an instance."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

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
