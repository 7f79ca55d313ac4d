"""YAML as a tree of text with line numbers.

YAML's own guesses at types are never made: they turn `no` into false, `010` into 8, `1:30` into 90
and money into floats. The key decides what its value is.
"""

import re
from collections.abc import Iterator

import yaml
from yaml import MappingNode, Node, ScalarNode, SequenceNode

from goalguard.policy.mistakes import InvalidPolicy, Mistake

MAX_DEPTH = 20
MAX_VALUES = 20_000  # with every alias written out

BAD_INDENT = "This line is indented with a tab or a special space. YAML takes plain spaces only."
PLAIN_TAGS = {f"tag:yaml.org,2002:{name}" for name in ("str", "seq", "map", "int", "float", "bool", "null")}


def documents(text: str, source: str | None = None) -> list[Node]:
    """The file's YAML documents, without those that are empty. `source` names the file in an error."""
    # Text pasted from a web page or a chat has no-break spaces where YAML needs plain ones.
    text = re.sub(r"(?m)(?:^|(?<=[:,-]))[ \xa0]+", lambda spaces: " " * len(spaces[0]), text)
    try:
        _check_size(text, source)
        return [node for node in yaml.compose_all(text, yaml.CBaseLoader) if not is_blank(node)]
    except yaml.MarkedYAMLError as error:
        raise InvalidPolicy([_syntax_mistake(text, error)], source) from None
    except (yaml.reader.ReaderError, UnicodeError):
        found = yaml.reader.Reader.NON_PRINTABLE.search(text)
        number = text.count("\n", 0, found.start() if found else 0) + 1
        raise InvalidPolicy([Mistake(number, "This is not text. Save the file as UTF-8.")], source) from None


def line(node: Node) -> int:
    """The line on which a node starts, counted from 1."""
    return int(node.start_mark.line) + 1


def is_blank(node: Node) -> bool:
    """Whether nothing was written for the value. An empty pair of quotes is something."""
    return isinstance(node, ScalarNode) and not node.style and not node.value


def is_null(node: Node) -> bool:
    """Whether the value is a bare `null`. In quotes it is text."""
    return isinstance(node, ScalarNode) and not node.style and node.value in ("null", "Null", "NULL", "~")


def pairs(node: MappingNode) -> Iterator[tuple[Node, Node]]:
    """Keys and values, and then those merged in with `<<` that the mapping does not set itself."""
    taken = {key.value for key, _ in node.value if isinstance(key, ScalarNode)}
    merged: list[MappingNode] = []
    for key, value in node.value:
        sources = value.value if isinstance(value, SequenceNode) else [value]
        if key.value == "<<" and all(isinstance(source, MappingNode) for source in sources):
            merged += sources
        else:
            yield key, value
    for source in merged:
        found = [(key, value) for key, value in pairs(source) if isinstance(key, ScalarNode) and key.value not in taken]
        taken.update(key.value for key, _ in found)
        yield from found


def _check_size(text: str, source: str | None) -> None:
    """Measures the tree before it is built: building recurses, and a few aliases can stand for billions of values."""
    anchors: dict[str | None, tuple[int, int]] = {}  # values and height
    open_nodes: list[tuple[str | None, int]] = []  # anchor, and values before it
    deepest: list[int] = [0]  # for the file and each open node, the greatest depth reached inside it
    values = 0
    for event in yaml.parse(text, yaml.CBaseLoader):
        number = event.start_mark.line + 1 if event.start_mark else 1
        if isinstance(event, yaml.ScalarEvent):
            values += 1
            anchors[event.anchor] = 1, 0
        elif isinstance(event, yaml.CollectionStartEvent):
            open_nodes.append((event.anchor, values))
            deepest.append(len(open_nodes))
            values += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = open_nodes.pop()
            depth = deepest.pop()
            anchors[anchor] = values - before, depth - len(open_nodes)
            deepest[-1] = max(deepest[-1], depth)
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in anchors:
                raise InvalidPolicy([Mistake(number, f"*{event.anchor} names no anchor that ends above it.")], source)
            size, height = anchors[event.anchor]
            values += size
            deepest[-1] = max(deepest[-1], len(open_nodes) + height)
        if deepest[-1] > MAX_DEPTH:
            raise InvalidPolicy([Mistake(number, f"This is nested more than {MAX_DEPTH} levels deep.")], source)
        if values > MAX_VALUES:
            message = f"The file has over {MAX_VALUES:,} values, with aliases counted."
            raise InvalidPolicy([Mistake(number, message)], source)


def _syntax_mistake(text: str, error: yaml.MarkedYAMLError) -> Mistake:
    """Turns the parser's error into the line to fix and what to do there."""
    # An unclosed quote or bracket, or a missing colon, is noticed lines after the place to fix.
    starts_earlier = error.context_mark and "block" not in (error.context or "") and "tab" not in (error.problem or "")
    mark = error.context_mark if starts_earlier else error.problem_mark
    lines = text.splitlines() or [""]
    number = min(mark.line + 1 if mark else 1, len(lines))
    if re.match(r" *[^\S ]", lines[number - 1]):
        return Mistake(number, BAD_INDENT)
    if lines[number - 1].startswith("```"):
        return Mistake(number, "This line is Markdown, not YAML. Remove the lines that start with ```.")
    cause = " ".join(filter(None, (error.problem, error.context)))
    return Mistake(number, f"This is not valid YAML: {cause}. Check the indentation, colons, quotes and brackets.")
