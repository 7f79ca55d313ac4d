"""What every part of the benchmark is given: its sizes, a scratch folder, and a Kafka and Redis of its own."""

import os
from contextlib import ExitStack
from dataclasses import dataclass

import psutil

from goalguard.kafka.plan import PARTITIONS
from goalguard.local.broker import cluster
from goalguard.local.ports import free_port
from goalguard.local.redis_server import RedisServer
from tests import services


@dataclass(frozen=True)
class Size:
    """Times are seconds. A window covers a whole number of heartbeats and snapshots, as each comes in a burst."""

    instances: int = 100
    many_instances: int = 500
    settle_s: int = 15  # after a stack has started
    idle_s: int = 30
    waiting_spread_s: int = 15  # the waiting goals start within this time
    waiting_s: int = 120
    warm_up_s: int = 20
    calls_s: int = 50
    many_calls_s: int = 30
    proxy_calls: int = 120
    logs: int = 300
    sessions: int = 4000  # of the worker against Quix Streams
    waves: int = 12
    quiet_rate: int = 100  # reports a second, of the gates against the echo
    busy_rate: int = 200
    turns: int = 8
    turn_s: int = 4
    spend_rows: int = 7200
    rush_instances: int = 300
    live_sessions: int = 10_000  # of `memory` and `failover`
    changelog_s: int = 600  # the table's `segment.ms`
    fleet_hosts: int = 10_000  # and twice as many in `fleet-failover`
    fleet_runners: int = 50_000
    fleet_warm_up_s: int = 12
    fleet_idle_s: int = 60
    fleet_calls_s: int = 20
    fleet_gates_s: int = 20
    control_entries: int = 100_000


FULL = Size()
SMALL = Size(
    instances=20,
    many_instances=40,
    settle_s=2,
    idle_s=5,
    waiting_spread_s=3,
    waiting_s=30,
    warm_up_s=10,
    calls_s=15,
    many_calls_s=10,
    proxy_calls=10,
    logs=9,
    sessions=400,
    waves=3,
    quiet_rate=50,
    busy_rate=50,
    turns=2,
    turn_s=2,
    spend_rows=720,
    rush_instances=30,
    live_sessions=400,
    changelog_s=50,
    fleet_hosts=2000,
    fleet_runners=1000,
    fleet_warm_up_s=4,
    fleet_idle_s=30,
    fleet_calls_s=10,
    fleet_gates_s=6,
    control_entries=3000,
)


class Bench:
    def __init__(self, size, folder, against, against_name):
        self.size = size
        self.folder = folder
        self.against = against  # the Python of the other commit, or None
        self.against_name = against_name
        self.figures = {}  # of the parts that have run
        self._running = ExitStack()
        self.broker = self.redis = None

    def fresh_settings(self):
        """A prefix of its own. Kafka and Redis start if need be, and stay up so that the next part meets them warm."""
        if self.broker is None:
            folder = self.folder / f"services-{free_port()}"
            # Deleted topics would otherwise fill the disk for a minute each.
            [broker] = cluster(folder, properties={"log.segment.delete.delay.ms": "1000"})
            redis = RedisServer(folder / "redis", free_port())
            for part in broker, redis:
                self._running.callback(part.kill)
                part.start()
                part.wait_ready()
            self.broker, self.redis = broker, redis
        return services.fresh_settings(self.broker.address, self.redis.url)

    def stop_services(self):
        self._running.close()
        self.broker = self.redis = None

    def stack(self, policy, **options):
        """A worker, a gateway and the views, on topics of their own. Use it in `with`."""
        settings = self.fresh_settings()
        return services.Stack(settings, self.folder / settings.prefix, policy=policy, partitions=PARTITIONS, **options)


def clean_environment():
    """This process's variables, without those that would aim a command at the user's stack or at this tree."""
    kept = ("GOALGUARD_CACHE", "GOALGUARD_MAVEN_MIRROR")
    dropped = ("GOALGUARD_", "PYTHONPATH")
    return {name: value for name, value in os.environ.items() if name in kept or not name.startswith(dropped)}


def say(text):
    print(text, flush=True)


def cpu_s(*parts):
    return sum(sum(psutil.Process(part.pid).cpu_times()[:2]) for part in parts)


def percentile(values, share):
    return sorted(values)[min(int(len(values) * share), len(values) - 1)]


def assert_alike(what, ours, theirs, tolerance=0.1):
    """A ratio of costs means nothing unless both sides did the same work."""
    assert ours and abs(ours - theirs) <= tolerance * max(ours, theirs), f"{what}: {ours:,} against {theirs:,}"
