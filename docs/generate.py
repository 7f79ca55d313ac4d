"""Writes the parts of the manual that come from the code. Run it after changing one: python docs/generate.py

In a page, it rewrites what stands between `<!-- generated -->` and `<!-- end -->`. It writes all of openapi.json.
"""

import ast
import inspect
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any, get_args

import typer
from pydantic import BaseModel
from pydantic.fields import FieldInfo

from goalguard import settings
from goalguard.cli.main import app as commands
from goalguard.gateway import app as gateway
from goalguard_schemas.policy import Budget, Limits, Policy, Price, Written

FOLDER = Path(__file__).parent
GENERATED = re.compile(r"(?<=<!-- generated -->\n).*?(?=<!-- end -->)", re.DOTALL)
MS_BY_UNIT = {"h": 3_600_000, "m": 60_000, "s": 1000, "ms": 1}


def table(headings: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    head = list(headings)
    lines = [f"| {' | '.join(row)} |" for row in (head, *rows)]
    lines.insert(1, "|---" * len(head) + "|")
    return "\n".join(lines) + "\n"


def commands_page() -> str:
    """An option that several commands share is explained once, at the top."""
    found = dict(_commands(typer.main.get_group(commands), []))
    uses = Counter(_explain(option) for command in found.values() for option in _options(command))
    shared = sorted(line for line, count in uses.items() if count > 2)
    parts = ["## Shared options", "\n".join(shared), "## Commands"]
    for name, command in found.items():
        usage = " ".join([name, *map(_usage, _parameters(command))])
        own = [_explain(parameter) for parameter in _parameters(command) if parameter.help]
        parts.append(f"**`{usage}`**<br>{' '.join(command.help.split())}")
        parts.append("\n".join(line for line in own if line not in shared))
    return "\n\n".join(filter(None, parts)) + "\n"


def _commands(command: Any, path: list[str]) -> Iterator[tuple[str, Any]]:
    is_group = hasattr(command, "list_commands")
    if not is_group or command.invoke_without_command:
        yield " ".join(path), command
    if is_group:
        for name in command.list_commands(None):
            yield from _commands(command.get_command(None, name), [*path, name])


def _parameters(command: Any) -> list[Any]:
    """Every command has `--json`, so the page says that once."""
    return [parameter for parameter in command.params if not parameter.hidden and "--json" not in parameter.opts]


def _options(command: Any) -> list[Any]:
    return [parameter for parameter in _parameters(command) if parameter.param_type_name == "option"]


def _name(parameter: Any) -> str:
    if parameter.param_type_name == "option":
        return "/".join([parameter.opts[0], *parameter.secondary_opts])
    return str(parameter.metavar or parameter.name.upper()).strip("[]")


def _usage(parameter: Any) -> str:
    text = _name(parameter)
    if parameter.param_type_name == "option" and not parameter.is_flag:
        text += f"={parameter.metavar or text.removeprefix('--').upper()}"
    return text if parameter.required else f"[{text}]"


def _explain(parameter: Any) -> str:
    default = parameter.show_default if isinstance(parameter.show_default, str) else parameter.default
    ending = f" Default: {default}." if default else ""
    return f"- `{_name(parameter)}`: {parameter.help}{ending}"


def descriptions(model: type[BaseModel]) -> dict[str, str]:
    """The text under each field. pydantic could read these too, but would then do so at every command's start."""
    [definition] = ast.parse(inspect.getsource(model)).body
    found = {}
    for field, following in pairwise(definition.body):
        if isinstance(field, ast.AnnAssign) and isinstance(following, ast.Expr):
            found[field.target.id] = following.value.value
    return found


def policy_page() -> str:
    parts = []
    for heading, model in (("Sections", Policy), ("Keys of `limits`", Limits), ("Keys of a budget", Budget)):
        texts = descriptions(model)
        rows = [(f"`{field.alias}`", texts[name] + _default(field)) for name, field in model.model_fields.items()]
        parts += [f"## {heading}\n", table(("Key", "Meaning"), rows)]
    return "\n".join(parts)


def _default(field: FieldInfo) -> str:
    """A sentence with the default, written as a user would write it."""
    value = field.default
    if field.is_required():
        return " Required."
    if field.default_factory or value in (None, ()):
        return ""
    if isinstance(value, Price):
        value = ", ".join(f"{key}: {price}" for key, price in value.model_dump(by_alias=True).items())
    elif isinstance(value, bool):
        value = json.dumps(value)
    elif _is_duration(field):
        value = next(f"{value // ms}{unit}" for unit, ms in MS_BY_UNIT.items() if value % ms == 0)
    return f" Default: `{value}`."


def _is_duration(field: FieldInfo) -> bool:
    marks = [mark for choice in get_args(field.annotation) for mark in get_args(choice)]
    return Written.DURATION in [*field.metadata, *marks]


def settings_page() -> str:
    texts, fields = descriptions(settings.Settings), settings.Settings.model_fields
    # A field that no variable sets is left out. One that has no text is a KeyError.
    names = settings.from_variables({f"GOALGUARD_{name.upper()}": "set" for name in fields})
    rows = []
    for name in names:
        variable = f"`GOALGUARD_{name.upper()}`" + "†" * (name in settings.SECRETS)
        rows.append((variable, texts[name] + _default(fields[name])))
    return table(("Variable", "Meaning"), rows)


def openapi() -> str:
    """FastAPI's document, corrected where the gateway differs from FastAPI's defaults: its errors and its tokens."""
    document = gateway.build().openapi()
    document["info"] = {"title": "goalguard", "version": "1", "description": "api.md has what all routes share."}
    schemas = document["components"]["schemas"]
    del schemas["HTTPValidationError"], schemas["ValidationError"]
    schemas["Error"] = {"type": "object", "properties": {"detail": {"type": "string"}}, "required": ["detail"]}
    error = {"application/json": {"schema": {"$ref": "#/components/schemas/Error"}}}
    document["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    for route in (route for module in gateway.ROUTES for route in module.router.routes):
        [method] = route.methods
        operation = document["paths"][route.path][method.lower()]
        operation["responses"].pop("422", None)
        operation["responses"]["default"] = {"description": "An error, as a sentence.", "content": error}
        # Each entry is one role that may call the route.
        operation["security"] = [{"token": [role]} for role in sorted(set(_roles(route.dependant)))]
    return json.dumps(document, indent=1, sort_keys=True) + "\n"


def _roles(dependant: Any) -> Iterator[str]:
    """The roles that `access._with_role` was given, wherever a route depends on it."""
    for dependency in dependant.dependencies:
        yield from inspect.getclosurevars(dependency.call).nonlocals.get("roles", ())
        yield from _roles(dependency)


def render() -> dict[Path, str]:
    """What each file should hold."""
    parts = {"commands.md": commands_page(), "policy.md": policy_page(), "settings.md": settings_page()}
    files = {FOLDER / "openapi.json": openapi()}
    for name, part in parts.items():
        before, after = GENERATED.split((FOLDER / name).read_text("utf-8"))
        files[FOLDER / name] = f"{before}\n{part}\n{after}"
    return files


if __name__ == "__main__":
    for path, text in render().items():
        path.write_text(text, "utf-8")
