"""Counts, durations and dollars as people write them. Nothing here passes through a float."""

import re
from decimal import Decimal

from goalguard.errors import UserError

MAX_CHARACTERS = 24  # so that every product below is exact at Decimal's 28 digits

_SCALES = {"": 1, "k": 10**3, "m": 10**6, "b": 10**9}
_UNITS = {"w": 604_800_000, "d": 86_400_000, "h": 3_600_000, "m": 60_000, "s": 1000, "ms": 1}
_UNIT_WORDS = {"week": "w", "day": "d", "hour": "h", "hr": "h", "minute": "m", "min": "m", "second": "s", "sec": "s"}

# No leading zero, since some YAML readers take 010 for 8.
_WHOLE = r"0|[1-9][0-9]*(?:_[0-9]+)*|[1-9][0-9]{0,2}(?:,[0-9]{3})+|[1-9][0-9]{0,2}(?:[\s'][0-9]{3})+"
_NUMBER = re.compile(rf"\+?((?:{_WHOLE})(?:\.[0-9]+)?|\.[0-9]+)(?:(e[+-]?[0-9]{{1,2}})|\s?([kmb]))?", re.I)
_SPAN = re.compile(r"([0-9]+(?:\.[0-9]+)?)\s?([A-Za-z]+)\s?")
_CURRENCY = re.compile(r"^(?:US)?\$\s?|\s?(?:\$|USD)$")
# Half the world writes a thousand as 1.000 and one and a half as 1,500.
_DOTTED_THOUSANDS = re.compile(r"\+?[1-9][0-9]{0,2}\.[0-9]{3}(?![0-9]|e[+-]?[0-9])", re.I)
_SCALED_COMMA = re.compile(r"\+?[1-9][0-9]{0,2},[0-9]{3}\s?[kmb]", re.I)


def count(text: str) -> int:
    """`2M`, `1.5k`, `2_000_000` or `2,000,000`."""
    written = text.strip()
    if _DOTTED_THOUSANDS.match(written) or _SCALED_COMMA.match(written):
        raise _ambiguous(text)
    number = _number(written)
    if number is None or number != int(number):
        raise UserError(f"{_quote(text)} is not a whole number. Write it like 20, 500k, 2M or 2_000_000.")
    return int(number)


def dollars(text: str) -> Decimal:
    """`200`, `$200`, `$1,200.50`, `0.25` or `$2k`."""
    if _DOTTED_THOUSANDS.match(_CURRENCY.sub("", text.strip(), count=1)):
        raise _ambiguous(text)
    return price(text)


def correction(text: str) -> Decimal:
    """Dollars to correct by. These are worked out exactly, so `75.924` is a fraction; but nobody works out `1.200`."""
    if re.search(r"\.[0-9]{2}[1-9](?![.,0-9])", text):
        return price(text)
    return dollars(text)


def price(text: str) -> Decimal:
    """Dollars a million tokens. Here `3.125` is a fraction, as such prices are common and none is in the thousands."""
    written = text.strip()
    bare = _CURRENCY.sub("", written, count=1)
    if re.fullmatch(r"\+?[1-9][0-9]{0,2},[0-9]{3}", written) or _SCALED_COMMA.match(bare):
        raise _ambiguous(text)
    number = _number(bare)
    if number is None:
        raise UserError(f"{_quote(text)} is not an amount of dollars. Write it like 200, $200 or 0.25.")
    return Decimal(f"{number.normalize():f}")


def duration(text: str, *, bare_is_ms: bool = False) -> int:
    """Milliseconds, from `30m`, `1h30m`, `1.5h`, `90s`, `500ms`, `7d` or `2w`."""
    written = text.strip()
    if bare_is_ms and not written[-1:].isalpha() and _number(written) is not None:
        return count(written)
    if len(written) <= MAX_CHARACTERS and re.fullmatch(f"(?:{_SPAN.pattern})+", written):
        if any(_DOTTED_THOUSANDS.match(number) for number, _ in _SPAN.findall(written)):
            raise _ambiguous(text)
        spans = [(Decimal(number), _unit(word)) for number, word in _SPAN.findall(written)]
        total = sum(number * unit for number, unit in spans)
        if all(unit for _, unit in spans) and total == int(total):
            return int(total)
    raise UserError(f"{_quote(text)} is not a duration. Write it like 500ms, 90s, 30m, 1h30m or 7d.")


def show_duration(ms: int) -> str:
    """The form that `duration` reads back."""
    parts = []
    for unit in ("d", "h", "m", "s", "ms"):
        whole, ms = divmod(ms, _UNITS[unit])
        if whole:
            parts.append(f"{whole}{unit}")
    return "".join(parts) or "0s"


def show_count(number: int) -> str:
    """The form that `count` reads back."""
    for suffix in "BMk":
        scale = _SCALES[suffix.lower()]
        if number and number % scale == 0:
            return f"{number // scale}{suffix}"
    return f"{number:_}" if number > 9999 else str(number)


def _number(text: str) -> Decimal | None:
    if len(text) > MAX_CHARACTERS or not (found := _NUMBER.fullmatch(text)):
        return None
    digits, exponent, scale = found.groups("")
    return Decimal(re.sub(r"[^0-9.]", "", digits) + exponent) * _SCALES[scale.lower()]


def _unit(word: str) -> int:
    """0 for a word that is no unit. A capital M could be minutes, months or millions."""
    if word == "M":
        return 0
    word = word.lower()
    return _UNITS.get(_UNIT_WORDS.get(word.removesuffix("s"), word), 0)


def _ambiguous(text: str) -> UserError:
    return UserError(
        f"{_quote(text)} could be thousands or a fraction. "
        "Write thousands like 1200, and a fraction with more or fewer than three places, like 1.2 or 1.1250."
    )


def _quote(text: str) -> str:
    return repr(text if len(text) <= MAX_CHARACTERS else text[:MAX_CHARACTERS] + "...")
