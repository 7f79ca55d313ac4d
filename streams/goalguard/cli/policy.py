"""`goalguard policy`.

A file is checked here before it is sent, so that mistakes are named with the file's name and need no stack. The gateway
checks it again.
"""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from goalguard.api_client import call
from goalguard.cli.acting import Yes, moment, warn_if_stale
from goalguard.cli.options import Reason
from goalguard.cli.policy_change import PolicyChange, print_changes
from goalguard.errors import UserError
from goalguard.terminal import Json, errors, exit_with_json, out, print_json, warn

if TYPE_CHECKING:
    from goalguard_schemas.policy import Policy

app = typer.Typer()
policy_app = typer.Typer(no_args_is_help=True, help="Check, apply, roll back, show or import the limits and budgets.")
app.add_typer(policy_app, name="policy")

File = Annotated[Path, typer.Argument(metavar="FILE", help="A policy file, or - for standard input.")]
Preview = Annotated[bool, typer.Option("--preview", help="Show what would change and stop, and change nothing.")]


@policy_app.command()
def check(file: File, json: Json = False) -> None:
    """Name every mistake in a policy file. Needs no stack."""
    from goalguard.policy import advice, writer

    policy, _ = _read(file, json)
    warnings = list(advice.warnings(policy))
    document = {"valid": True, "enforces": advice.enforces(policy), "warnings": warnings}
    exit_with_json(document | {"policy": policy.model_dump(mode="json")}, when=json)
    out.print(f"{file} is valid.")
    for line in writer.outline(policy):
        out.print(f"  {line}")
    warn(*warnings, screen=out)


@policy_app.command()
def apply(
    file: File,
    reason: Reason = "",
    preview: Preview = False,
    yes: Yes = False,
    json: Json = False,
) -> None:
    """Make a policy file the fleet's policy, and show what changed. At a terminal, asks before it stops many goals."""
    from goalguard.policy import advice

    policy, text = _read(file, json)
    if not text.strip():  # what a failed `show > FILE` leaves
        raise UserError(f"{file} is empty. To remove every limit and budget, apply a file that says `limits: {{}}`.")
    change = PolicyChange(str(file), {"text": text})
    if not preview:
        change.ask_first(yes=yes)
        change.send("PUT", "/policy", {"text": text, "reason": reason or "policy applied"})
    warnings = list(advice.warnings(policy))
    exit_with_json({"valid": True, **change.summary(), "warnings": warnings}, when=json)
    change.show(out)
    warn(*warnings, screen=out)


@policy_app.command()
def rollback(
    reason: Reason = "",
    to: Annotated[int | None, typer.Option(min=1, help="The version to put back. Default: the previous one.")] = None,
    preview: Preview = False,
    yes: Yes = False,
    json: Json = False,
) -> None:
    """Put the previous policy back. Goals that only the withdrawn limits had blocked go on."""
    if not reason and not preview:
        raise UserError("Say why with --reason, for the audit log.")
    change = PolicyChange(None, {"to": to})
    if not preview:
        change.ask_first(yes=yes)
        change.send("POST", "/policy/rollback", {"to": change.preview["to"], "reason": reason})
    exit_with_json({**change.summary(), "restores": change.preview["to"]}, when=json)
    change.show(out)


@policy_app.command()
def history(
    limit: Annotated[int, typer.Option(min=1, max=100, help="The most versions to show.")] = 10, json: Json = False
) -> None:
    """List the latest versions of the policy, each with who applied it, why, and what it changed."""
    result = call("GET", "/policy/history", params={"limit": limit})
    warn_if_stale(result)
    exit_with_json(result, when=json)
    for row in reversed(result["versions"]):
        back = f" (version {row['restores']} put back)" if row["restores"] else ""
        out.print(f"Version {row['version']}{back}, by {row['who']}, {moment(row['at'])}: {row['reason']}")
        print_changes(out, row["changes"])
    if result["more"]:
        out.print(f"These are the latest {limit}. Raise --limit for earlier ones.")


@policy_app.command()
def show(
    starter: Annotated[bool, typer.Option("--starter", help="Print the starter policy. Needs no stack.")] = False,
    version: Annotated[int | None, typer.Option(min=1, help="Print this version, as `history` numbers them.")] = None,
    json: Json = False,
) -> None:
    """Print the policy in force as it was written, ready to edit and apply."""
    from goalguard.policy import advice, files, writer
    from goalguard_schemas.policy import Policy

    if starter:
        found = {"text": files.STARTER, "policy": files.parse(files.STARTER).model_dump(mode="json")}
    else:
        found = call("GET", "/policy", params={"version": version})
    exit_with_json(found, when=json)
    if found.get("at"):
        why = f": {found['reason']}" if found["reason"] else ""
        errors.print(f"# Version {found['version']}, applied by {found['who']} on {moment(int(str(found['at'])))}{why}")
    policy = Policy.model_validate(found["policy"])
    if found["text"] is None:  # a token with labels sees only what binds them
        out.print("\n".join(writer.outline(policy)))
        return
    typer.echo(str(found["text"]).encode(), nl=False)  # as UTF-8, whatever the terminal's encoding
    warn(*advice.warnings(policy))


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
    exit_with_json({"text": text, "policy": policy.model_dump(mode="json"), "warnings": warnings}, when=json)
    print(text, end="")
    warn(*warnings)


def _read(file: Path, json: bool) -> tuple["Policy", str]:
    """The file's policy and text. With `--json`, its mistakes are printed as JSON and the command exits."""
    from goalguard.policy import files
    from goalguard.policy.mistakes import InvalidPolicy

    try:
        return files.read(file)
    except InvalidPolicy as error:
        if not json:
            raise
        print_json({"valid": False, "mistakes": [asdict(mistake) for mistake in error.mistakes]})
        raise typer.Exit(1) from None
