"""Whether a step brought an agent anything new. This is the twin of the connector's novelty.mjs.

novelty.mjs states the rule, and gives the reason for each pattern and bound. Both pass `schemas/json/cases/steps.json`.
"""

import json
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

MAX_SEEN = 4096
MAX_TRENDS = 64
EDGE = 4000
ENDING = 400
SHORT_ANSWER = 80
LONG_MESSAGE = 600
FREE_MESSAGES = 7
WAIT_MS = 1000

BOOKKEEPING = frozenset({"get_goal", "todo_write", "goal_quiescence_status"})
_SHELLS = frozenset({"bash", "pwsh"})
_EDITORS = frozenset({"edit", "write"})
_RECEIPTS = _EDITORS | {"subagent", "subagent_fork"}
_WATCHERS = frozenset({"job_output", "job_list", "list_agents", "terminal_read"})
_READERS = BOOKKEEPING | _WATCHERS | {"read", "read_image", "grep", "glob"}

_ECHO = re.compile(
    r"""\b(?:echo|printf|Write-Output|Write-Host)(?: -[neE]+)? ((?:"[^"\n]*"|'[^'\n]*'|[^"';&|>\n])+)"""
    r"(?=>&2|[;&\n]|\|\||$)",
    re.A,
)
_COMMENT = re.compile(r"""(?:^| )# [^"'\n]*$""", re.M)
_SLEEPS = re.compile(r"\b[sS]leep[ (]+(?:[1-9]|0?\.[5-9])", re.A)
_READS_LOG = re.compile(r"\w+ \S* (?:cat|grep|head|ls|ps|tail|wc) [^;&>\n]*$", re.A)
_RUNNING = re.compile(r"\[status: (?:running|stopping)")
_FAILED = re.compile(r"exit code:? -?[1-9]|\[(?:killed by|timed out|status: failed)", re.A)
_SHELL_ERROR = re.compile(
    r"(?:\[stderr\]\n)?[\w/]*sh: (?:-c: )?(?:line \d+: )?"
    r"(.*(?:command not found|syntax error|unexpected EOF).*)",
    re.A,
)
_NUMBERED_LINE = re.compile(r"^\d+:.*", re.A | re.M)
_NOISE = [
    re.compile(pattern, re.A)
    for pattern in (
        r"sh(?:(?<=bash|pwsh)-[0-9a-f]+\b|: (?:-c: )?line \d+)",
        r"\d(?<![\d.:]\d)(?:\d?:\d\d:\d\d(?:[.,]\d+)?|\d*(?:[.,]\d+)?(?:[hm] ?[\d.]+){0,2} ?"
        r"(?:(?:[nuµm]?s|secs?|(?:mill?i)?[sS]e[ckg][ou]nd\w*|mins?|[mM]inut\w*|[kKMG]i?B/s)\b"
        r"|[毫ミリ]*秒|分钟|[밀리]*초|сек|мин|м?с(?![а-я])))",  # noqa: RUF001 (the letters are Cyrillic on purpose)
    )
]
_FAILURE_NOISE = re.compile(
    r"""/tmp/[\w.-]+|\d+(?:\.\d+|,\d\d?)(?![\d%])|(?:\bid|_id|pid|PID|seed)["':= ]+\d+"""
    r"""|(?<![\w-])(?=[a-zA-Z_-]*\d|tmp)[\w-]{6,}""",
    re.A,
)
_PLAIN = re.compile(r"(?!tmp\w{6})(?:[a-zA-Z]*\d{0,9}[_-])*[a-zA-Z]*\d{0,9}", re.A)
_NUMBER = re.compile(r"\d{1,9}", re.A)

Value = TypeVar("Value")


@dataclass(frozen=True, slots=True)
class Call:
    name: str
    text: str  # the same for two calls that ask for the same thing
    blocks: bool = False  # it asks to wait for a job's output


@dataclass(frozen=True, slots=True)
class Result:
    text: str
    is_error: bool = False
    media: str = ""  # whatever is not text, such as an image's reference


@dataclass(frozen=True, slots=True)
class Judged:
    mark: str  # a repeat has the mark of the call that it repeats
    failed: bool
    works: bool  # it is not talk, and its result was never seen before
    polls: bool  # it waited, or read a job that still runs
    watches: bool  # it is what an agent does that has no work but to watch a job


def understand(name: str, arguments: str) -> Call:
    """Reads a call from its tool's name and its arguments as the model wrote them."""
    try:
        given = json.loads(arguments)
    except (ValueError, RecursionError):
        given = None
    if not isinstance(given, dict):
        return Call(name, f"{name} {arguments}")
    if name in _SHELLS:
        return Call(name, f"{name} {given.get('workdir') or ''} {given.get('command')}")
    if name == "run_code":
        given.pop("description", None)
    text = json.dumps(given, sort_keys=True, ensure_ascii=False)
    return Call(name, f"{name} {text}", blocks=name == "job_output" and given.get("wait") is True)


def _unquoted(text: str) -> str:
    return text.replace('"', "").replace("'", "").replace("\\n", "").strip()


def _without_echoes(command: str, output: str) -> tuple[str, str]:
    if len(command) > EDGE or len(output) > 4 * EDGE:
        return command, output
    command = _COMMENT.sub("", command)
    lines = output.split("\n")
    for echo in _ECHO.finditer(command):
        others = [line for line in lines if _unquoted(line) != _unquoted(echo[1])]
        if len(others) < len(lines):
            command, lines = command.replace(echo[0], "echo", 1), others
    return command, "\n".join(lines)


def _without_noise(text: str) -> str:
    if len(text) > 4 * EDGE:
        start, end = _without_noise(text[: 2 * EDGE]), _without_noise(text[-2 * EDGE :])
        lines = text.count("\n")
        return f"{start[:EDGE]} {lines} {end[-EDGE:]}"
    for pattern in _NOISE:
        text = pattern.sub("#", text)
    return text.strip()


def _without_ids(text: str) -> str:
    return _FAILURE_NOISE.sub(lambda found: found[0] if _PLAIN.fullmatch(found[0]) else "#", text)


def _refusal(name: str, result: Result) -> str | None:
    """Why the call could not run at all, if it could not."""
    if result.is_error and name in _EDITORS:
        return result.text.partition("\n")[0]
    if name in _READERS or name.startswith("mcp__"):
        return None
    if result.is_error and len(result.text) > SHORT_ANSWER:
        return result.text
    complaint = _SHELL_ERROR.match(result.text[:EDGE])
    return complaint[1] if complaint else None


class Novelty:
    """What one agent has done and seen, and how many of its steps in a row brought nothing new."""

    def __init__(self, digest: Callable[[str], str]) -> None:
        self.messages = 0  # the steps in which it has talked since any agent of the session last worked
        self.may_have_written = False  # in the repeats that are counted now; only the files could tell
        self._repeats = 0
        self._digest = digest
        self._calls: dict[str, bool] = {}
        self._seen: dict[str, tuple[str, str]] = {}  # the change after which each was last seen, and its mark
        self._trends: dict[str, tuple[list[int], list[float], int]] = {}
        self._change = ""
        self._learned = False
        self._page = self._page_form = ""
        self._step: set[str] = set()

    @property
    def repeats(self) -> int:
        return max(self._repeats, self.messages - FREE_MESSAGES)

    def judge(self, call: Call, result: Result, ms: int, inner: Sequence[bool] = ()) -> Judged:
        """Takes in a call that took `ms`. For a script, `inner` says whether each of the calls inside it failed."""
        name, ending, key = call.name, result.text[-ENDING:], self._digest(call.text)
        known = key in self._calls
        _remember(self._calls, key, True, MAX_SEEN)
        acts = name not in _READERS and not inner
        refusal = _refusal(name, result)
        failed = bool(result.is_error or refusal or any(inner) or (acts and _FAILED.search(ending)))
        forms = [self._form(call, result, failed, inner)]
        if refusal:
            forms.append(self._digest(refusal))
        first = not any(form in self._seen for form in forms)
        is_new, mark = self._see(forms, changes=first and acts and not result.is_error and not refusal)

        running = name == "job_output" and _RUNNING.search(ending) is not None
        waited = ms >= WAIT_MS or (name in _SHELLS and _SLEEPS.search(call.text) is not None)
        talks = name == "send_message" and len(call.text) < LONG_MESSAGE
        kinds = {"new": is_new, "wait": waited or (call.blocks and running), "talk": talks, "act": acts, "call": True}
        self._step.update(kind for kind, applies in kinds.items() if applies)
        if not acts or _READS_LOG.match(call.text):
            watches = known or waited or name in _WATCHERS
        else:
            watches = known and (waited or not is_new)
        return Judged(mark, failed, first and not talks and not inner, waited or running, watches)

    def hear(self, text: str) -> None:
        """Takes in a job's or an agent's message. A new one is a change, since someone else has worked."""
        form = self._digest(_without_ids(_without_noise(text)))
        if form in self._seen:
            return
        self._see([form], changes=True)
        self.start_round()
        if len(text) >= LONG_MESSAGE:
            self.messages = 0

    def end_step(self) -> None:
        """Counts the calls of one model reply as one step. A reply with no call leaves the counts as they are."""
        step, self._step = self._step, set()
        self.messages += "talk" in step
        if "new" in step or "wait" in step:
            self.start_round()
        elif step:
            self._repeats += 1
            self.may_have_written |= "act" in step

    def start_round(self) -> None:
        self._repeats, self.may_have_written = 0, False

    def start_again(self) -> None:
        self.start_round()
        self.messages = 0

    def asked(self) -> None:
        """A person or a schedule has asked for work, so any result is news once more."""
        self.start_again()
        self._change = self._digest(self._change)

    def compacted(self) -> None:
        """The model no longer has what it read. Reading it again is news, unless that is all it did since last time."""
        if self._learned:
            self._change = self._digest(self._change)
        self._learned = False

    def _see(self, forms: list[str], *, changes: bool) -> tuple[bool, str]:
        """Returns whether none of the forms was seen since the last change, and their mark."""
        if changes:
            self._change = forms[0]
        earlier = [self._seen[form] for form in forms if form in self._seen]
        self._learned |= not earlier
        same = next((mark for change, mark in earlier if change == self._change), None)
        mark = same or self._digest(self._change + forms[0])
        for form in forms:
            _remember(self._seen, form, (self._change, mark), MAX_SEEN)
        return same is None, mark

    def _form(self, call: Call, result: Result, failed: bool, inner: Sequence[bool]) -> str:
        name, asked, text = call.name, call.text, result.text
        if not failed and name in _RECEIPTS:
            return self._digest(asked)
        if not failed and name == "read":
            return self._form_of_page(text)
        if name in _SHELLS:
            asked, text = _without_echoes(asked, text)
        elif inner or name in BOOKKEEPING:
            asked = name
        text = _without_noise(text) + result.media
        return self._form_of_failure(asked, _without_ids(text)) if failed else self._digest(f"{asked}\n{text}")

    def _form_of_page(self, text: str) -> str:
        if len(text) > 2 * EDGE:
            return self._digest(text)
        lines = self._page.startswith(text.partition("\n")[0] + "\n") and _NUMBERED_LINE.findall(text)
        if not lines or not all(f"\n{line}\n" in self._page for line in lines):
            self._page, self._page_form = text, self._digest(text)
        return self._page_form

    def _form_of_failure(self, asked: str, text: str) -> str:
        shape = self._digest(json.dumps([asked, _NUMBER.split(text)]))
        numbers = [int(number) for number in _NUMBER.findall(text)]
        before, directions, advances = self._trends.get(shape, (numbers, [0.0] * len(numbers), 0))
        for index, number in enumerate(numbers):
            move = number - before[index]
            steady = move * directions[index] >= 0
            if move:
                directions[index] = math.copysign(1, move) if steady else math.nan
            advances += steady and move not in (0, 1)
        _remember(self._trends, shape, (numbers, directions, advances), MAX_TRENDS)
        return f"{shape}{advances}"


def _remember(memory: dict[str, Value], key: str, value: Value, most: int) -> None:
    memory.pop(key, None)
    memory[key] = value
    if len(memory) > most:
        del memory[next(iter(memory))]
