"""Writes a bundle."""

import hashlib
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path

from goalguard.clock import now_ms
from goalguard.errors import UserError
from goalguard.replay.bundle import FILES, MANIFEST, Bundle, ControlLine, Digest, Manifest
from goalguard.replay.source import STREAMS, Progress, Source, Stream
from goalguard.replay.verify import Verifier
from goalguard.replay.visibility import Visibility
from goalguard_schemas.base import PROBE
from goalguard_schemas.control import PricesLoaded, TokenIssued, TokenRevoked


def check_vacant(out: Path) -> None:
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise UserError(f"{out} is not an empty folder. Give a new one, so that nothing is overwritten.")


def export(
    source: Source, out: Path, progress: Progress, within: Mapping[str, str] | None = None, *, events_only: bool = False
) -> Manifest:
    """`within` is the labels of the token that asks. The source must already be narrowed to its sessions."""
    with filling(out) as scratch:
        visible = Visibility(within, source.history) if within else None
        return _write(source, scratch, progress, visible, events_only)


@contextmanager
def filling(out: Path) -> Iterator[Path]:
    """Yields a folder to write a bundle in. Its files move to `out` once all are whole, and the manifest last."""
    check_vacant(out)
    try:
        out.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=out, prefix=".partial-") as scratch:
            yield Path(scratch)
            for name in FILES:
                shutil.move(Path(scratch, name), out / name)
    except OSError as error:
        raise UserError(f"Cannot write {out}: {error.strerror}.") from None


def _write(source: Source, folder: Path, progress: Progress, visible: Visibility | None, events_only: bool) -> Manifest:
    files = {}
    for stream in STREAMS:  # events first, since what a token may see of the rest follows from them
        records = () if events_only and stream != "events" else _records(source, stream, progress, visible)
        files[f"{stream}.jsonl"] = _write_lines(folder / f"{stream}.jsonl", records)
    files["control.jsonl"] = _write_lines(folder / "control.jsonl", _control(source, visible))
    extent = source.extent.model_copy(update={"tail": None})
    if visible:
        extent.shared_pools = frozenset(visible.shared_pools)
        extent.sessions = extent.sessions and extent.sessions - visible.moved  # so that those are not verified
        for key in visible.moved:
            source.findings.gaps.add(f"Session {key} had other labels for a time. That time is left out.")
    manifest = Manifest(
        goalguard=version("goalguard"),
        exported_at=now_ms(),
        scope=source.scope,
        extent=extent,
        gaps=tuple(source.findings.gaps),
        remarks=tuple(source.findings.remarks),
        alerts=tuple(alert for alert in source.alerts if not visible or visible.sees(alert.labels)),
        files=files,
    )
    (folder / MANIFEST).write_text(manifest.model_dump_json(indent=2) + "\n", "utf-8")
    if not events_only:
        # The outputs still on their way are listed now, so that no other can pass for one of them later.
        manifest.extent.tail = Verifier(Bundle(folder)).run(progress).tail
        (folder / MANIFEST).write_text(manifest.model_dump_json(indent=2) + "\n", "utf-8")
    return manifest


def _control(source: Source, visible: Visibility | None) -> Iterator[bytes]:
    """Tokens change no decision, and a bundle is made to be passed around. Events hold their own list prices."""
    for number, entry in visible.entries() if visible else source.history.entries.values():
        if not isinstance(entry, TokenIssued | TokenRevoked | PricesLoaded):
            yield ControlLine(version=number, entry=entry).to_json()


def _records(source: Source, stream: Stream, progress: Progress, visible: Visibility | None) -> Iterator[bytes]:
    for _, _, record, _, _ in source.read([stream], progress):
        if (stream == "ledger" or not record.key.startswith(PROBE)) and (not visible or visible.admit(record)):
            yield record.to_json()


def _write_lines(path: Path, lines: Iterable[bytes]) -> Digest:
    checksum, records = hashlib.sha256(), 0
    with path.open("wb") as file:
        for line in lines:
            records += 1
            checksum.update(line + b"\n")
            file.write(line + b"\n")
    return Digest(records=records, sha256=checksum.hexdigest())
