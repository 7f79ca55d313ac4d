"""Builds HTML. Every value passes through `tag`, which escapes all that is not already markup."""

from html import escape

from goalguard.views.timeline_chart import Element


class Markup(str):
    __slots__ = ()


def tag(name: str, *children: str, **attributes: object) -> Markup:
    """`name` may have classes, as in `p.note.bad`."""
    name, *classes = name.split(".")
    if classes:
        attributes = {"class": " ".join(classes), **attributes}
    opening = name + "".join([f' {key}="{escape(str(value))}"' for key, value in attributes.items() if value != ""])
    inner = "".join([child if isinstance(child, Markup) else escape(child) for child in children])
    return Markup(f"<{opening}>{inner}</{name}>")


def element(drawn: Element | str) -> str:
    if isinstance(drawn, str):
        return drawn
    name, attributes, *children = drawn
    return tag(name, *map(element, children), **attributes)
