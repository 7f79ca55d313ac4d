"""Plays a session's logs to a model of the connector, and gives the events that the gateway would have written."""

import heapq
import json
from collections import deque
from collections.abc import Iterator
from operator import itemgetter
from typing import Any

from pydantic import ValidationError

from goalguard.replay.logs import entries as log
from goalguard.replay.logs import reader
from goalguard.replay.logs.calls import CALL, Call, Calls
from goalguard.replay.logs.folder import Log
from goalguard.replay.logs.goal import GoalWatch
from goalguard.replay.logs.names import MODEL, fit
from goalguard.replay.logs.reporter import Headroom, Levels, Reporter
from goalguard.replay.logs.steps import ABOUT_STEPS, Steps
from goalguard.replay.logs.work import Work
from goalguard.replay.source import Findings, cause
from goalguard_schemas.amounts import NO_TOKENS, Buckets, plus
from goalguard_schemas.events import Reported
from goalguard_schemas.reports import ESTIMATED, MAX_MODELS, GateKind

MAX_REMEMBERED_MESSAGES = 64
_GOAL_TOOLS = ("create_goal", "update_goal")
_SCRIPTED = "tool-workflow/agent-start"
_FROM_CHILDREN = ABOUT_STEPS | {CALL, "turn/start", "turn/end", _SCRIPTED}
_NOT_YET_OPENED = "not-yet-opened"

Entry = tuple[int, str, Any, str | None]  # time, type, data, and the child whose log it is from


def events(
    root: Log, labels: dict[str, str], findings: Findings, headroom: Headroom | None = None
) -> Iterator[Reported]:
    """Yields the session's reports. With `headroom`, those that can change nothing are left out."""
    children = [_of_child(child, findings) for child in root.tree()[1:]]
    own: Iterator[Entry] = ((at, kind, data, None) for at, kind, data in _entries(root, findings))
    reporter = Reporter(root.header, labels, headroom)
    level, made = Level(root.header, reporter), reporter.made
    try:
        for at, kind, data, child in heapq.merge(own, *children, key=itemgetter(0)):
            if child is None and _inherited(root.header, at):
                level.inherit(kind, data)
            elif kind != _NOT_YET_OPENED:
                level.follow(at, kind, data, child)
                if made:
                    yield from made
                    made.clear()
        level.end()
    except ValidationError as error:  # figures that a gateway would refuse too
        findings.damage.add(f"{root.path}: {cause(error)}. The rest of this session is refused.")
    yield from made


def _entries(source: Log, findings: Findings) -> Iterator[tuple[int, str, Any]]:
    return Calls(source.path).among(reader.entries(source.path, findings, source.header))


def _inherited(header: log.Header, at: int) -> bool:
    """A fork's log begins with a copy of its parent's. Time tells that apart even if its end marker is damaged."""
    return at <= header.created_at and header.is_fork


def _of_child(child: Log, findings: Findings) -> Iterator[Entry]:
    name = fit(child.header.id)
    yield child.header.created_at, _NOT_YET_OPENED, None, name  # so that its file is open only while it ran
    for at, kind, data in _entries(child, findings):
        if kind in _FROM_CHILDREN and not _inherited(child.header, at):
            yield at, kind, data, name


class Level:
    """A session's state, as the connector would know it after each entry of the log."""

    def __init__(self, header: log.Header, reporter: Reporter) -> None:
        self._header, self._reporter = header, reporter
        self._watch, self._work = GoalWatch(), Work()
        self._messages: deque[str] = deque(maxlen=MAX_REMEMBERED_MESSAGES)  # one that is put back is logged again
        self._now, self._attached = 0, False
        self._restart()

    def inherit(self, kind: str, data: Any) -> None:
        """Takes an entry that a fork copied from its parent. Only the goal carries over."""
        if kind == "goal/change":
            self._watch.changed(data, "driver", 0, "")
        elif kind == "user/message" and data.source.kind == "goal":
            self._watch.update(rounds=data.source.round)
        self._watch.restart()

    def follow(self, at: int, kind: str, data: Any, child: str | None) -> None:
        if kind == "session/end-seed" and not data.inherited:
            self.end()
            self._restart()
        self._now = max(self._now, at)
        if not self._attached:
            self._attached = True
            self._reporter.attach(self._now)
            self._report()
        if kind in ABOUT_STEPS:
            self._steps.follow(self._now, kind, data, child)
        if kind == CALL:
            self._charge(data)
            return
        if kind == _SCRIPTED:
            self._work.serves_script(fit(data.child_id))
        elif child is None:
            self._follow_root(kind, data)
        elif kind == "turn/start":
            goal = self._watch.goal
            self._work.child_started(child, under_goal=goal is not None and goal.phase != "complete")
        elif kind == "turn/end":
            self._work.child_ended(child)
            self._steps.forget(child)
        self._report()

    def end(self) -> None:
        if self._attached:
            self._reporter.report(self._now, self._levels() | {"busy": False}, ended=True)
        self._attached = False

    def _restart(self) -> None:
        """Forgets what a harness's process knows, and the log does not carry over to the next."""
        self._last_call = self._last_input = self._messages_read = 0
        self._usage: dict[str, Buckets] = {}
        self._model_calls: dict[str, int] = {}
        self._steps = Steps()
        self._calls: dict[str, log.ToolCalled] = {}
        self._running = self._offered = self._in_command = False
        self._watch.restart()
        self._work.restart()

    def _follow_root(self, kind: str, data: Any) -> None:
        match kind:
            case "agent/inbox/spliced":
                for message in data.inserted:
                    self._queued(message)
            case "user/message" if data.source.kind == "goal":
                self._watch.update(armed=True, rounds=max(data.source.round - 1, 0))
                self._report(gate="round")
                self._watch.update(rounds=data.source.round)
                self._steps.root.start(data.source.round)
                self._offered = False
                self._reporter.report_round_start(self._now, self._levels())
            case "user/message" if data.source.kind == "user":
                self._messages_read += 1
            case "goal/change":
                self._goal_changed(data)
            case "tool/call" | "tool/ptc-dispatch-start":
                self._called(data)
            case "tool/result":
                self._returned(data.message.source.call_id, data.message)
            case "tool/ptc-dispatch":
                self._returned(data.sub_call_id, data)
            case "job/registered":
                call = data.tool_call.root_call_id
                self._work.job_started(data.job_id, call if call in self._calls else None)
            case "job/settled":
                self._work.job_settled(data.job_id)
            case "turn/start":
                self._running = True
            case "turn/end":
                self._running = False
                self._calls.clear()
                if data.reason.kind in ("error", "max-tokens"):
                    self._watch.update(armed=False)
                    self._steps.root.turn_failed()
            case "command/run":
                self._command(data.name, (data.args or "").strip().lower())
            case "command/done":
                self._in_command = False

    def _queued(self, message: log.Message) -> None:
        source = message.source
        if source.kind == "goal":
            self._offered = True
        elif source.kind == "user" and message.id not in self._messages and self._header.origin != "subagent":
            self._messages.append(message.id)
            self._watch.person_acted()
        elif source.plugin == "tool-jobs":
            self._work.read_notice(log.text_of(message.content))

    def _command(self, name: str, args: str) -> None:
        if name == "guard" and not args:
            return  # the connector runs this itself to show a reason, and the log calls that a person's too
        self._in_command = True
        self._watch.person_acted()
        if name == "compact":  # it asks for a model call, as a message does
            self._messages_read += 1
        elif (name, args) == ("goal", "pause"):
            self._watch.update(held=None)
        elif (name, args) == ("guard", "continue"):
            self._work.waive()

    def _goal_changed(self, change: log.GoalChanged) -> None:
        at_gate, work = self._offered and self._running, self._work
        in_tool = any(call.name in _GOAL_TOOLS for call in self._calls.values())
        by = self._watch.author(change, in_tool=in_tool, in_command=self._in_command, at_gate=at_gate)
        if by == "guard" and at_gate and change.operation != "resume":
            self._report(gate="round")
        self._offered = False
        wait = "jobs-pending" if work.jobs else "subagents-pending" if work.children else "budget-wait"
        self._watch.changed(change, by, sum(map(sum, self._usage.values())), wait)
        if change.operation in ("create", "resume"):
            self._steps.root.novelty.start_again()
        if change.operation in ("create", "clear"):
            self._steps.root.forget()
            work.forget_runs()
        elif change.operation == "resume" and by == "person":
            work.waive()

    def _called(self, call: log.ToolCalled) -> None:
        self._calls[call.call_id] = call
        if call.name == "update_goal" and _argument(call, "action") == "complete":
            self._report(gate="completion")

    def _returned(self, call_id: str, result: log.Message) -> None:
        self._work.returned(call_id)
        if (call := self._calls.pop(call_id, None)) is None:
            return
        if result.is_error or any(not isinstance(block, str) and block.is_error for block in result.content):
            return
        if call.name == "goal_quiescence_ack":
            several = _argument(call, "run_ids")
            self._work.acknowledge(len(several) if isinstance(several, list) else 1)
        elif self._header.version <= 3:
            self._work.read_result(call.name, _argument(call, "job_id"), log.text_of(result.content))

    def _charge(self, call: Call) -> None:
        mark = ESTIMATED if call.estimated else ""
        name = fit(call.model + mark, MODEL).removesuffix(mark) + mark
        if name not in self._usage and len(self._usage) >= MAX_MODELS - 2:
            name = "other/other" + mark
        uncached, output, read, written = call.tokens
        self._usage = self._usage | {name: plus(self._usage.get(name, NO_TOKENS), call.tokens)}
        self._model_calls = self._model_calls | {name: self._model_calls.get(name, 0) + 1}
        self._last_input = uncached + read + written
        if call.is_step:
            self._last_call = self._last_input + output
        self._reporter.report_call(self._now, self._levels(), name, call.tokens)

    def _report(self, *, gate: GateKind | None = None) -> None:
        self._reporter.report(self._now, self._levels(), gate, self._steps.root.freeze() if gate == "round" else None)

    def _levels(self) -> Levels:
        goal, children = self._watch.goal, self._work.children
        driven = goal is not None and goal.phase == "active" and goal.armed
        return {
            "goal": goal,
            "usage": self._usage,
            "calls": self._model_calls,
            "last_call": self._last_call,
            "last_input": self._last_input,
            "repeated_steps": self._steps.root.novelty.repeats,
            "child_repeated_steps": self._steps.most_in_a_child,
            "files_unseen": self._steps.files_unseen,
            "acts": self._watch.acts,
            "messages": self._messages_read,
            "busy": self._running or driven or bool(children),
            "waits_for_children": self._header.version > 3 and driven and bool(children) and not self._running,
            **self._work.take_level(),
        }


def _argument(call: log.ToolCalled, name: str) -> object:
    try:
        given = json.loads(call.arguments)
    except (ValueError, RecursionError):
        return None  # the model's arguments were not JSON
    return given.get(name) if isinstance(given, dict) else None
