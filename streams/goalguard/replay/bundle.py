"""A bundle: a folder with a manifest and one JSON Lines file for each topic. It replays with no Kafka."""

import hashlib
import json
from codecs import BOM_UTF8
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, TypeAdapter, ValidationError

from goalguard.control import History
from goalguard.errors import UserError
from goalguard.replay.bounds import TOO_INTRICATE, LineTally, too_intricate
from goalguard.replay.source import (
    PARSERS,
    PROGRESS_EVERY,
    Extent,
    Findings,
    Item,
    Progress,
    Scope,
    Source,
    Stream,
    cause,
    merge,
)
from goalguard_schemas.base import Count, Model, Time
from goalguard_schemas.control import Entry
from goalguard_schemas.ledger import Alert

FORMAT = 1
MANIFEST = "manifest.json"
FILES = ("control.jsonl", "events.jsonl", "ledger.jsonl", "decisions.jsonl", MANIFEST)
MAX_LINE_BYTES = 4 * 2**20
MAX_MANIFEST_BYTES = 32 * 2**20


class Digest(Model):
    records: Count
    sha256: str


class Manifest(Model):
    format: Literal["goalguard-bundle"] = "goalguard-bundle"
    version: Count = FORMAT
    goalguard: str = Field(description="The version that exported it.")
    exported_at: Time
    scope: Scope
    extent: Extent
    gaps: tuple[str, ...] = ()
    remarks: tuple[str, ...] = ()
    alerts: tuple[Alert, ...] = ()
    files: dict[str, Digest]


class ControlLine(Model):
    version: Count
    entry: Annotated[Entry, Field(discriminator="type")]


class Bundle(Source):
    def __init__(self, folder: Path, name: str | None = None) -> None:
        """`name` is for a bundle that the user never sees, and says where it came from."""
        self.name = name or str(folder)
        self.findings = Findings()
        self._folder = folder
        self._done = 0
        self.manifest = self._read_manifest()
        self.extent = Extent(tail={})
        if manifest := self.manifest:
            self.taken_at = manifest.exported_at
            self.extent, self.scope, self.alerts = manifest.extent, manifest.scope, manifest.alerts
            self.findings.gaps.add(*manifest.gaps)
            remarks = self.findings.remarks
            remarks.add(*manifest.remarks)
            if name is None and (filters := manifest.scope.describe()):
                remarks.add(f"This bundle holds only the sessions that match {filters}, each from its start.")
            if manifest.goalguard != (ours := version("goalguard")):
                remarks.add(f"goalguard {manifest.goalguard} exported this, and {ours} may decide differently.")
        self.history = History()
        for number, line in self._records("control.jsonl", TypeAdapter(ControlLine).validate_json, lambda: None):
            if line.version <= self.history.version:
                self.findings.damage.add(f"control.jsonl, line {number}: version {line.version} is out of order.")
            else:
                self.history.add(line.version, line.entry)

    def read(self, streams: Iterable[Stream], progress: Progress) -> Iterator[Item]:
        paths = {stream: self._folder / f"{stream}.jsonl" for stream in streams}
        total = sum(path.stat().st_size for path in paths.values() if path.is_file())
        self._done = 0
        return merge([self._items(stream, lambda: progress(self._done, total)) for stream in paths])

    def _items(self, stream: Stream, advanced: Callable[[], None]) -> Iterator[Item]:
        place = f"{stream}.jsonl, line"
        for number, record in self._records(f"{stream}.jsonl", PARSERS[stream], advanced):
            yield record.at if stream == "decisions" else record.received, stream, record, place, number

    def _records(
        self, name: str, parse: Callable[[bytes], Any], advanced: Callable[[], None]
    ) -> Iterator[tuple[int, Any]]:
        """Line ends and blank lines are left out of the checksum, so a copy made on Windows is still whole."""
        damage, checksum = self.findings.damage, hashlib.sha256()
        tally, records, reported = LineTally(name, damage), 0, 0
        try:
            with (self._folder / name).open("rb") as file:
                if file.read(len(BOM_UTF8)) != BOM_UTF8:
                    file.seek(0)
                next_piece = partial(file.readline, MAX_LINE_BYTES)
                for number, line in enumerate(iter(next_piece, b""), 1):
                    if not number % PROGRESS_EVERY:
                        self._done += file.tell() - reported
                        reported = file.tell()
                        advanced()
                    if len(line) == MAX_LINE_BYTES:
                        while line and not line.endswith(b"\n"):
                            line = next_piece()
                        tally.skip(number, f"longer than {MAX_LINE_BYTES // 2**20} MB")
                    elif line := line.strip():
                        records += 1
                        checksum.update(line + b"\n")
                        record, problem = _parse(line, parse)
                        if problem is None:
                            tally.good += 1
                            yield number, record
                            continue
                        tally.skip(number, problem)
                    if tally.refuse_if_hopeless(number):
                        return
        except OSError as error:
            damage.add(f"{name}: cannot be read ({error.strerror}).")
            return
        if self.manifest:
            listed = self.manifest.files.get(name)
            if listed and listed.records != records:
                damage.add(f"{name}: holds {records:,} records, but {listed.records:,} were exported.")
            elif not listed or listed.sha256 != checksum.hexdigest():
                damage.add(f"{name}: its checksum is not the manifest's, so it has changed since the export.")

    def _read_manifest(self) -> Manifest | None:
        path = self._folder / MANIFEST
        try:
            if path.stat().st_size > MAX_MANIFEST_BYTES:
                raise UserError(f"{path} is over {MAX_MANIFEST_BYTES // 2**20} MB, so it is no bundle's manifest.")
            text = path.read_bytes()
            if too_intricate(text):
                raise UserError(f"{path} holds {TOO_INTRICATE}, so it is no bundle's manifest.")
            document = json.loads(text)
            found = document.get("version") if isinstance(document, dict) else None
            if isinstance(found, int) and found > FORMAT:
                raise UserError(f"{path}: bundle format {found} is newer than this goalguard's ({FORMAT}). Upgrade.")
            return Manifest.model_validate(document)
        except OSError as error:
            problem = f"cannot be read ({error.strerror})"
        except ValidationError as error:
            problem = cause(error)
        except json.JSONDecodeError as error:
            problem = f"not JSON at line {error.lineno}, column {error.colno}"
        except (UnicodeError, RecursionError):
            problem = "not JSON text"
        self.findings.damage.add(f"{MANIFEST}: {problem}. The files are read with no checksums.")
        return None


def _parse(line: bytes, parse: Callable[[bytes], Any]) -> tuple[Any, str | None]:
    """Returns the record, or else what is wrong with it."""
    if too_intricate(line):
        return None, TOO_INTRICATE
    try:
        return parse(line), None
    except ValidationError as error:
        return None, cause(error)


def find(path: Path) -> Path | None:
    """The bundle's folder, if `path` is one or a file of one."""
    folder = path.parent if path.name in FILES and path.is_file() else path
    return folder if folder.is_dir() and sum((folder / name).is_file() for name in FILES) > 1 else None
