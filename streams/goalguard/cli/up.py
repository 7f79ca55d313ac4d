"""`goalguard up`."""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from goalguard.terminal import Json, errors, out

if TYPE_CHECKING:
    from goalguard.local.stack import LocalStack

app = typer.Typer()

Port = Annotated[
    int | None,
    typer.Option(min=0, max=65535, metavar="N", help="The gateway's port. Default: as last time, at first 8750."),
]
PolicyFile = Annotated[Path | None, typer.Option(metavar="FILE", help="Apply this policy. Default: as last time.")]


@app.command()
def up(port: Port = None, policy: PolicyFile = None, as_json: Json = False) -> None:
    """Run the whole stack on this machine, until Ctrl-C: Kafka, Redis, a worker and a gateway."""
    from goalguard import settings
    from goalguard.local.stack import LocalStack
    from goalguard.worker.alerts.destinations import destinations

    destinations(settings.load())  # the worker would refuse a bad one, but only once Kafka is up
    for name in ("GOALGUARD_URL", "GOALGUARD_KAFKA", "GOALGUARD_TOKEN", "GOALGUARD_PREFIX"):
        if os.environ.get(name):
            _say(f"{name} is set. This stack ignores it, but other commands will not: unset it to use this stack.")
    with suppress(KeyboardInterrupt), LocalStack(settings.home(), port, policy, _say) as stack:
        try:
            _announce(stack, as_json)
            stack.wait()
        finally:
            _say("Stopping. The data stays.")


def _say(line: str) -> None:
    with suppress(OSError):  # the terminal may be gone
        errors.print(line)


def _announce(stack: "LocalStack", as_json: bool) -> None:
    if as_json:
        pids = {name: part.pid for name, part in stack.parts.items()}
        # One line, so that a script can read it while the stack runs on.
        print(json.dumps({"url": stack.url, "console": stack.link, "home": str(stack.home), "pids": pids}), flush=True)
        return
    out.print(f"\ngoalguard is up at {stack.url}", style="bold green")
    out.print(f"Its data and logs are in {stack.home}. Ctrl-C stops it.\n")
    out.print(f"The console (this link signs you in as an admin):\n{stack.link}\n")
    out.print("Next, in another terminal:")
    out.print("  goalguard connect        guard the harness on this machine")
    out.print("  goalguard policy show    see the limits in force")
    out.print("  goalguard status         see its goals")
