"""`goalguard up`, `down`, `console` and `service`."""

import json
import os
import stat
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import typer

from goalguard import settings
from goalguard.errors import UserError
from goalguard.local import require_unix
from goalguard.terminal import Json, errors, out, print_answer

app = typer.Typer()
service = typer.Typer(no_args_is_help=True, help="Start the local stack at every login, or no longer.")

Port = Annotated[
    int | None,
    typer.Option(min=0, max=65535, metavar="N", help="The gateway's port. Default: as last time, at first 8750."),
]
PolicyFile = Annotated[Path | None, typer.Option(metavar="FILE", help="Apply this policy. Default: as last time.")]
Detach = Annotated[bool, typer.Option("--detach", "-d", help="Return once it is ready, and leave it running.")]


@app.command()
def up(port: Port = None, policy: PolicyFile = None, detach: Detach = False, as_json: Json = False) -> None:
    """Run the whole stack on this machine: Kafka, Redis, a worker and a gateway."""
    require_unix("up")
    home = _home_to_run_in()
    if detach:
        _announce(_start_detached(home, port, policy), "`goalguard down` stops it.", as_json)
        return

    from goalguard.local.stack import LocalStack

    _warn_of_surroundings(home)
    with suppress(KeyboardInterrupt), LocalStack(home, port, policy, _say) as stack:
        try:
            found = {"url": stack.url, "console": stack.link, "home": str(home), "pids": stack.pids}
            _announce(found, "Ctrl-C or `goalguard down` stops it.", as_json)
            stack.wait()
        finally:
            _say("Stopping. The data stays.")


@app.command()
def down(as_json: Json = False) -> None:
    """Stop the local stack. Its data stays."""
    require_unix("down")
    from goalguard.local import background

    home = settings.home()
    stopped = background.stop(home)
    said = f"Stopped the stack in {home}. Guarded goals wait until `goalguard up --detach` starts it again."
    print_answer(
        {"home": str(home), "stopped": stopped}, said if stopped else f"No stack is running in {home}.", as_json
    )


@app.command()
def console(as_json: Json = False) -> None:
    """Print a link that signs you in to the local stack's console as an admin, until the stack stops."""
    from goalguard import auth
    from goalguard.local.credentials import console_link

    found = settings.load()
    if not found.local_home:
        raise UserError(
            "This needs a local stack, from `goalguard up`. For any other, open GOALGUARD_URL and paste your token."
        )
    link = console_link(str(found.url), auth.secret_of(found))
    print_answer({"console": link}, link, as_json)


app.add_typer(service, name="service")


@service.command()
def install(as_json: Json = False) -> None:
    """Install the local stack as a user service (systemd or launchd), and start it."""
    require_unix("service")
    from goalguard.local import background, downloads
    from goalguard.local.service import service_for

    home = _home_to_run_in()
    unit = service_for(home)
    unit.check()
    downloads.fetch_all()  # here, where the shell's proxy and index settings apply
    if background.stop(home):
        _say("Stopped the running stack, so that the service can take over.")
    found = background.start_by(unit.install, home, _say) | {"service": str(unit.file)}
    _announce(found, f"It starts at every login, from {unit.file}. `goalguard service remove` undoes that.", as_json)


@service.command()
def remove(as_json: Json = False) -> None:
    """Stop the user service and remove it. The stack's data stays."""
    require_unix("service")
    from goalguard.local.service import service_for

    unit = service_for(settings.home())
    said = f"No service is installed for {unit.home}."
    if removed := unit.installed:
        unit.remove()
        said = f"Stopped the service and removed {unit.file}. The data stays in {unit.home}."
    print_answer({"service": str(unit.file), "removed": removed}, said, as_json)


def _home_to_run_in() -> Path:
    from goalguard.gateway.trust import file as trust_file
    from goalguard.worker.alerts.destinations import destinations

    # The worker and the gateway would refuse bad ones too, but only once Kafka is up.
    found = settings.load()
    destinations(found)
    if found.trust:
        trust_file.read(found.trust)
    return settings.home()


def _warn_of_surroundings(home: Path) -> None:
    for name in ("GOALGUARD_URL", "GOALGUARD_KAFKA", "GOALGUARD_TOKEN", "GOALGUARD_PREFIX"):
        if os.environ.get(name):
            _say(f"{name} is set. This stack ignores it, but other commands will not: unset it to use this stack.")
    if any(home.is_relative_to(Path(folder).resolve()) for folder in ("/tmp", tempfile.gettempdir())):
        _say(
            f"{home} is in a temporary folder. The harness lets agents write there, "
            "and whoever can write the home may operate the stack."
        )


def _start_detached(home: Path, port: int | None, policy: Path | None) -> dict[str, Any]:
    """With no options to apply, a stack that runs already is left alone, and an installed service is used."""
    from goalguard.local import background
    from goalguard.local.home import in_turn
    from goalguard.local.service import service_for
    from goalguard.policy import files

    with in_turn(home):
        if port is None and policy is None:
            if background.running(home):
                _say("The stack is already running.")
                return background.until_ready(home)
            if (unit := service_for(home)).installed:
                return background.start_by(unit.start, home, _say)
        return background.detach(home, port, files.read(policy)[1] if policy else None, _say)


def _say(line: str) -> None:
    with suppress(OSError):  # the terminal may be gone
        errors.print(line)


def _announce(found: dict[str, Any], how_it_ends: str, as_json: bool) -> None:
    # The link holds an admin's token, so it must not end up in a log, which a guarded agent could read.
    if as_json:
        to_file = stat.S_ISREG(os.fstat(sys.stdout.fileno()).st_mode)
        # One line, so that a script can read it while the stack runs on.
        print(json.dumps(found | {"console": found["url"]} if to_file else found), flush=True)
        return
    out.print(f"\ngoalguard is up at {found['url']}", style="bold green")
    out.print(f"Its data and logs are in {found['home']}. {how_it_ends}\n")
    if sys.stdout.isatty():
        out.print(f"The console (this link signs you in as an admin):\n{found['console']}\n")
    out.print("Next:")
    out.print("  goalguard connect        guard the harness on this machine")
    out.print("  goalguard policy show    see the limits in force")
    out.print("  goalguard status         see its goals")
    out.print("  goalguard console        print a link that signs you in to the console")
