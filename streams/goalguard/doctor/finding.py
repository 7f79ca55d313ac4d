"""What a check reports."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from goalguard.errors import UserError

Status = Literal["ok", "warning", "problem", "not checked"]


@dataclass(frozen=True)
class Finding:
    """One line of `doctor`. Only a problem makes it exit with 1. A warning is of something that works for now."""

    check: str
    status: Status
    message: str  # a warning or problem ends with its fix


def attempt(check: str, status: Status, run: Callable[[], list[Finding]]) -> list[Finding]:
    """Runs a check. If it raises a `UserError`, that becomes its one finding, with this status."""
    try:
        return run()
    except UserError as error:
        return [Finding(check, status, str(error))]
