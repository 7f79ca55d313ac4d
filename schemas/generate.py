"""Writes `json/` from the models. Run it after changing one: python schemas/generate.py"""

import json
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from goalguard_schemas import control, decisions, events, fleet, ledger, policy, wire

FOLDER = Path(__file__).with_name("json")
# An example's file name starts with the name of its schema.
SCHEMAS: dict[str, TypeAdapter[Any]] = {
    "upstream": wire.UPSTREAM,
    "downstream": wire.DOWNSTREAM,
    "events": events.EVENT,
    "decisions": TypeAdapter(decisions.Answer),
    "ledger": ledger.LEDGER_RECORD,
    "spend": TypeAdapter(ledger.Spend),
    "alerts": TypeAdapter(ledger.Alert),
    "control": control.ENTRY,
    "instances": TypeAdapter(fleet.Presence),
    "dead-letters": TypeAdapter(fleet.DeadLetter),
    "policy": TypeAdapter(policy.Policy),
}


def render(name: str) -> str:
    schema = {"$schema": "https://json-schema.org/draft/2020-12/schema", **SCHEMAS[name].json_schema()}
    return json.dumps(schema, indent=1) + "\n"


if __name__ == "__main__":
    for name in SCHEMAS:
        (FOLDER / f"{name}.json").write_text(render(name), "utf-8")
