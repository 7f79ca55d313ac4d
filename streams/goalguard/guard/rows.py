"""A session's record as a row of the sessions table, in today's format or an earlier one."""

import json
from typing import Any

from pydantic import TypeAdapter, ValidationError

from goalguard.guard.state import Session

_SESSION = TypeAdapter(Session)


def dump(session: Session) -> bytes:
    return _SESSION.serializer.to_json(session, by_alias=True)


def load(row: bytes) -> Session:
    try:
        return _SESSION.validate_json(row)
    except ValidationError as invalid:
        if not any(error["loc"] == ("v",) and error["input"] == 1 for error in invalid.errors()):
            raise
    return _SESSION.validate_json(json.dumps(_from_version_1(json.loads(row))))


def _from_version_1(old: dict[str, Any]) -> dict[str, Any]:
    """Version 1 kept every field on the session or its goal. Fields that are not named here kept their names."""
    new: dict[str, Any] = old | {
        "v": 2,
        "last_report_at": old["heard"],
        "last_decisions": old["said"],
        "last_dry_run": old["dry"],
        "sent_bounds": old["told"] and [*old["told"][:3], None, old["report"]["seq"]],
        "bases": {"maxTokens": old["total"]["tokens"], "maxUsd": old["total"]["picos"]},
        "tokens": old | {"evicted_until": old["forgotten"], "last_charge": old["last"]},
    }
    goal = old["goal"]
    if goal is None:
        return new
    # These two limits counted a goal's spend, and now count the session's. They had stopped for a finished goal.
    if old["report"]["goal"]["phase"] != "complete":
        for key, unit in ("maxTokens", "tokens"), ("maxUsd", "picos"):
            new["bases"][key] -= goal["spent"][unit] - goal["base"][unit]
    return new | {
        "residency": goal,
        "rounds": goal
        | {"last_counted_round": goal["judged"], "last_was_empty": goal["idle"], "recent_fingerprints": goal["seen"]},
        "goal": goal
        | {
            "last_resume": goal["renewed"],
            "block_sent_at": goal.get("stopping"),
            "pause_before_restart": goal["orphan"],
        },
        "bases": new["bases"] | {"maxGoalRounds": goal["round_base"]},
    }
