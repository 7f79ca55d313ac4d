"""Printing. Markup is off, so users' text stays text."""

import json
from collections.abc import Container, Iterable
from typing import Annotated, Literal

import typer
from rich import box
from rich.console import Console, ConsoleOptions, RenderableType
from rich.segment import Segment
from rich.table import Table

from goalguard.formats.words import CONTROLS


class _Screen(Console):
    """Drops control characters from all that is printed, so that no command has to remember to."""

    def render(self, renderable: RenderableType, options: ConsoleOptions | None = None) -> Iterable[Segment]:
        for part in super().render(renderable, options):
            yield part if part.text.isprintable() or part.control else Segment(CONTROLS.sub("", part.text), part.style)


out = _Screen(markup=False, highlight=False, emoji=False, soft_wrap=True)
errors = _Screen(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)

Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
JsonLogs = Annotated[bool, typer.Option("--json", help="Log JSON lines even on a terminal.")]


def print_json(document: object) -> None:
    print(json.dumps(document, indent=2))


def print_answer(document: object, text: str, as_json: bool) -> None:
    if as_json:
        print_json(document)
    else:
        out.print(text)


def exit_with_json(document: object, *, when: bool) -> None:
    """With `--json`, prints the document and ends the command, so that what follows is only for people."""
    if when:
        print_json(document)
        raise typer.Exit


def warn(*warnings: str, screen: Console = errors) -> None:
    for warning in warnings:
        screen.print(f"Warning: {warning}", style="yellow")


def table(*headings: str, right: Container[int] = (), no_wrap: Container[int] = ()) -> Table:
    """`right` and `no_wrap` name columns by index: those that are aligned right, and those that are never folded."""
    result = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for index, heading in enumerate(headings):
        justify: Literal["left", "right"] = "right" if index in right else "left"
        result.add_column(heading, justify=justify, no_wrap=index in no_wrap, overflow="fold")
    return result
