"""What a check reports."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Finding:
    """One line of `doctor`. Only a problem makes it exit with 1. A warning is of something that works for now."""

    check: str
    status: Literal["ok", "warning", "problem", "not checked"]
    message: str  # a warning or problem ends with its fix
