"""Printing. Markup is off, so users' text stays text."""

import json
from collections.abc import Iterable
from typing import Annotated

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


def table(*headings: str) -> Table:
    result = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading in headings:
        result.add_column(heading, overflow="fold")
    return result
