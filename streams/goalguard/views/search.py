"""The search box of a list. Every word must be somewhere in a row's text, in any case.

A word such as `team=data` must be a whole label, so that it does not also select `team=data-science`. Where a label
exists just as it was typed, only that one is meant: `team=data` is not `team=Data`, and `team=Data Science` is one
label.
"""

import json
import re
from collections.abc import Collection, Mapping
from typing import Any

MAX_LABEL_CHARS = 200

# Redis does the searching, since a common word would otherwise bring every session's key to the gateway.
# Whether a session is offline is in no stored text, as it follows from its instance.
_SELECT = """
local words, online = cjson.decode(ARGV[1]), cjson.decode(ARGV[2])
local texts = redis.call('HGETALL', KEYS[1])
for at = 1, #texts, 2 do
  local key, text = texts[at], texts[at + 1]
  if not online[string.match(key, '^[^/]*')] and string.sub(text, -1) == '?' then
    text = text .. 'offline'
  end
  local found = true
  for _, word in ipairs(words) do
    found = found and string.find(text, word, 1, true)
  end
  if found then
    redis.call('SADD', KEYS[2], key)
  end
end
"""


def possible_labels(search: str) -> list[str]:
    """Each run of words that could be one label, since a value may hold spaces. The longest come first."""
    found = list(re.finditer(r"\S+", search))
    runs = (search[first.start() : last.end()] for first in found if "=" in first[0] for last in found)
    return sorted({run.rstrip(",") for run in runs if 0 < len(run) <= MAX_LABEL_CHARS}, key=len, reverse=True)


def take_labels(search: str, existing: Collection[str]) -> tuple[list[str], str]:
    """Splits a search into those of its labels that exist, and the rest."""
    labels = []
    for label in possible_labels(search):
        if label in existing:
            search, found = re.subn(rf"(?<!\S){re.escape(label)},*(?!\S)", "", search)
            labels += [label] * found
    return labels, search.strip()


def words(search: str) -> list[str]:
    found = (word.strip(",") for word in search.casefold().split())
    return [f" {word} " if "=" in word.strip("=") else word for word in found if word]


def pairs_of(instance: str, labels: Mapping[str, str]) -> list[str]:
    return [f"{name}={value}" for name, value in {**labels, "instance": instance}.items()]


def text_of(instance: str, labels: Mapping[str, str], *shown: str | None) -> str:
    # A space ends a label here, so one within a value becomes a tab.
    pairs = (pair.replace(" ", "\t") for pair in pairs_of(instance, labels))
    return f" {' '.join([*pairs, *filter(None, shown)])} ".casefold().replace(", ", " ")


def session_text(text: str, *, can_be_offline: bool) -> str:
    return text + "?" * can_be_offline


def select_sessions(pipe: Any, texts: str, into: str, search: str, online: Collection[str]) -> None:
    """Adds to the set `into` the key of each session whose entry in the hash `texts` has every word."""
    if not any(word.strip("?") in "offline" for word in words(search)):
        online = ()  # it could change nothing, and would be the whole fleet
    pipe.eval(_SELECT, 2, texts, into, json.dumps(words(search)), json.dumps(dict.fromkeys(online, True)))
