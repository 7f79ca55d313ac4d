"""`goalguard demo`."""

import os
import textwrap
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer
from rich.text import Text

from goalguard.errors import UserError
from goalguard.formats.words import count
from goalguard.local import require_unix
from goalguard.terminal import Json, errors, exit_with_json, out

if TYPE_CHECKING:
    from goalguard.demo.tour import Take

app = typer.Typer()

MAX_WIDTH = 100
NEXT_STEPS = (
    ("goalguard replay ~/.dsh/sessions", "try the guard on your own past goals"),
    ("goalguard up", "start goalguard; then `goalguard connect`"),
    ("goalguard demo --fleet", "the console, on a simulated fleet"),
)


@app.command()
def demo(
    fleet: Annotated[bool, typer.Option("--fleet", help="Fill the console with a simulated fleet instead.")] = False,
    instances: Annotated[int | None, typer.Option(min=1, max=1000, help="With --fleet: how many.")] = None,
    seed: Annotated[int | None, typer.Option(help="With --fleet: the simulation's seed.")] = None,
    port: Annotated[int | None, typer.Option(min=0, max=65535, help="With --fleet: the console's port.")] = None,
    json: Json = False,
) -> None:
    """Watch four goals go wrong on the real harness, with and without the guard. Needs no API key."""
    require_unix("demo")
    given = {
        name: value for name, value in {"instances": instances, "seed": seed, "port": port}.items() if value is not None
    }
    # The demo's blocks must not page whoever is on call for a real fleet.
    for name in ("GOALGUARD_ALERT_URLS", "GOALGUARD_ALERT_URLS_FILE"):
        os.environ.pop(name, None)
    if fleet and json:
        raise UserError("--fleet runs until it is stopped, and has no result to print as JSON.")
    if fleet:
        from goalguard.demo.fleet import show

        show.run(**given)
    elif given:
        raise UserError(f"--{next(iter(given))} goes with --fleet.")
    else:
        _tour(json)


def _tour(json: bool) -> None:
    from goalguard.demo import harness, scenes, tour

    screen = errors if json else out
    results = []
    with tour.stage(lambda line: errors.print(line, style="dim")) as play:
        screen.print("\nThe harness, Kafka and the guard are real. The model is a script.")
        screen.print("A round is one prompt from the harness to go on, and the work that follows.")
        screen.print(f"Policy: {', '.join(line.strip() for line in scenes.POLICY.splitlines()[1:])}")
        for scene in scenes.SCENES:
            screen.print(Text.assemble("\n", (scene.title, "bold"), f". {scene.story}"))
            result: dict[str, object] = {"name": scene.name}
            for side, guarded in (("unguarded", False), ("guarded", True)):
                with errors.status(f"running {side}"):
                    take = play(scene, guarded)
                screen.print(_line(side, take))
                result[side] = asdict(take)
            for message in filter(None, (*take.waits.values(), take.message)):
                width, bar = min(screen.width, MAX_WIDTH), "    | "
                screen.print(textwrap.fill(message, width, initial_indent=bar, subsequent_indent=bar), style="dim")
            results.append(result)
    exit_with_json({"harness": harness.CURRENT, "policy": scenes.POLICY, "scenes": results}, when=json)
    out.print(f"\nThe demo caps a goal at {scenes.ROUND_CAP} rounds, and a loop at {scenes.LOOP_STEPS} tool calls.")
    out.print("The harness itself allows 256 rounds, and any number of tool calls.")
    out.print("\nNext:", style="bold")
    for command, purpose in NEXT_STEPS:
        out.print(Text.assemble((f"  {command:<34}", "cyan"), purpose))


def _line(side: str, take: "Take") -> Text:
    ending = f"{take.state}: {take.code}" if take.code else take.state
    rounds = count(take.rounds, "round")
    calls = (f"{take.calls:>3} model calls", "bold green" if side == "guarded" else "bold red")
    return Text.assemble(f"  {side:<10}", calls, f"{rounds:>12}{take.tokens:>11,} tokens  {ending}")
