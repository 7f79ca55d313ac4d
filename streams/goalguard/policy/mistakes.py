"""What is wrong with a file, and where."""

from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches

from goalguard.errors import UserError

MAX_SHOWN = 50
MAX_QUOTED = 60


@dataclass(frozen=True, order=True)
class Mistake:
    line: int
    message: str


class InvalidPolicy(UserError):
    """Holds every mistake in a file, in the order of its lines."""

    def __init__(self, mistakes: Iterable[Mistake], source: str | None = None) -> None:
        self.mistakes = sorted(set(mistakes))
        lines = [f"line {mistake.line}: {mistake.message}" for mistake in self.mistakes[:MAX_SHOWN]]
        if len(self.mistakes) > MAX_SHOWN:
            lines.append(f"and {len(self.mistakes) - MAX_SHOWN} more")
        total = "1 mistake" if len(self.mistakes) == 1 else f"{len(self.mistakes)} mistakes"
        super().__init__("\n  ".join([f"{source or 'The policy'} has {total}:", *lines]))


def nearest(word: str, valid: Iterable[str], cutoff: float = 0.6) -> str | None:
    """The valid word that was most likely meant, whatever its case and separators."""
    by_letters = {_letters(candidate): candidate for candidate in valid}
    found = get_close_matches(_letters(word[:MAX_QUOTED]), by_letters, n=1, cutoff=cutoff)
    return by_letters[found[0]] if found else None


def quote(text: str) -> str:
    """A user's text for a message: cut short, and with control characters escaped."""
    return repr(text if len(text) <= MAX_QUOTED else text[:MAX_QUOTED] + "...")


def _letters(word: str) -> str:
    return "".join(filter(str.isalnum, word.lower()))
