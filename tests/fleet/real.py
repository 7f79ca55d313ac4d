"""The simulated fleet against a real stack."""

import json

from goalguard.demo.fleet import Fleet
from goalguard_schemas.amounts import NOTHING, Amount
from goalguard_schemas.topics import POOLS_TABLE


def fleet(stack, seed):
    return Fleet([g.url for g in stack.gateways], lambda name, labels: stack.token("instance", name, labels), seed)


def booked(stack, budget):
    """What the ledger's last snapshot says was spent, in all windows."""
    rows = [record.value for record in stack.records(POOLS_TABLE) if record.key == f"{budget}/".encode()]
    return sum((Amount(**amount) for row in rows[-1:] for amount in json.loads(row)["spend"].values()), NOTHING)
