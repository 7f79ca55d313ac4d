"""Sets aside the records of one partition that cannot be used, so that the partition carries on."""

import base64
import logging

from aiokafka import ConsumerRecord
from pydantic import ValidationError

from goalguard.clock import now_ms
from goalguard.worker.runtime.context import Context
from goalguard_schemas.fleet import DeadLetter
from goalguard_schemas.topics import DEAD_LETTERS, Topic

MAX_CAUSE_CHARS = 500
MAX_DEAD_LETTER_BYTES = 4096

log = logging.getLogger(__name__)


class BadRecord(Exception):
    """A record that parses, but must not be applied."""


class DeadLetters:
    def __init__(self, context: Context, source: Topic, partition: int) -> None:
        self._context = context
        self._source = source
        self._partition = partition

    def skip(self, record: ConsumerRecord, error: Exception) -> None:
        self.write(record.offset, _cause(error), record.value, error)

    def write(self, offset: int, cause: str, value: bytes | None, error: Exception) -> None:
        prefix = self._context.settings.prefix
        letter = DeadLetter(
            key=f"{self._source.name(prefix)}/{self._partition}/{offset}",
            at=now_ms(),
            cause=cause[:MAX_CAUSE_CHARS],
            value=None if value is None else base64.b64encode(value[:MAX_DEAD_LETTER_BYTES]).decode(),
        )
        trace = None if isinstance(error, ValidationError | BadRecord) else error
        log.error("dead letter: %s", letter.cause, extra={"record": letter.key}, exc_info=trace)
        self._context.dead_letters[self._source.suffix] += 1
        self._context.outputs.send(DEAD_LETTERS.name(prefix), 0, letter.key.encode(), letter.to_json())


def _cause(error: Exception) -> str:
    if isinstance(error, ValidationError):
        problems = error.errors(include_url=False, include_input=False)
        return "; ".join(f"{'.'.join(map(str, p['loc'])) or 'the record'}: {p['msg']}" for p in problems)
    return str(error) if isinstance(error, BadRecord) else f"the step failed: {error!r}"
