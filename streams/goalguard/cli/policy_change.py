"""What `policy apply` and `policy rollback` share: the preview, the question at a terminal, and the result.

Both first ask the gateway what the change would do. That one answer is printed for `--preview`, decides whether to ask,
and is printed afterwards as what the change did.
"""

import sys
from typing import Any

from rich.console import Console

from goalguard.api_client import call
from goalguard.cli.acting import confirm
from goalguard.terminal import errors, warn

MANY_STOPS = 3


class PolicyChange:
    """One apply or rollback, from its preview to its result."""

    def __init__(self, file: str | None, proposal: dict[str, Any]) -> None:
        """Asks the gateway what would come of it. `file` is None for a rollback."""
        self.preview = call("POST", "/policy/preview", params={"fresh": True}, body=proposal)
        self._name = file or f"version {self.preview['to']}"
        self._is_rollback = file is None
        self._version = self.preview["version"]
        self._applied = False
        self._asked = False

    def ask_first(self, *, yes: bool) -> None:
        """Asks a person before a change that stops many goals, or that cannot be tried because Redis is down.

        A script is not asked, since a pipeline that applies the policy has nobody to answer.
        """
        risky = self.preview["changes"] and (self.preview["impact"] is None or self._stops() >= MANY_STOPS)
        if risky and not yes and sys.stdin.isatty():
            self.show(errors)
            confirm("Apply it?", "Nothing was changed.", yes=False)
            self._asked = True

    def send(self, method: str, path: str, body: dict[str, Any]) -> None:
        """Makes the change. It is refused if somebody has applied a policy since the preview."""
        result = call(method, path, body=body | {"replaces": self.preview["version"]})
        self._applied, self._version = result["changed"], result["version"]

    def summary(self) -> dict[str, Any]:
        """The result, for `--json`."""
        foreseen = {key: self.preview[key] for key in ("changes", "impact")}
        return {"applied": self._applied, "version": self._version, **foreseen}

    def _stops(self) -> int:
        impact = self.preview["impact"]
        return impact["stops"]["total"] + impact["stopsWithoutGoal"]["total"] if impact else 0

    def _heading(self) -> str:
        changes = self.preview["changes"]
        if self._applied and self._is_rollback:
            return f"Put {self._name} back, as version {self._version}."
        if self._applied:
            wording = "" if changes else " Only its wording changed."
            return f"Applied {self._name} as version {self._version}.{wording}"
        if changes:
            return f"Against version {self._version}, {self._name} would change:"
        return f"No change: version {self._version} already has these settings."

    def show(self, screen: Console) -> None:
        changes, impact = self.preview["changes"], self.preview["impact"]
        screen.print(self._heading())
        if changes and not self._asked:  # whoever was asked has just read all this
            print_changes(screen, changes)
            if impact:
                screen.print(impact["applied" if self._applied else "message"], style="red" if self._stops() else None)
            if self.preview["warning"]:
                warn(self.preview["warning"])
        if self._applied and self._stops():
            # A plain rollback of a rollback would go further back, not return.
            to = f" --to {self.preview['version']}" if self._is_rollback else ""
            screen.print(f"To undo it: goalguard policy rollback{to} --reason TEXT")


def print_changes(screen: Console, changes: list[dict[str, Any]]) -> None:
    """Prints a line for each setting that was added (+), removed (-) or changed (~)."""
    for change in changes:
        key, before, after = change["key"], change["before"], change["after"]
        if before is None:
            screen.print(f"  + {key}: {after}", style="green")
        elif after is None:
            screen.print(f"  - {key}: {before}", style="red")
        else:
            screen.print(f"  ~ {key}: {before} -> {after}", style="yellow")
