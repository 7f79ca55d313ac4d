"""Changes some limits in a policy's text, and leaves the rest of it as it was written."""

import json
import re
from collections.abc import Mapping
from itertools import takewhile

import yaml
from yaml import MappingNode, Node

from goalguard.policy import files, tree


def with_limits(text: str, match: Mapping[str, str], rows: Mapping[str, str]) -> str:
    """Puts each row, such as `maxUsd: 5`, in the place of its key: under `limits`, or in the override for `match`."""
    policy = files.parse(text)
    text = text.rstrip("\n") + "\n"
    if not _is_editable(text):
        sections = json.loads(policy.model_dump_json(by_alias=True, exclude_unset=True))
        used = {key: value for key, value in sections.items() if value}
        opening = "".join(takewhile(lambda line: line.startswith("#"), text.splitlines(keepends=True)))
        text = opening + yaml.safe_dump({"limits": None} | used, sort_keys=False)
    section = _child(tree.documents(text)[0], "overrides" if match else "limits")
    if not match:
        return _set(text, section, rows) if section else f"{text}limits:{_indented(rows, 2)}\n"
    for index, override in reversed(list(enumerate(policy.overrides))):
        # `dryRun` alone covers all of an instance's limits, and would no longer do so with keys beside it.
        if section and override.match == match and override.limits.model_fields_set != {"dry_run"}:
            return _set(text, _child(section[1].value[index], "limits") or section, rows)
    if not section:
        return with_limits(f"{text}overrides:\n", match, rows)
    # A new override goes last, where it wins. JSON is YAML too, and keeps any label's value as text.
    column = section[1].start_mark.column if policy.overrides else 2
    entry = f"\n{' ' * column}- match: {json.dumps(dict(match), ensure_ascii=False)}\n{' ' * column}  limits:"
    end = text.index("\n", _end(section[1]))
    return text[:end] + entry + _indented(rows, column + 4) + text[end:]


def _is_editable(text: str) -> bool:
    """Whether each override has lines of its own, and no value is shared through an alias."""
    documents = tree.documents(text)
    if not documents or any(isinstance(event, yaml.AliasEvent) for event in yaml.parse(text, yaml.CBaseLoader)):
        return False
    if documents[0].start_mark.column or text[documents[0].end_mark.index :]:
        return False  # it is indented, or has a line such as `...` after which nothing can be added
    nodes = [documents[0]]
    if (overrides := _child(documents[0], "overrides")) and not tree.is_blank(overrides[1]):
        nodes += [overrides[1], *overrides[1].value]
    return not any(getattr(node, "flow_style", True) for node in nodes)


def _set(text: str, entry: tuple[Node, Node], rows: Mapping[str, str]) -> str:
    key, limits = entry
    start, end = key.end_mark.index, text.index("\n", _end(limits))
    if isinstance(limits, MappingNode) and not limits.flow_style:
        kept = re.sub(rf"\n *['\"]?({'|'.join(rows)})['\"]? *:.*", "", text[start:end])
        return text[:start] + kept + _indented(rows, limits.start_mark.column) + text[end:]
    pairs = limits.value if isinstance(limits, MappingNode) else ()
    others = {k.value: text[k.start_mark.index : v.end_mark.index] for k, v in pairs if k.value not in rows}
    return f"{text[:start]}:{_indented(others | dict(rows), key.start_mark.column + 2)}{text[end:]}"


def _child(mapping: Node, name: str) -> tuple[Node, Node] | None:
    return next(((key, value) for key, value in mapping.value if key.value == name), None)


def _end(node: Node) -> int:
    """Where a node's last value ends. A block's own mark is further on, after the comments that follow it."""
    if getattr(node, "flow_style", True):
        return int(node.end_mark.index)
    return _end(node.value[-1][1] if isinstance(node, MappingNode) else node.value[-1])


def _indented(rows: Mapping[str, str], column: int) -> str:
    return "".join(f"\n{' ' * column}{row}" for row in rows.values())
