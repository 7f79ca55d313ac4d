"""Follows the steps of a session's agents, as the connector's loops.mjs does. It counts, and never stops one."""

from typing import Any

from goalguard.client.novelty import Result
from goalguard.client.rounds import RoundLog
from goalguard.replay.logs import entries as log
from goalguard.replay.logs.names import fingerprint

ABOUT_STEPS = frozenset({"tool/call", "tool/result", "step/end", "user/message", "compaction/summary"})
_FROM_PERSON = ("user", "user-question-reply")  # for a child, that is a task from its parent
_NEWS = ("tool-jobs", "subagent-settled", "agent-message")
_COPY_REFUSED = "goalguard did not run this call"


class Steps:
    def __init__(self) -> None:
        self.root = RoundLog(fingerprint)
        self.most_in_a_child = 0  # the highest count of repeats among the children that run
        self._children: dict[str, RoundLog] = {}

    def forget(self, child: str) -> None:
        self._children.pop(child, None)
        self._count_children()

    def follow(self, at: int, kind: str, data: Any, child: str | None) -> None:
        """Takes an entry whose type is in `ABOUT_STEPS`, from the root's log or from a child's."""
        agent = self._log_of(child)
        if kind == "tool/call":
            agent.called(data.call_id, data.name, data.arguments, at)
        elif kind == "tool/result":
            _returned(agent, data.message, at)
        elif kind == "step/end":
            agent.novelty.end_step()
            self._count_children()
        elif kind == "compaction/summary":
            agent.novelty.forget_results()
        elif data.source.kind in _FROM_PERSON:
            agent.novelty.start_again()
            agent.novelty.forget_results()
        elif (data.source.plugin or data.source.kind) in _NEWS:
            agent.novelty.hear(log.text_of(data.content))

    def _count_children(self) -> None:
        self.most_in_a_child = max((child.novelty.repeats for child in self._children.values()), default=0)

    def _log_of(self, child: str | None) -> RoundLog:
        if child is None:
            return self.root
        if child not in self._children:
            self._children[child] = RoundLog(fingerprint)
        return self._children[child]


def _returned(agent: RoundLog, message: log.Message, at: int) -> None:
    result = _result_of(message)
    if result.is_error and _COPY_REFUSED in result.text:
        agent.dropped(message.source.call_id)
    else:
        agent.returned(message.source.call_id, result, at)


def _result_of(message: log.Message) -> Result:
    content, is_error = message.content, message.is_error
    if not isinstance(content, str) and content and content[0].type == "tool-result":  # formats up to 3
        nested = content[0]
        content, is_error = nested.content, nested.is_error
    if isinstance(content, str):
        return Result(content, is_error)
    text = "\n".join(block.text for block in content if block.type == "text")
    media = "".join(str(block.model_extra) for block in content if block.type != "text")
    return Result(text, is_error, media)
