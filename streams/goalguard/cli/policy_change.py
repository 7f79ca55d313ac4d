"""What `policy apply` and `policy rollback` share: the preview, the question at a terminal, and the account."""

import sys
from typing import Any

from rich.console import Console

from goalguard.api_client import call
from goalguard.cli.acting import confirm
from goalguard.terminal import errors, out

MANY_GOALS = 3
MAX_TEAMS = 20


class PolicyChange:
    def __init__(self, file: str | None, proposal: dict[str, Any]) -> None:
        """Asks the gateway what would come of it. `file` is None for a rollback."""
        self.preview = call("POST", "/policy/preview", params={"fresh": True}, body=proposal)
        self._name = file or f"version {self.preview['to']}"
        self._is_rollback = file is None
        self._version = self.preview["version"]
        self._applied = False
        self._asked = False

    def ask_first(self, *, yes: bool) -> None:
        """A script is not asked, since a pipeline that applies the policy has nobody to answer."""
        impact = self.preview["impact"]
        risky = self.preview["changes"] and (impact is None or impact["stops"]["total"] >= MANY_GOALS)
        if risky and not yes and sys.stdin.isatty():
            self._show_on(errors)
            confirm("Apply it?", "Nothing was changed.", yes=False)
            self._asked = True

    def made(self, result: dict[str, Any]) -> None:
        self._applied, self._version = result["changed"], result["version"]

    def summary(self) -> dict[str, Any]:
        foreseen = {key: self.preview[key] for key in ("changes", "impact")}
        return {"applied": self._applied, "version": self._version, **foreseen}

    def show(self) -> None:
        self._show_on(out)

    def _show_on(self, screen: Console) -> None:
        changes, impact = self.preview["changes"], self.preview["impact"]
        if self._applied and self._is_rollback:
            screen.print(f"Put {self._name} back, as version {self._version}.")
        elif self._applied:
            wording = "" if changes else " Only its wording changed."
            screen.print(f"Applied {self._name} as version {self._version}.{wording}")
        elif changes:
            screen.print(f"Against version {self._version}, {self._name} would change:")
        else:
            screen.print(f"No change: version {self._version} already has these settings.")
        if not changes:
            return
        if not self._asked:
            print_changes(screen, changes)
            if impact:
                self._print_impact(screen, impact)
            if self.preview["warning"]:
                errors.print(f"Warning: {self.preview['warning']}", style="yellow")
        if self._applied and impact and impact["stops"]["total"]:
            # A plain rollback of a rollback would go further back, not return.
            to = f" --to {self.preview['version']}" if self._is_rollback else ""
            screen.print(f"To undo it: goalguard policy rollback{to} --reason TEXT")

    def _print_impact(self, screen: Console, impact: dict[str, Any]) -> None:
        stops, resumes = impact["stops"], impact["resumes"]
        stop, let = ("stops", "lets") if self._applied else ("would stop", "would let")
        sentence = f"It {stop} {stops['total']:,} of {_goals(impact['live'], 'live')} at once"
        screen.print(sentence + (":" if stops["total"] else "."), style="red" if stops["total"] else None)
        _print_teams(screen, stops["teams"])
        if resumes["total"]:
            screen.print(f"It {let} {_goals(resumes['total'], 'blocked')} go on:")
            _print_teams(screen, resumes["teams"])


def print_changes(screen: Console, changes: list[dict[str, Any]]) -> None:
    for change in changes:
        key, before, after = change["key"], change["before"], change["after"]
        if before is None:
            screen.print(f"  + {key}: {after}", style="green")
        elif after is None:
            screen.print(f"  - {key}: {before}", style="red")
        else:
            screen.print(f"  ~ {key}: {before} -> {after}", style="yellow")


def _goals(count: int, kind: str) -> str:
    return f"{count:,} {kind} {'goal' if count == 1 else 'goals'}"


def _print_teams(screen: Console, teams: dict[str, dict[str, int]]) -> None:
    for team, codes in list(teams.items())[:MAX_TEAMS]:
        screen.print(f"  {team}: {', '.join(f'{count:,} {code}' for code, count in codes.items())}")
    if len(teams) > MAX_TEAMS:
        screen.print(f"  and {len(teams) - MAX_TEAMS:,} more teams")
