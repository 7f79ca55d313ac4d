"""Whether a tool call brought an agent anything new. This is the twin of the connector's novelty.mjs.

A call is new if it is a change that the agent has not made before, or if its result is one that the agent has not seen
since its last such change. Results are compared without times, durations, ids, temporary names and what the command
only echoes. A step that brings nothing new, and does not wait on purpose, is a repeat.

novelty.mjs gives the reason for each pattern and bound. Both pass `schemas/json/cases/steps.json`.
"""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, TypeVar

MAX_CALLS = 4096
MAX_RESULTS = 128
EDGE = 4000
SHORT_ANSWER = 80
SHORT_FAILURE = 2000
MIN_WAIT_MS = 1000
SLOW_MS = 60_000

BOOKKEEPING = frozenset({"get_goal", "todo_write", "goal_quiescence_status"})
_SHELLS = frozenset({"bash", "pwsh"})
_EDITORS = frozenset({"edit", "write"})
_WATCHERS = frozenset({"job_output", "job_list", "list_agents"})
_READERS = BOOKKEEPING | _WATCHERS | {"read", "read_image", "grep", "glob"}

_STATEMENT = re.compile(r"""#[^\n]*|(?:"(?:[^"\\]|\\[\s\S])*"|'[^']*'|[<>]&|[^;&|\n#]|(?<=\S)#)+""", re.A)
_ECHO = re.compile(r"(?:echo|printf|Write-Output|Write-Host)(?: +-[neE]+)* +([^$`]*)$")
_READS = re.compile(
    r"(?:sudo +)?(?:awk|cat|cd|cut|date|df|du|echo|false|file|find|grep|head|ls|nl|pgrep|printf|ps|pwd|rg|sed|sleep"
    r"|sort|stat|tail|tree|true|uniq|wc|which|git +(?:diff|log|show|status))(?![\w-])",
    re.A,
)
_WRITES = re.compile(
    r""">(?<![-=2]>)\s*(?!/dev/)[\w/.~$"']|\bsed +-[a-zA-Z]*i|\b(?:cp|git apply|mkdir|mv|patch|rm|tee|touch) """
    r"| -delete\b|\.write",
    re.A,
)
_SLEEPS = re.compile(r"\b[sS]leep[ (]+[1-9]", re.A)
_MAY_WAIT = re.compile(r"\b(?:sleep|wait|watch)\b", re.A | re.I)
_RUNNING = re.compile(r"\[status: (?:running|stopping)")
_FAILED = re.compile(r"exit code: -?[1-9]|\[(?:killed by|timed out|status: failed)|sh: (?:-c: )?(?:line )?\d+: ", re.A)
_NOT_FOUND = re.compile(r"not found|no such file|no (?:matches|files) found", re.A | re.I)
_WORD = re.compile(r"[\w.*/-]+", re.A)
_NOISE = [
    re.compile(pattern, re.A)
    for pattern in (
        r"/(?:tmp|var/folders/\w+/\w+/T)/[\w.-]+",
        r"tmp[._-]?\w{6,}",
        r"-(?:(?<=bash-)|(?<=pwsh-)|(?<=pytest-))[0-9a-f]+\b",
        r"sh: (?:-c: )?line \d+",
        r"""d(?:(?<=[^a-z]id)|(?<=^id)|(?<=pid)|(?<=Id)|(?<=seed))["':= ]+[\w-]{0,40}\d[\w-]*""",
        r"""ID["':= ]+[\w-]{0,40}\d[\w-]*""",
        r"[0-9a-f](?<!\w\w)(?:x[0-9a-f]{6,}|[0-9a-f]{7}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
        r"|(?!\d*\b)[0-9a-f]{6,}\b)",
        r"\d(?<![\d.:]\d)(?:\d{3}[-/]\d\d[-/]\d\dT?|\d?:\d\d(?::\d\d)?(?:[.,]\d+)?(?![\d:])|(?<=1)[6-9]\d{8,17}(?:\.\d+)?"
        r"|\d*(?:\.\d+)?(?:[hm] ?[\d.]+){0,2} ?(?:[nuµm]?s|secs?|(?:milli)?seconds?|mins?|minutes?|[kKMG]i?B/s)\b)",
        r"(?:duration|Duration|elapsed|Elapsed|took|Time|time)(?:_ms|Ms)?[\"':= ]+\d[\d.]*",
    )
]
# No pattern of noise matches a line end or one of these marks, so texts that differ in them differ in more than noise.
_ALL_BUT_OUTLINE = bytes(set(range(256)) - set(b"\n()[]{}<>;!?|&*+\\%@$^~`"))
_MAX_KEPT_TEXT = 16 * EDGE

Value = TypeVar("Value")
Verdict = Literal["new", "wait", "repeat"]


@dataclass(frozen=True, slots=True)
class Call:
    """A tool call, as far as it can be understood before it has run."""

    name: str
    text: str  # the same for two calls that ask for the same thing
    effect: Literal["reads", "acts", "writes"]
    echoes: tuple[str, ...] = ()
    blocks: bool = False


@dataclass(frozen=True, slots=True)
class Result:
    text: str
    is_error: bool = False
    media: str = ""  # whatever is not text, such as an image's reference


@dataclass(frozen=True, slots=True)
class Judged:
    verdict: Verdict
    mark: str  # a repeat has the mark of the call that it repeats
    polls: bool  # it waited on purpose, or read a job that still runs
    watches: bool  # it is what an agent does that has no work but to watch a job


def understand(name: str, arguments: str) -> Call:
    """Reads a call from its tool's name and its arguments as the model wrote them."""
    try:
        given = json.loads(arguments)
    except (ValueError, RecursionError):
        given = None
    effect: Literal["reads", "acts"] = "reads" if name in _READERS else "acts"
    if not isinstance(given, dict):
        return Call(name, f"{name} {arguments}", effect)
    command = given.get("command")
    if name in _SHELLS and isinstance(command, str):
        return _understand_command(name, command, str(given.get("workdir") or ""))
    text = json.dumps(given, sort_keys=True, ensure_ascii=False)
    return Call(name, f"{name} {text}", effect, blocks=name == "job_output" and given.get("wait") is True)


def _understand_command(name: str, command: str, folder: str) -> Call:
    if len(command) > EDGE or _WRITES.search(command):
        return Call(name, f"{name} {folder} {command}", "writes")
    echoes, statements = [], []
    for found in _STATEMENT.finditer(command):
        statement = found[0].strip()
        # After `||` or before `|`, an echo says something: which way a test went, or what a program is given.
        echo = None if "|" in command else _ECHO.match(statement)
        if echo:
            echoes.append(_unquoted(echo[1]))
        elif statement and not statement.startswith("#"):
            statements.append(statement)
    reads = all(_READS.match(statement) for statement in statements)
    return Call(name, f"{name} {folder} {'; '.join(statements)}", "reads" if reads else "acts", tuple(echoes))


def _unquoted(text: str) -> str:
    return text.replace('"', "").replace("'", "").replace("\\n", "").strip()


def _without_noise(text: str) -> str:
    if len(text) > 4 * EDGE:
        start, end = _without_noise(text[: 2 * EDGE]), _without_noise(text[-2 * EDGE :])
        lines = text.count("\n")
        return f"{start[:EDGE]} {lines} {end[-EDGE:]}"
    for pattern in _NOISE:
        text = pattern.sub("#", text)
    return text


def _outline(text: str) -> str | None:
    """What two texts must share if they differ only in noise. None for one that is short, or too long to keep."""
    if len(text) > _MAX_KEPT_TEXT:
        return None
    if len(text) > 4 * EDGE:
        return str(text.count("\n"))
    outline = text.strip().encode(errors="surrogatepass").translate(None, _ALL_BUT_OUTLINE)
    return outline.decode() if len(outline) > SHORT_ANSWER else None


def _without_echoes(text: str, call: Call) -> str:
    if not call.echoes or len(text) > 4 * EDGE:
        return text
    return "\n".join(line for line in text.split("\n") if _unquoted(line) not in call.echoes)


def _without_words_of(call: Call, text: str) -> str:
    words = {word for word in _WORD.findall(call.text[:EDGE]) if not word.isdigit()}
    return _WORD.sub(lambda found: "" if found[0] in words else found[0], text)


def _failed(call: Call, result: Result) -> bool:
    if result.is_error:
        return True
    if call.name not in _SHELLS and call.effect != "reads":
        return False
    if _FAILED.search(result.text[-SHORT_FAILURE:]):
        return True
    return len(result.text) <= 4 * SHORT_ANSWER and _NOT_FOUND.search(result.text) is not None


def _waited(call: Call, running: bool, ms: int) -> bool:
    if ms > SLOW_MS or (call.blocks and running):
        return True
    if call.name not in _SHELLS:
        return False
    return bool(_SLEEPS.search(call.text) or (ms >= MIN_WAIT_MS and _MAY_WAIT.search(call.text)))


class Novelty:
    """What one agent has done and seen, and how many of its steps in a row brought nothing new."""

    def __init__(self, digest: Callable[[str], str]) -> None:
        self.repeats = 0
        self._digest = digest
        self._calls: dict[str, bool] = {}  # whether each has changed anything
        self._results: dict[str, str] = {}  # the mark of the call that first brought each
        self._outlines: dict[str, str] = {}  # the first long result that had each
        self._last_change = ""
        self._step: set[Verdict] = set()

    def judge(self, call: Call, result: Result, ms: int) -> Judged:
        """Takes in a call that has returned after `ms` milliseconds."""
        key = self._digest(call.text)
        known, changed = key in self._calls, self._calls.get(key, False)
        failed = _failed(call, result)
        changes = call.effect == "writes" or (call.effect == "acts" and not failed)
        _remember(self._calls, key, changed or changes, MAX_CALLS)
        forms = self._forms(call, result, failed)
        if changes and not changed:
            self._start_from(key)
            earlier, mark = None, key
        else:
            earlier = next((self._results[form] for form in forms if form in self._results), None)
            mark = earlier or self._digest(self._last_change + forms[0])
        for form in forms:
            _remember(self._results, form, mark, MAX_RESULTS)

        running = call.name == "job_output" and _RUNNING.search(result.text[-SHORT_FAILURE:]) is not None
        waited = _waited(call, running, ms)
        verdict: Verdict = "new" if earlier is None else "wait" if waited else "repeat"
        self._step.add(verdict)
        if call.effect == "reads":
            watches = known or waited or call.name in _WATCHERS
        else:
            watches = known and (waited or verdict != "new")
        return Judged(verdict, mark, waited or running, watches)

    def hear(self, text: str) -> None:
        """Takes in a job's or another agent's message. A new one counts as a change, since someone else has worked."""
        key = self._digest(_without_noise(text))
        if key not in self._calls:
            self._start_from(key)
            self.start_again()
        _remember(self._calls, key, True, MAX_CALLS)

    def end_step(self) -> None:
        """Counts the calls of one model reply as one step. A reply with no call leaves the count as it is."""
        if self._step:
            self.repeats = self.repeats + 1 if self._step == {"repeat"} else 0
        self._step.clear()

    def start_again(self) -> None:
        """Sets the count to zero, as a new round or a person's message does."""
        self.repeats = 0
        self._step.clear()

    def forget_results(self) -> None:
        """After a compaction the model no longer has what it read, so reading it again is news."""
        self._results.clear()

    def _start_from(self, change: str) -> None:
        self._last_change = change
        self._results.clear()

    def _forms(self, call: Call, result: Result, failed: bool) -> list[str]:
        """The digests under which a result is remembered. It is a repeat if any of them is known."""
        if call.name in _EDITORS and not failed:
            return [self._digest(call.text)]
        text = _without_echoes(result.text, call)
        text = _without_noise(text).strip() if failed else self._standard_form(text)
        if text == "(no output)":
            text = ""
        forms = [text + result.media]
        if call.name in _EDITORS:
            forms.append(_without_words_of(call, text.partition("\n")[0][:SHORT_FAILURE]))
        elif failed and len(text) <= SHORT_FAILURE:
            forms.append(_without_words_of(call, text))
        elif not failed and 0 < len(text) <= SHORT_ANSWER and call.name not in BOOKKEEPING:
            forms = [f"{call.text} {forms[0]}"]
        return [self._digest(form) for form in forms]

    def _standard_form(self, text: str) -> str:
        """Returns one text for all that differ only in noise.

        Taking the noise out would be a third of a replay's work. So the first text with an outline stands for itself,
        and is cleaned only if another has the same outline. Node's patterns are fast enough to do without this.
        """
        outline = _outline(text)
        if outline is None:
            return _without_noise(text).strip()
        first = self._outlines.get(outline, text)
        _remember(self._outlines, outline, first, MAX_RESULTS)
        if text == first:
            return first
        cleaned = _without_noise(text).strip()
        return first if cleaned == _without_noise(first).strip() else cleaned


def _remember(memory: dict[str, Value], key: str, value: Value, most: int) -> None:
    memory.pop(key, None)
    memory[key] = value
    if len(memory) > most:
        del memory[next(iter(memory))]
