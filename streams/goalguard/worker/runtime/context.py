"""What all of a worker's partitions share."""

import time
from collections import Counter
from dataclasses import dataclass, field

from goalguard.kafka.control_feed import ControlFeed
from goalguard.settings import Settings
from goalguard.worker.runtime.outputs import Outputs

WATCH_S = 1.5


@dataclass
class Context:
    settings: Settings
    partitions: int
    control: ControlFeed
    outputs: Outputs
    # Plain counts, read when metrics are asked for: a Prometheus counter would take a lock for each record.
    records: Counter[str] = field(default_factory=Counter)  # by topic
    dead_letters: Counter[str] = field(default_factory=Counter)  # by topic
    decisions: Counter[tuple[str, str, bool]] = field(default_factory=Counter)  # by action, code and dry run
    watched_until: float = 0  # on the monotonic clock

    def watch(self) -> None:
        """A gateway has asked with a tick for up-to-date views. For a moment, all is sent and saved at once."""
        self.watched_until = time.monotonic() + WATCH_S
        self.outputs.hurry()
