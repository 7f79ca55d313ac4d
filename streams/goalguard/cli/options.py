"""Options that several commands take."""

import re
from typing import Annotated

import typer
from pydantic import TypeAdapter, ValidationError

from goalguard.errors import UserError
from goalguard_schemas.base import Labels

LabelOption = Annotated[list[str] | None, typer.Option("--label", metavar="K=V", help="A label. May be repeated.")]
Reason = Annotated[str, typer.Option(help="Why. It goes in the audit log.")]


def parse_labels(pairs: list[str] | None) -> dict[str, str]:
    """Reads the `--label NAME=VALUE` options."""
    labels: dict[str, str] = {}
    for pair in pairs or ():
        name, _, value = (part.strip() for part in pair.partition("="))
        # `team=a,env=ci` would pass as one label with a long value, which matches nothing.
        if re.search(r"[,;\s][A-Za-z][\w.-]*\s*=", value):
            raise UserError(
                f"--label {pair!r} holds several labels. Repeat --label for each: --label team=payments --label env=ci."
            )
        if labels.setdefault(name, value) != value:
            raise UserError(f"--label {name} is given twice, as {labels[name]!r} and {value!r}. Give one.")
        try:
            TypeAdapter(Labels).validate_python(labels)
        except ValidationError:
            raise UserError(
                f"--label {pair!r}: write NAME=VALUE, such as team=payments. A name starts with a letter, "
                "a value has 1 to 128 characters, and there are at most 16 labels."
            ) from None
    return labels
