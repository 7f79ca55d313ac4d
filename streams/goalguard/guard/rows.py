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
    new = old | {
        "v": 2,
        "last_report_at": old["heard"],
        "last_decisions": old["said"],
        "last_dry_run": old["dry"],
        "sent_bounds": old["told"],
        "tokens": old | {"evicted_until": old["forgotten"], "last_charge": old["last"]},
    }
    goal = old["goal"]
    if goal is None:
        return new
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
        "bases": {
            "maxGoalRounds": goal["round_base"],
            "maxTokens": goal["base"]["tokens"],
            "maxUsd": goal["base"]["picos"],
        },
    }
