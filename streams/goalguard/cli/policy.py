"""`goalguard policy`."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.console import Console

from goalguard.api_client import call
from goalguard.cli.options import Reason
from goalguard.errors import UserError
from goalguard.terminal import Json, errors, out, print_json

if TYPE_CHECKING:
    from goalguard_schemas.policy import Policy

app = typer.Typer()
policy_app = typer.Typer(no_args_is_help=True, help="Check, apply, show or import the limits and budgets.")
app.add_typer(policy_app, name="policy")

File = Annotated[Path, typer.Argument(metavar="FILE", help="A policy file, or - for standard input.")]


@policy_app.command()
def check(file: File, json: Json = False) -> None:
    """Name every mistake in a policy file. Needs no stack."""
    from goalguard.policy import advice, writer

    policy, _ = _read(file, json)
    warnings = list(advice.warnings(policy))
    if json:
        document = policy.model_dump(mode="json")
        print_json({"valid": True, "enforces": advice.enforces(policy), "warnings": warnings, "policy": document})
        return
    out.print(f"{file} is valid.")
    for line in writer.outline(policy):
        out.print(f"  {line}")
    _warn(out, warnings)


@policy_app.command()
def apply(
    file: File,
    reason: Reason = "",
    preview: Annotated[bool, typer.Option("--preview", help="Show what would change, and change nothing.")] = False,
    json: Json = False,
) -> None:
    """Make a policy file the fleet's policy, and show what changed."""
    from goalguard.policy import advice, writer
    from goalguard_schemas.policy import Policy

    policy, text = _read(file, json)
    if not text.strip():  # what a failed `show > FILE` leaves
        raise UserError(f"{file} is empty. To remove every limit and budget, apply a file that says `limits: {{}}`.")
    before = call("GET", "/policy")
    after = before if preview else call("PUT", "/policy", body={"text": text, "reason": reason or "policy applied"})
    changes = writer.changes(Policy.model_validate(before["policy"]), policy)
    applied, version, warnings = bool(after.get("changed")), after["version"], list(advice.warnings(policy))
    if json:
        listed = [asdict(change) for change in changes]
        print_json({"valid": True, "applied": applied, "version": version, "changes": listed, "warnings": warnings})
        return
    if applied:
        out.print(f"Applied {file} as version {version}." + ("" if changes else " Only its wording changed."))
    elif changes:
        out.print(f"Against version {version}, {file} would change:")
    else:
        out.print(f"No change: version {version} already has these settings.")
    for change in changes:
        if change.before is None:
            out.print(f"  + {change.key}: {change.after}", style="green")
        elif change.after is None:
            out.print(f"  - {change.key}: {change.before}", style="red")
        else:
            out.print(f"  ~ {change.key}: {change.before} -> {change.after}", style="yellow")
    _warn(out, warnings)


@policy_app.command()
def show(
    starter: Annotated[bool, typer.Option("--starter", help="Print the starter policy. Needs no stack.")] = False,
    json: Json = False,
) -> None:
    """Print the policy in force as it was written, ready to edit and apply."""
    from datetime import UTC, datetime

    from goalguard.policy import advice, files, writer
    from goalguard_schemas.policy import Policy

    if starter:
        found = {"text": files.STARTER, "policy": files.parse(files.STARTER).model_dump(mode="json")}
    else:
        found = call("GET", "/policy")
    if json:
        print_json(found)
        return
    if found.get("at"):
        when = datetime.fromtimestamp(int(str(found["at"])) // 1000, UTC)
        why = f": {found['reason']}" if found["reason"] else ""
        errors.print(f"# Version {found['version']}, applied by {found['who']} on {when:%Y-%m-%d %H:%M} UTC{why}")
    policy = Policy.model_validate(found["policy"])
    if found["text"] is None:  # a token with labels sees only what binds them
        out.print("\n".join(writer.outline(policy)))
        return
    typer.echo(str(found["text"]).encode(), nl=False)  # as UTF-8, whatever the terminal's encoding
    _warn(errors, list(advice.warnings(policy)))


@policy_app.command("import")
def import_(
    paths: Annotated[list[Path], typer.Argument(metavar="FILE...", help="Patch files or mount snippets, or -.")],
    json: Json = False,
) -> None:
    """Print a policy with the limits of the budget guard, progress guard and quiescence plugins."""
    from goalguard.policy import advice, files
    from goalguard.policy.mounts import Mounts

    mounts = Mounts()
    for path in paths:
        mounts.read(files.read_text(path), str(path))
    text = mounts.policy()
    policy = files.parse(text)
    warnings = list(advice.warnings(policy))
    if json:
        print_json({"text": text, "policy": policy.model_dump(mode="json"), "warnings": warnings})
        return
    print(text, end="")
    _warn(errors, warnings)


def _read(file: Path, json: bool) -> tuple["Policy", str]:
    from goalguard.policy import files
    from goalguard.policy.mistakes import InvalidPolicy

    try:
        return files.read(file)
    except InvalidPolicy as error:
        if not json:
            raise
        print_json({"valid": False, "mistakes": [asdict(mistake) for mistake in error.mistakes]})
        raise typer.Exit(1) from None


def _warn(screen: Console, warnings: list[str]) -> None:
    for warning in warnings:
        screen.print(f"Warning: {warning}", style="yellow")
