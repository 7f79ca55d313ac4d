"""Writes `json/` and the connector's constants. Run it after changing a schema: python schemas/generate.py"""

import json
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from goalguard.control import Control
from goalguard.guard.briefing import briefing
from goalguard_schemas import base, codes, control, decisions, events, fleet, ledger, policy, reports, wire

FOLDER = Path(__file__).with_name("json")
CONSTANTS = Path(__file__).parents[1] / "streams/goalguard/connector/plugin/constants.mjs"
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


def render_constants() -> str:
    """The constants that the connector uses, and the patterns that its names must fit."""
    source = "".join(file.read_text("utf-8") for file in CONSTANTS.parent.glob("*.mjs") if file != CONSTANTS)
    lines = ["// Written by schemas/generate.py. The modules of goalguard_schemas say what each constant means."]
    for module in (wire, reports, codes):
        for name, value in vars(module).items():
            if name.isupper() and isinstance(value, int | str | tuple) and name in source:
                lines.append(f"export const {name} = {json.dumps(value)}")
    patterns = {"ID": base.Id, "CODE": base.Code, "MODEL_NAME": base.ModelName, "REPO_NAME": base.RepoName}
    for name, kind in patterns.items():
        lines.append(f"export const {name} = /{TypeAdapter(kind).json_schema()['pattern']}/")
    # What holds until a home first reaches its gateway: it has not enrolled, or its token was put there by hand.
    unbriefed = briefing(Control().terms("", {}), 0, {})
    unbriefed.allowance.full_limits["maxUsd"] = wire.UNBRIEFED_MICROS
    lines += ["/** @type {any} */", f"export const UNBRIEFED = {unbriefed.to_json().decode()}"]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    for name in SCHEMAS:
        (FOLDER / f"{name}.json").write_text(render(name), "utf-8")
    CONSTANTS.write_text(render_constants(), "utf-8")
