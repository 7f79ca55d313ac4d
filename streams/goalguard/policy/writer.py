"""A policy's values as a file would have them, and the difference between two policies."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from goalguard.formats.quantities import show_count, show_duration
from goalguard_schemas.policy import Limits, Policy


@dataclass(frozen=True)
class Change:
    """One setting that differs between two policies. None stands for a setting that is absent."""

    key: str
    before: str | None
    after: str | None


def show(key: str, value: object) -> str:
    """A value as a person would write it for that key: `30m`, `2M`, `$5` or `null`."""
    if value is None or isinstance(value, bool):
        return json.dumps(value)
    if isinstance(value, int):
        return show_duration(value) if key.endswith("Ms") else show_count(value)
    if isinstance(value, dict):
        return "{" + ", ".join(f"{name}: {show(name, inner)}" for name, inner in sorted(value.items())) + "}"
    if key == "maxUsd" and not isinstance(value, str):  # as text, it is the value of a label with that name
        return f"${value:f}"
    return str(value)


def settings(policy: Policy) -> dict[str, str]:
    """Every setting in force, defaults too, by a name that stays the same when others are added."""
    limits = {str(field.alias): getattr(policy.limits, name) for name, field in Limits.model_fields.items()}
    found = _named("limits", limits)
    for override in policy.overrides:
        given = override.limits.model_dump()
        found |= {f"overrides{show('', override.match)}.{key}": show(key, value) for key, value in given.items()}
    for budget in policy.budgets:
        found |= _named(f"budgets.{budget.name}", budget.model_dump(exclude={"name"}, exclude_defaults=True))
    for model, price in policy.prices.items():
        found |= _named(f"prices.{model}", price.model_dump())
    return found | _named("fallbackPrice", policy.fallback_price.model_dump())


def outline(policy: Policy) -> Iterator[str]:
    """How the file was read, in a line for each part."""

    def listed(values: dict[str, Any]) -> str:
        return ", ".join(f"{key} {show(key, value)}" for key, value in values.items()) or "none"

    yield f"limits: {listed(policy.limits.model_dump())}"
    for override in policy.overrides:
        yield f"override {show('', override.match)}: {listed(override.limits.model_dump())}"
    for budget in policy.budgets:
        yield f"budget {budget.name}: {listed(budget.model_dump(exclude={'name'}, exclude_defaults=True))}"
    for model, price in policy.prices.items():
        yield f"price of {model}, in dollars a million tokens: {listed(price.model_dump(exclude_none=True))}"


def changes(before: Policy, after: Policy) -> list[Change]:
    """The settings that differ. Comments, layout and spelling out a default make no difference."""
    old, new = settings(before), settings(after)
    found = [Change(key, old.get(key), new.get(key)) for key in old | new if old.get(key) != new.get(key)]
    was, now = ([show("", override.match) for override in policy.overrides] for policy in (before, after))
    # Only overrides that both have can have moved.
    was, now = [match for match in was if match in now], [match for match in now if match in was]
    if was != now:  # later matches win
        found.append(Change("order of overrides", " ".join(was), " ".join(now)))
    return found


def _named(prefix: str, values: dict[str, Any]) -> dict[str, str]:
    return {f"{prefix}.{key}": show(key, value) for key, value in values.items() if value is not None}
