"""goalguard's row in a harness's `cordis.patch.yml`.

The file is the user's, so it is edited as text, at positions that the YAML parser gives. Each edit is then
parsed again, and refused unless the rest of the file still means what it did.
"""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass

import yaml
from yaml import MappingNode, Node, ScalarNode, SequenceNode

ID = "goalguard"
ENTRY = "./plugins/goalguard/index.mjs"
COMMENT = "  # `goalguard disconnect` removes this line"
ONLY_ROW = ", the first row that this file had"
MAX_DEPTH = 200  # building the tree recurses

_BOM = "\ufeff"


class NotUnderstood(Exception):
    """Completes the sentence "The file ..."."""


@dataclass(frozen=True)
class _Mount:
    entry: Node
    holder: SequenceNode
    item: Node  # what to take out of `holder`: the whole row, unless it mounts other plugins too


def row(config: Mapping[str, object]) -> str:
    """One line of JSON, which fits in a YAML list of either style and keeps a JSON file JSON."""
    return json.dumps({"insert": [{"id": ID, "name": ENTRY, "config": config}]})


def add(text: str, config: Mapping[str, object]) -> str:
    """If the row is there, only its `url` changes, so that what the user added to it stays."""
    if text.startswith(_BOM):
        return _BOM + add(text[1:], config)
    rows = _parse(text)
    mounts = _mounts(rows)
    if not mounts:
        return _first_sound(text, _insertions(text, rows, row(config)), mounts=1)
    url, name = _get(_get(mounts[0].entry, "config"), "url"), _text(mounts[0].entry, "name")
    if len(mounts) > 1 or name != ENTRY or not isinstance(url, ScalarNode) or not url.value or url.style in ("|", ">"):
        return add(remove(text), config)
    if url.value == config["url"]:
        return text
    edit = text[: url.start_mark.index] + json.dumps(config["url"]) + text[url.end_mark.index :]
    return _first_sound(text, [edit], mounts=1)


def remove(text: str) -> str:
    if text.startswith(_BOM):
        return _BOM + remove(text[1:])
    while mounts := _mounts(_parse(text)):
        holder, item = mounts[0].holder, mounts[0].item
        if holder.flow_style:
            cuts = _cuts_from_flow(text, item)
        else:
            # The harness does not start on a file with no list in it. Only one that began so is left so.
            cuts = _cuts_from_block(text, item, "[]" if len(holder.value) == 1 and ONLY_ROW not in text else "")
        text = _first_sound(text, cuts, mounts=len(mounts) - 1)
    return text


def url(text: str) -> str | None:
    """The gateway that the connector's row names."""
    for mount in _mounts(_parse(text.removeprefix(_BOM))):
        if config := _get(mount.entry, "config"):
            return _text(config, "url") or None
    return None


def plugins(text: str) -> list[tuple[str, str, bool]]:
    """The id and name of each plugin that the patch mounts, and whether the patch leaves it enabled."""
    rows = _parse(text.removeprefix(_BOM))
    entries = [entry for _, inserted in _inserts(rows) for entry in inserted.value]
    settings = [node for node in (*entries, *rows.value) if _get(node, "disabled")]
    disabled = {_text(node, "id"): _text(node, "disabled") == "true" for node in settings}
    return [(_text(entry, "id"), _text(entry, "name"), not disabled.get(_text(entry, "id"))) for entry in entries]


def _insertions(text: str, rows: SequenceNode, new: str) -> Iterator[str]:
    """Ways to add a row, best first."""
    newline = found[0] if (found := re.search(r"\r\n|\n|\r", text)) else "\n"
    if rows.flow_style:
        at = text.index("[", rows.start_mark.index) + 1
        yield text[:at] + new + ("," if rows.value else "") + text[at:]
        return
    indent = " " * (rows.start_mark.column if rows.value else 0)
    line = f"{indent}- {new}{COMMENT}{'' if rows.value else ONLY_ROW}"
    yield text + line + newline if text[-1:] in ("", "\n", "\r") else text + newline + line
    # The end is no place for it after `...`, or after a block of text that a new line break would lengthen.
    if rows.value:
        at = rows.start_mark.index - len(indent)
        yield text[:at] + line + newline + text[at:]


def _cuts_from_flow(text: str, item: Node) -> list[str]:
    before, after = text[: item.start_mark.index], text[item.end_mark.index :]
    if after.lstrip().startswith(","):
        return [before + after.replace(",", "", 1)]
    return [before.rstrip().removesuffix(",") + after, before + after]


def _cuts_from_block(text: str, item: Node, stand_in: str) -> list[str]:
    last = item
    while not isinstance(last, ScalarNode) and not getattr(last, "flow_style", False):
        last = last.value[-1][1] if isinstance(last, MappingNode) else last.value[-1]
    before = text[: item.start_mark.index].rstrip().removesuffix("-").rstrip(" ")
    rest_of_line = re.compile(r"[^\r\n]*(\r\n|\n|\r|\Z)").match(text, last.end_mark.index)
    assert rest_of_line is not None
    if stand_in:
        return [before + stand_in + text[rest_of_line.start(1) :]]
    cut = before + text[rest_of_line.end() :]
    # A file with no final line break keeps none.
    return [cut] if rest_of_line[1] else [re.sub(r"(\r\n|\n|\r)\Z", "", cut), cut]


def _first_sound(text: str, edits: Iterable[str], mounts: int) -> str:
    meaning = _meaning_of_the_rest(text)
    for edit in edits:
        with suppress(NotUnderstood):
            if len(_mounts(_parse(edit))) == mounts and _meaning_of_the_rest(edit) == meaning:
                return edit
    raise NotUnderstood("is laid out in a way that goalguard cannot edit safely")


def _meaning_of_the_rest(text: str) -> str:
    rows = _parse(text)
    while mounts := _mounts(rows):
        mounts[0].holder.value.remove(mounts[0].item)
    return str(yaml.serialize(rows, canonical=True))


def _parse(text: str) -> SequenceNode:
    # Bytes that are not UTF-8 are read as the harness reads them, one stand-in each, so positions hold.
    readable = re.sub("[\udc80-\udcff]", "\ufffd", text)
    try:
        depth = 0
        for event in yaml.parse(readable, yaml.CBaseLoader):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > MAX_DEPTH:
                raise NotUnderstood(f"is nested more than {MAX_DEPTH} levels deep")
        root = yaml.compose(readable, yaml.CBaseLoader)
    except yaml.MarkedYAMLError as error:
        place = f" at line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise NotUnderstood(f"is not one valid YAML document{place} ({error.problem})") from None
    except yaml.YAMLError:
        raise NotUnderstood("is not UTF-8 text") from None
    if root is None or (isinstance(root, ScalarNode) and not root.value and not root.style):
        return SequenceNode("tag:yaml.org,2002:seq", [])
    if not isinstance(root, SequenceNode):
        raise NotUnderstood("is not a list of patch rows")
    return root


def _inserts(rows: SequenceNode) -> Iterator[tuple[Node, SequenceNode]]:
    for each in rows.value:
        if isinstance(inserted := _get(each, "insert"), SequenceNode):
            yield each, inserted


def _mounts(rows: SequenceNode) -> list[_Mount]:
    return [
        _Mount(entry, rows, each) if len(inserted.value) == 1 else _Mount(entry, inserted, entry)
        for each, inserted in _inserts(rows)
        for entry in inserted.value
        if _text(entry, "id") == ID
    ]


def _get(node: Node | None, key: str) -> Node | None:
    pairs = node.value if isinstance(node, MappingNode) else ()
    return next((value for name, value in pairs if name.value == key), None)


def _text(node: Node, key: str) -> str:
    value = _get(node, key)
    return value.value if isinstance(value, ScalarNode) else ""
