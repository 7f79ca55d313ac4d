"""From a YAML tree to a `Policy`, with every mistake found in one pass.

The schema says which keys exist and what each takes, so a new key needs nothing here. The reader turns each value's
text into that type, and pydantic then checks the bounds. A value that cannot be read is noted and replaced with
`_Unreadable`, and reading goes on, so that a person fixes the whole file at once.
"""

from collections.abc import Callable, Iterator
from decimal import Decimal
from functools import cache, partial
from typing import Any, TypeVar, get_args
from zoneinfo import available_timezones

from pydantic import TypeAdapter, ValidationError
from yaml import MappingNode, Node, ScalarNode, SequenceNode

from goalguard.errors import UserError
from goalguard.formats import quantities
from goalguard.policy import tree
from goalguard.policy.mistakes import Mistake, nearest, quote
from goalguard_schemas.base import Id, LabelName, LabelValue, Model, ModelName
from goalguard_schemas.policy import Budget, Limits, Override, Policy, Price, Window, Written

M = TypeVar("M", bound=Model)

_SWITCH = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_MEANT_AS_NULL = ("off", "no", "none", "false", "never", "unlimited", "infinity", ".inf", "-1", "0")
_BOUNDS = {
    "greater_than": "must be more than {gt}",
    "greater_than_equal": "must be at least {ge}",
    "less_than": "must be less than {lt}",
    "less_than_equal": "must be at most {le}",
    "decimal_max_places": "can have at most {decimal_places} decimal places",
    "too_long": "can have at most {max_length} entries",
}


def _switch(text: str) -> bool:
    if text.lower() not in _SWITCH:
        raise UserError(f"{quote(text)} is neither true nor false.")
    return _SWITCH[text.lower()]


def _window(text: str) -> str:
    if text.lower() not in get_args(Window):
        raise UserError(f"{quote(text)} is not hour, day, week or month.")
    return text.lower()


@cache
def _time_zones() -> frozenset[str]:
    return frozenset(available_timezones() - {"localtime", "Factory"})  # `localtime` differs from worker to worker


def _time_zone(text: str) -> str:
    if text in _time_zones():
        return text
    cities = {zone.rpartition("/")[2]: zone for zone in sorted(_time_zones())}
    meant = nearest(text, _time_zones(), 0.85) or cities.get(nearest(text, cities, 0.85) or "")
    advice = f"Did you mean {meant}?" if meant else "Write it like Europe/Berlin or UTC."
    raise UserError(f"{quote(text)} is not a time zone. {advice}")


def _shaped(shape: Any, rule: str) -> Callable[[str], str]:
    """A parser that takes only text of that shape. `rule` says what the shape is, for the error."""
    adapter: TypeAdapter[str] = TypeAdapter(shape)

    def check(text: str) -> str:
        try:
            return adapter.validate_python(text)
        except ValidationError:
            raise UserError(f"{quote(text)} is not {rule}.") from None

    return check


_label_name = _shaped(LabelName, "a label's name: a letter, then up to 62 letters, digits and _.-")
_label_value = _shaped(LabelValue, "a label's value: 1 to 128 characters on one line")
_model_name = _shaped(ModelName, "a model's name, such as deepseek-v4-flash or provider/model")

# By what a key's annotation in the schema is made of. A number with none of these is a count.
_BY_TYPE: dict[object, Callable[[str], object]] = {
    Decimal: quantities.dollars,
    bool: _switch,
    Written.DURATION: partial(quantities.duration, bare_is_ms=True),
    Written.PERCENT: lambda text: quantities.count(text.removesuffix("%")),
}
# Keys that take a word, each with its own advice.
_WORDS: dict[str, Callable[[str], object]] = {
    "name": _shaped(Id, "a budget's name: up to 128 letters, digits and _.:@~+=- with no spaces"),
    "per": _label_name,
    "window": _window,
    "timeZone": _time_zone,
}
_HOMES: dict[type[Model], str] = {
    Policy: "at the top level",
    Limits: "under limits",
    Budget: "in one of the budgets",
    Override: "in one of the overrides",
    Price: "in one of the prices",
}


class _Unreadable:
    """Stands for a value whose mistake has been noted."""


class Reader:
    """Reads one file, and collects its mistakes in `mistakes`."""

    def __init__(self) -> None:
        self.mistakes: list[Mistake] = []
        self._budget_lines: dict[str, int] = {}

    def model(self, kind: type[M], node: Node, title: str) -> M | None:
        """Reads a mapping as that kind of model, or gives None if it has mistakes. `title` names it in them."""
        before = len(self.mistakes)
        fields = _keys(kind)
        if (entries := self.entries(node, title)) is None:
            return None
        values: dict[str, Any] = {}
        places: dict[str, Node] = {}
        for key, value in entries:
            if key.value in fields:
                values[key.value], places[key.value] = self._value(kind, key, value), key
            elif meant := self._unknown_key(kind, key):
                values.setdefault(meant, _Unreadable)
        if kind is Budget:
            self._check_budget(values, node)
        try:
            result = kind.model_validate(values)
        except ValidationError as invalid:
            for error in invalid.errors():
                name = str(error["loc"][0])
                if error["type"] == "missing":
                    self.note(node, f"{title} needs the key {name}.")
                elif error["type"] in _BOUNDS:
                    rule = _BOUNDS[error["type"]].format(**error.get("ctx", {}))
                    hint = " To switch it off, write null." if error["input"] == 0 and _nullable(kind, name) else ""
                    self.note(places[name], f"{name} {rule}.{hint}")
                elif len(self.mistakes) == before:
                    self.note(places[name], f"{name}: {error['msg']}.")
            return None
        return result if len(self.mistakes) == before else None

    def entries(self, node: Node, title: str) -> list[tuple[ScalarNode, Node]] | None:
        """A mapping's keys and values, without repeats, or None if the node is no mapping."""
        if tree.is_blank(node) or tree.is_null(node):
            return []
        if not isinstance(node, MappingNode):
            self.note(node, f"{title} takes lines of `key: value`, with a space after the colon and no dash in front.")
            return None
        found: dict[str, tuple[ScalarNode, Node]] = {}
        for key, value in tree.pairs(node):
            if not isinstance(key, ScalarNode):
                self.note(key, "A key must be a plain word.")
            elif key.value in found:
                self.note(key, f"{quote(key.value)} is already set on line {tree.line(found[key.value][0])}.")
            else:
                found[key.value] = key, value
        return list(found.values())

    def note(self, node: Node, message: str) -> type[_Unreadable]:
        """Records a mistake, and returns the placeholder for the value that has it."""
        self.mistakes.append(Mistake(tree.line(node), message))
        return _Unreadable

    def _value(self, kind: type[Model], key: ScalarNode, node: Node) -> object:
        """Reads the value of one key: a section, a list, labels or a single value."""
        name = key.value
        match name:
            case "limits":
                return self.model(Limits, node, name)
            case "fallbackPrice":
                return self.model(Price, node, name)
            case "overrides":
                return [self.model(Override, item, "An override") for item in self._items(node, name)]
            case "budgets":
                return [self.model(Budget, item, "A budget") for item in self._items(node, name)]
            case "prices":
                prices = self.entries(node, name) or ()
                return {self._scalar(k, k, _model_name): self.model(Price, v, "A price") for k, v in prices}
            case "match":
                if tree.is_blank(node):  # with its labels commented out, it would quietly match the whole fleet
                    self.note(key, "match needs at least one label. To match every instance, write {}.")
                labels = self.entries(node, name) or ()
                return {self._scalar(k, k, _label_name): self._scalar(k, v, _label_value) for k, v in labels}
        nullable = _nullable(kind, name)
        if nullable and tree.is_null(node):
            return None
        off = nullable and kind is Limits and isinstance(node, ScalarNode) and node.value.lower() in _MEANT_AS_NULL
        hint = " To switch it off, write null." if off or (nullable and tree.is_blank(node)) else ""
        return self._scalar(key, node, _parser(kind, name), hint)

    def _items(self, node: Node, title: str) -> list[Node]:
        if isinstance(node, SequenceNode):
            return list(node.value)
        if not tree.is_blank(node) and not tree.is_null(node):
            self.note(node, f"{title} is a list. Start each entry with a dash and a space.")
        return []

    def _scalar(self, key: ScalarNode, node: Node, convert: Callable[[str], object], hint: str = "") -> object:
        """Converts a single value. With the key as its own `node`, it checks a name that the user chose."""
        name = key.value if key.value.isidentifier() and key.value.isascii() else quote(key.value)
        if not isinstance(node, ScalarNode):
            return self.note(key, f"{name} takes a single value.")
        if node.tag not in tree.PLAIN_TAGS:
            return self.note(key, f"{name} has a YAML tag. A policy takes plain values only.")
        if node is not key and (tree.is_blank(node) or tree.is_null(node)):
            return self.note(key, f"{name} needs a value.{hint}")
        if "\ufffd" in node.value:
            return self.note(key, f"{name} has a character that cannot be read. Save the file as UTF-8.")
        if node.value.startswith(("\u201c", "\u201d", "\u2018", "\u2019", "\u201e")):
            return self.note(key, f"{name} is in curly quotes. Use straight ones, or none.")
        try:
            return convert(node.value.strip())
        except UserError as error:
            return self.note(key, str(error) if node is key else f"{name}: {error}{hint}")

    def _unknown_key(self, kind: type[Model], key: ScalarNode) -> str | None:
        """Notes the mistake, and returns the key that was meant so that it is not also reported as missing."""
        if key.value[:1].isspace():
            self.note(key, tree.BAD_INDENT)
        elif home := next((place for other, place in _HOMES.items() if key.value in _keys(other)), None):
            self.note(key, f"{key.value} does not belong here. It goes {home}; check the indentation.")
        elif meant := nearest(key.value, _keys(kind)):
            self.note(key, f"Unknown key {quote(key.value)}. Did you mean {meant}?")
            return meant
        else:
            self.note(key, f"Unknown key {quote(key.value)}. The keys here are {', '.join(_keys(kind))}.")
        return None

    def _check_budget(self, values: dict[str, Any], node: Node) -> None:
        """Checks what the schema cannot say of one key alone."""
        if values.get("maxTokens") is None and values.get("maxUsd") is None:
            self.note(node, "A budget needs maxTokens, maxUsd or both.")
        if isinstance(name := values.get("name"), str):
            if name in self._budget_lines:
                self.note(node, f"The budget on line {self._budget_lines[name]} is already named {name}.")
            self._budget_lines.setdefault(name, tree.line(node))


@cache
def _keys(kind: type[Model]) -> dict[str, list[object]]:
    """Each key, with all that its annotation is made of."""
    return {str(field.alias): [*_parts(field.annotation), *field.metadata] for field in kind.model_fields.values()}


def _parts(annotation: object) -> Iterator[object]:
    yield annotation
    for argument in get_args(annotation):
        yield from _parts(argument)


def _parser(kind: type[Model], key: str) -> Callable[[str], object]:
    """The function that reads that key's text."""
    if key in _WORDS:
        return _WORDS[key]
    if kind is Price:
        return quantities.price
    return next((parse for part, parse in _BY_TYPE.items() if part in _keys(kind)[key]), quantities.count)


def _nullable(kind: type[Model], key: str) -> bool:
    return type(None) in _keys(kind)[key]
