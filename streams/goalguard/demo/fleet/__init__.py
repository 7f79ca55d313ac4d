"""A seeded fleet of simulated harnesses that speak the connector's wire protocol."""

from goalguard.demo.fleet.fleet import Fleet
from goalguard.demo.fleet.habits import Habits
from goalguard.demo.fleet.instance import Instance
from goalguard.demo.fleet.session import Session

__all__ = ["Fleet", "Habits", "Instance", "Session"]
