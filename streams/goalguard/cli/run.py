"""`goalguard run`: its options and its output. `job` does the work."""

import re
from collections.abc import Callable
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

from goalguard.cli.options import LabelOption, parse_labels
from goalguard.errors import UserError
from goalguard.formats import quantities
from goalguard.formats.times import show_span
from goalguard.formats.words import count
from goalguard.terminal import Json, errors, out, print_json
from goalguard_schemas.amounts import show_usd, to_picos

if TYPE_CHECKING:
    from goalguard.cli.job import Outcome

app = typer.Typer()

T = TypeVar("T")

# Any other state is a failure, which is 1. Wrong usage is 2.
EXIT_STATUSES = {"complete": 0, "timeout": 3, "blocked": 4, "paused": 4, "interrupted": 4, "unguarded": 5}
MICROS_PER_USD = 10**6
MAX_LIMIT = 10**15
# The guard's messages are written for a person at a harness. A job has none, and nothing goes on after its end.
COMMAND = r"(?<![\w/])/(goal|guard)\b"
AFTERWARDS = f"{COMMAND}|by itself|next message"


@app.command()
def run(
    objective: Annotated[str, typer.Argument(help="What the goal is to achieve.")],
    max_usd: Annotated[str | None, typer.Option(metavar="N", help="Stop at this cost.")] = None,
    max_rounds: Annotated[str | None, typer.Option(metavar="N", help="Stop after this many rounds.")] = None,
    timeout: Annotated[str | None, typer.Option(metavar="TIME", help="Stop after so long, such as 45m.")] = None,
    model: Annotated[str | None, typer.Option(metavar="NAME", show_default="the harness's")] = None,
    provider: Annotated[str | None, typer.Option(metavar="NAME", show_default="the harness's")] = None,
    dsh_home: Annotated[
        Path | None, typer.Option(metavar="DIR", help="A harness home to use and keep.", show_default="a temporary one")
    ] = None,
    label: LabelOption = None,
    summary: Annotated[Path | None, typer.Option(metavar="FILE", help="Add a Markdown summary to this file.")] = None,
    json: Json = False,
) -> None:
    """Run one goal to its end in this folder, guarded, and say what it cost.

    Enrols as `connect` does. The three limits can only tighten the policy.
    Exits 0 if complete, 1 failed, 2 wrong usage, 3 timed out, 4 stopped, 5 never guarded.
    """
    if not objective.strip():
        raise typer.BadParameter("It is empty.", param_hint="OBJECTIVE")
    limits = {
        "maxUsd": _limit("--max-usd", max_usd, lambda text: int(quantities.dollars(text) * MICROS_PER_USD)),
        "maxGoalRounds": _limit("--max-rounds", max_rounds, quantities.count),
        "maxGoalMs": _limit("--timeout", timeout, lambda text: quantities.duration(text + "s" * text.isdecimal())),
    }
    labels = _checked("--label", lambda: parse_labels(label))
    if summary:
        _checked("--summary", lambda: _append(summary, ""))  # now, and not once the money is spent

    from goalguard.cli.job import Job

    route = {name: value for name, value in {"model": model, "provider": provider}.items() if value}
    job = Job(objective, {key: limit for key, limit in limits.items() if limit}, route, dsh_home, labels)
    outcome = job.run(on_wait=lambda code, reason: errors.print(f"Waiting ({code}). {_without(COMMAND, reason)}"))
    outcome.message = _without(AFTERWARDS, outcome.message)
    if json:
        print_json(vars(outcome))
    else:
        out.print(f"{outcome.response}\n\n{_summary_line(outcome)} {outcome.message}".strip())
    if outcome.unsent:
        errors.print(f"Warning: some usage is not booked yet. The next run with --dsh-home {outcome.unsent} sends it.")
    if summary:
        try:
            _append(summary, _markdown(outcome))
        except UserError as error:  # the exit status still says how the goal ended
            errors.print(f"Warning: {error}")
    raise typer.Exit(EXIT_STATUSES.get(outcome.state, 1))


def _checked(option: str, read: Callable[[], T]) -> T:
    try:
        return read()
    except UserError as error:
        raise typer.BadParameter(str(error), param_hint=option) from None


def _limit(option: str, text: str | None, parse: Callable[[str], int]) -> int | None:
    """In the connector's units. Empty text is refused too, as it is most likely a variable that was not set."""
    if text is None:
        return None
    limit = _checked(option, lambda: parse(text))
    if not 0 < limit < MAX_LIMIT:
        raise typer.BadParameter(f"{text} is too {'large' if limit else 'small'} for a limit.", param_hint=option)
    return limit


def _append(file: Path, text: str) -> None:
    try:
        with file.open("a", encoding="utf-8") as stream:
            stream.write(text)
    except OSError as error:
        raise UserError(f"Cannot write {file}: {error.strerror}.") from None


def _without(pattern: str, message: str) -> str:
    """The sentences of the message that do not have the pattern."""
    sentences = re.split(r"(?<=\.) ", message.removeprefix("goalguard: "))
    text = " ".join(sentence for sentence in sentences if not re.search(pattern, sentence))
    return re.sub(r"^(the|this|an?) ", lambda word: word[0].capitalize(), text)


def _summary_line(outcome: "Outcome") -> str:
    code = f" ({outcome.code})" if outcome.code else ""
    cost = f"{'about ' * outcome.estimated}{show_usd(to_picos(Decimal(outcome.usd)))}"
    figures = f"{count(outcome.rounds, 'round')}, {count(outcome.tokens, 'token')}, {show_span(outcome.ms)}"
    return f"{outcome.state.capitalize()}{code}: {cost} for {figures}."


def _markdown(outcome: "Outcome") -> str:
    """Figures only. The objective, the reply and even the message may hold words of the model's."""
    lines = ["", "### goalguard", "", _summary_line(outcome), ""]
    if outcome.models:
        lines += ["| Model | Input | Output | Cache reads | Cache writes |", "|---|--:|--:|--:|--:|"]
        for model, buckets in outcome.models.items():
            lines.append(f"| `{model}` | {' | '.join(f'{tokens:,}' for tokens in buckets.values())} |")
    if outcome.session:
        lines += ["", f"For its timeline: `goalguard explain {outcome.session}`"]
    return "\n".join(lines) + "\n"
