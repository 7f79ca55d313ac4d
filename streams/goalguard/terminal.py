"""Printing. Markup is off, so users' text stays text."""

import json
from typing import Annotated

import typer
from rich import box
from rich.console import Console
from rich.table import Table

out = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
errors = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)

Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
JsonLogs = Annotated[bool, typer.Option("--json", help="Log JSON lines even on a terminal.")]


def print_json(document: object) -> None:
    print(json.dumps(document, indent=2))


def table(*headings: str) -> Table:
    result = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading in headings:
        result.add_column(heading, overflow="fold")
    return result
