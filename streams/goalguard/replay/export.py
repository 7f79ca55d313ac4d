"""Writes a bundle."""

import hashlib
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from importlib.metadata import version
from pathlib import Path

from goalguard.clock import now_ms
from goalguard.errors import UserError
from goalguard.replay.bundle import MANIFEST, Bundle, ControlLine, Digest, Manifest
from goalguard.replay.source import STREAMS, Progress, Scope, Source, Stream
from goalguard.replay.verify import Verifier
from goalguard_schemas.base import PROBE
from goalguard_schemas.control import PricesLoaded, TokenIssued, TokenRevoked


def check_vacant(out: Path) -> None:
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise UserError(f"{out} is not an empty folder. Give a new one, so that nothing is overwritten.")


def export(source: Source, scope: Scope, out: Path, progress: Progress) -> Manifest:
    """The files appear in `out` only once all are whole, and the manifest last."""
    check_vacant(out)
    try:
        out.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=out, prefix=".partial-") as scratch:
            manifest = _write(source, scope, Path(scratch), progress)
            for name in (*manifest.files, MANIFEST):
                shutil.move(Path(scratch, name), out / name)
    except OSError as error:
        raise UserError(f"Cannot write {out}: {error.strerror}.") from None
    return manifest


def _write(source: Source, scope: Scope, folder: Path, progress: Progress) -> Manifest:
    files = {"control.jsonl": _write_lines(folder / "control.jsonl", _control(source))}
    for stream in STREAMS:
        files[f"{stream}.jsonl"] = _write_lines(folder / f"{stream}.jsonl", _records(source, stream, progress))
    manifest = Manifest(
        goalguard=version("goalguard"),
        exported_at=now_ms(),
        scope=scope,
        extent=source.extent.model_copy(update={"tail": None}),
        gaps=tuple(source.findings.gaps),
        remarks=tuple(source.findings.remarks),
        files=files,
    )
    (folder / MANIFEST).write_text(manifest.model_dump_json(indent=2) + "\n", "utf-8")
    # The outputs still on their way are listed now, so that no other can pass for one of them later.
    manifest.extent.tail = Verifier(Bundle(folder)).run(progress).tail
    (folder / MANIFEST).write_text(manifest.model_dump_json(indent=2) + "\n", "utf-8")
    return manifest


def _control(source: Source) -> Iterator[bytes]:
    """Tokens change no decision, and a bundle is made to be passed around. Events hold their own list prices."""
    for number, entry in source.history.entries.values():
        if not isinstance(entry, TokenIssued | TokenRevoked | PricesLoaded):
            yield ControlLine(version=number, entry=entry).to_json()


def _records(source: Source, stream: Stream, progress: Progress) -> Iterator[bytes]:
    for _, _, record, _, _ in source.read([stream], progress):
        if stream == "ledger" or not record.key.startswith(PROBE):
            yield record.to_json()


def _write_lines(path: Path, lines: Iterable[bytes]) -> Digest:
    checksum, records = hashlib.sha256(), 0
    with path.open("wb") as file:
        for line in lines:
            records += 1
            checksum.update(line + b"\n")
            file.write(line + b"\n")
    return Digest(records=records, sha256=checksum.hexdigest())
