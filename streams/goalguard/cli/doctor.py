"""`goalguard doctor`. The checks are in `goalguard.doctor`; this runs them and prints their findings."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer
from rich.table import Table
from rich.text import Text

from goalguard.doctor.finding import Finding, attempt
from goalguard.errors import UserError
from goalguard.terminal import Json, out, print_json
from goalguard_schemas.topics import Part

if TYPE_CHECKING:
    from goalguard.settings import Settings

app = typer.Typer()

_STYLES = {"ok": "green", "warning": "yellow", "problem": "bold red", "not checked": "dim"}


@app.command()
def doctor(
    part: Annotated[Part | None, typer.Option(help="Check the Kafka user's rights for this part alone.")] = None,
    as_json: Json = False,
) -> None:
    """Check settings, Kafka, Redis and the gateway, then send a probe through the whole pipeline."""
    import asyncio

    from goalguard import settings

    try:
        findings = asyncio.run(_check_all(settings.load(), part))
    except UserError as error:
        findings = [Finding("settings", "problem", line) for line in str(error).splitlines()]
    problems = sum(finding.status == "problem" for finding in findings)
    if as_json:
        print_json({"ok": not problems, "findings": [asdict(finding) for finding in findings]})
    else:
        _print(findings)
        warnings = sum(finding.status == "warning" for finding in findings)
        summary = f"Problems: {problems}." if problems else "No problems."
        out.print(f"\n{summary} Warnings: {warnings}." if warnings else f"\n{summary}", style="bold")
    raise typer.Exit(1 if problems else 0)


async def _check_all(found: "Settings", part: Part | None) -> list[Finding]:
    """Runs the checks side by side, so that several parts that are down cost one timeout."""
    import asyncio

    from goalguard.doctor import alerts, gateway, kafka, redis

    if found.denied and not found.token:
        raise UserError(found.denied)
    groups = await asyncio.gather(
        kafka.check(found, part), asyncio.to_thread(redis.check, found), asyncio.to_thread(gateway.check, found)
    )
    return attempt("alerts", "problem", lambda: alerts.check(found)) + [
        finding for group in groups for finding in group
    ]


def _print(findings: list[Finding]) -> None:
    grid = Table.grid(padding=(0, 2))
    grid.add_column(no_wrap=True)
    grid.add_column(no_wrap=True)
    grid.add_column(overflow="fold")
    for finding in findings:
        grid.add_row(Text(finding.status, _STYLES[finding.status]), finding.check, Text(finding.message))
    out.print(grid, soft_wrap=False)
