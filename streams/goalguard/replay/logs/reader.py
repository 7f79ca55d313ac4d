"""Reads a log's header and entries. Most of a log's bytes are in lines that bear on no rule, and are never parsed."""

import json
import re
import sys
from codecs import BOM_UTF8
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

from pydantic import AliasChoices, BaseModel, Field, ValidationError, create_model

from goalguard.replay.bounds import TOO_INTRICATE, LineTally, too_intricate
from goalguard.replay.logs.entries import DATA, Header, with_message
from goalguard.replay.logs.lines import MAX_LINE_BYTES, lines
from goalguard.replay.source import Findings, cause

NEWEST_FORMAT = 4
HEADER_LINES = 6  # so that a few stray or blank lines above it cost only themselves

_FILE_NAME = re.compile(r"session(?:\.v(\d{1,3}))?\.jsonl")
_TYPE_FIRST = re.compile(rb'\{"type":"([a-z0-9/-]+)"')  # how the harness begins every line
_WANTED = {kind.encode(): kind for kind in DATA}
# A row of packed chunks gives the time and number of its first.
_Time = Annotated[int, Field(gt=0, lt=10**13, validation_alias=AliasChoices("time", "time0"))]
_Seq = Annotated[int, Field(validation_alias=AliasChoices("seq", "seq0"))]


class TooNew(Exception):
    def __init__(self, version: int) -> None:
        self.version = version


class _Typed(BaseModel):
    type: str


def header(path: Path, findings: Findings) -> Header | None:
    """Returns None for a file that is no session log, and raises `TooNew` for one of an unknown format."""
    for line in islice(lines(path, Findings()), HEADER_LINES):
        if line is None or too_intricate(line):
            continue
        with suppress(ValueError, RecursionError):
            document = json.loads(line)
            if _Typed.model_validate(document).type == "session":
                _check_format(document.get("version"))  # first, as a newer header may have any other fields
                return Header.model_validate(document)
    if named := _FILE_NAME.match(path.name):
        version = int(named[1] or 0)
        _check_format(version)
        return _rebuild(path, version, findings)
    return None


def _check_format(version: object) -> None:
    if isinstance(version, int) and version > NEWEST_FORMAT:
        raise TooNew(version)


def _rebuild(path: Path, version: int, findings: Findings) -> Header | None:
    """A lost header, from the log's place and entries. Only whose subagent it was cannot be told."""
    created, seeded = None, False
    for at, kind, data in entries(path, findings):
        if kind == "session/end-seed" and data.inherited:
            created, seeded = at, True
        created = created or at
    if created is None:
        return None
    findings.damage.add(f"{path}, line 1: no session header. It is read as a session of its own.")
    name = path.resolve().parent.name or "unknown"
    return Header(type="session", version=version, id=name, created_at=created, is_seeded=seeded)


def entries(path: Path, findings: Findings, first: Header | None = None) -> Iterator[tuple[int, str, Any]]:
    """Yields the time, type and data of each entry whose type is in `DATA`.

    Entries that the header `first` counts as inherited are dated no later than the session, whatever the clock said.
    """
    inherited, created_at = (first.seed_length or 0, first.created_at) if first else (0, 0)
    tally = LineTally(path, findings.damage)
    for number, line in enumerate(lines(path, findings), 1):
        if line is None:
            tally.skip(number, f"over {MAX_LINE_BYTES // 2**20} MB")
        elif not line.isspace():
            try:
                entry = _parse(line)
            except ValidationError as error:
                tally.skip(number, cause(error))
            except _TooIntricate:
                tally.skip(number, TOO_INTRICATE)
            except (ValueError, RecursionError):
                tally.skip(number, "not JSON, or cut short")
            else:
                tally.good += 1
                if entry:
                    kind, found = entry
                    yield min(found.time, created_at) if found.seq < inherited else found.time, kind, found.data
                continue
        if tally.refuse_if_hopeless(number):
            return


class _TooIntricate(Exception):
    pass


def _parse(line: bytes) -> tuple[str, Any] | None:
    """Returns the entry's type and envelope, or None if it is of no interest."""
    typed = _TYPE_FIRST.match(line)
    if typed and typed[1] not in _WANTED and line.endswith(b"}\n"):
        return None
    if too_intricate(line):
        raise _TooIntricate
    if typed and (kind := _WANTED.get(typed[1])):
        with suppress(ValidationError):
            return kind, _envelope(kind).validate_json(line)
    # The slow way also reads early shapes, and the half of a surrogate pair that JavaScript leaves where it cut a text.
    document = json.loads(line.removeprefix(BOM_UTF8).decode())
    kind = _Typed.model_validate(document).type
    if kind not in DATA:
        return None
    if isinstance(document.get("data"), dict):
        document["data"] = with_message(kind, document["data"])
    return kind, _envelope(kind).validate_python(document)


@cache
def _envelope(kind: str) -> Any:
    """Returns the validator of a whole line of that type."""
    data = DATA[kind], Field(default_factory=dict, validate_default=True)
    return create_model("Entry", time=(_Time, ...), seq=(_Seq, sys.maxsize), data=data).__pydantic_validator__
