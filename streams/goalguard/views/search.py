"""The search box of a list. Every word must be somewhere in a row's text, in any case.

A word such as `team=data` must be a whole label, so that it does not also select `team=data-science`.
"""

import json
from collections.abc import Collection, Mapping
from typing import Any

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


def words(search: str) -> list[str]:
    found = (word.strip(",") for word in search.casefold().split())
    return [f" {word} " if "=" in word.strip("=") else word for word in found if word]


def text_of(instance: str, labels: Mapping[str, str], *shown: str | None) -> str:
    pairs = (f"{name}={value}" for name, value in {**labels, "instance": instance}.items())
    return f" {' '.join([*pairs, *filter(None, shown)])} ".casefold().replace(", ", " ")


def session_text(text: str, *, can_be_offline: bool) -> str:
    return text + "?" * can_be_offline


def select_sessions(pipe: Any, texts: str, into: str, search: str, online: Collection[str]) -> None:
    """Adds to the set `into` the key of each session whose entry in the hash `texts` has every word."""
    pipe.eval(_SELECT, 2, texts, into, json.dumps(words(search)), json.dumps(dict.fromkeys(online, True)))
