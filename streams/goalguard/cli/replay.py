"""`goalguard replay` and `goalguard export`.

They read files, or Kafka if its address is set, or else a bundle that the gateway makes for the token. Decisions go to
standard output and the summary to standard error, so that the decisions can be piped.
"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from goalguard.cli.options import LabelOption, parse_labels
from goalguard.clock import now_ms
from goalguard.errors import UserError
from goalguard.terminal import Json, errors, exit_with_json, out, print_json

if TYPE_CHECKING:
    from goalguard.replay.source import Scope

app = typer.Typer()

Since = Annotated[str | None, typer.Option(metavar="TIME", help="From then: 2h, 3d or 2026-03-04T09:30.")]
Until = Annotated[str | None, typer.Option(metavar="TIME", help="Up to then.")]
SessionOption = Annotated[str | None, typer.Option("--session", help="A session's key or id, or the start of one.")]


@app.command()
def replay(
    path: Annotated[
        Path | None, typer.Argument(help="A bundle, or harness logs such as ~/.dsh/sessions. Without it, the topics.")
    ] = None,
    since: Since = None,
    until: Until = None,
    label: LabelOption = None,
    session: SessionOption = None,
    policy: Annotated[str | None, typer.Option(metavar="FILE", help="What would this policy have done?")] = None,
    verify: Annotated[bool, typer.Option("--verify", help="Compare each decision with the recorded one.")] = False,
    suggest: Annotated[bool, typer.Option("--suggest", help="Print limits that spare every completed goal.")] = False,
    html: Annotated[Path | None, typer.Option(metavar="FILE", help="Write an incident report there.")] = None,
    as_json: Json = False,
) -> None:
    """Run the guard again on the past, or try a policy on it. It changes nothing."""
    from goalguard.replay import run, terminal

    asked = [name for name, given in (("--policy", policy), ("--verify", verify), ("--suggest", suggest)) if given]
    if len(asked) > 1:
        raise UserError(f"{' and '.join(asked)} are separate runs: each uses another policy. Give one.")
    request = run.Request(path, _scope(since, until, label, session), policy, verify, suggest, html)
    sink = (lambda *_: None) if suggest or (verify and not as_json) else terminal.print_line
    with terminal.progress_bar(errors) as progress:
        outcome = run.run(request, terminal.print_json if as_json and not suggest else sink, progress)
    if outcome.suggestion and as_json:
        print_json({"policy": outcome.suggestion})
    elif outcome.suggestion:
        print(outcome.suggestion, end="", flush=True)
    out.file.flush()
    terminal.print_result(errors, outcome.result)
    if html:
        errors.print(f"The report is in {html}.")
    for line in outcome.divergence:
        errors.print(terminal.plain(line))
    if outcome.result.verdict:
        errors.print(outcome.result.verdict, style="bold red" if outcome.status else "bold green")
    raise typer.Exit(outcome.status)


@app.command()
def export(
    folder: Annotated[Path, typer.Option("--out", metavar="DIR", help="A new or empty folder.")],
    since: Since = None,
    until: Until = None,
    label: LabelOption = None,
    session: SessionOption = None,
    as_json: Json = False,
) -> None:
    """Write an incident bundle: events, policies, ledger records and decisions, to replay with no Kafka."""
    from goalguard import settings
    from goalguard.replay import bundle, download, run, terminal

    scope = _scope(since, until, label, session)
    with terminal.progress_bar(errors) as progress:
        if download.is_needed(settings.load()):
            download.bundle(scope, folder)
        else:
            run.export_topics(scope, folder, progress)
    written = bundle.Bundle(folder, str(folder))
    terminal.print_findings(errors, written.findings)
    manifest = written.manifest
    if manifest is None:
        raise typer.Exit(1)
    records = {name.removesuffix(".jsonl"): digest.records for name, digest in manifest.files.items()}
    exit_with_json({"out": str(folder), "records": records, "gaps": list(manifest.gaps)}, when=as_json)
    out.print(f"Wrote {folder}. Records: {', '.join(f'{n:,} {name}' for name, n in records.items())}.")
    out.print(f"To check it: goalguard replay {folder} --verify")


def _scope(since: str | None, until: str | None, label: list[str] | None, session: str | None) -> "Scope":
    """Reads the options that choose which sessions and times to replay."""
    from goalguard.formats.times import read_time
    from goalguard.replay.source import Scope

    now = now_ms()
    start, end = (None if text is None else read_time(text, now) for text in (since, until))
    if start and end and start > end:
        raise UserError(f"--since {since} is later than --until {until}.")
    return Scope(labels=parse_labels(label), session=session and session.strip(), since=start, until=end)
