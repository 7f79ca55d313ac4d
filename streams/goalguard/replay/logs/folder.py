"""Finds the logs under a path, and puts each root session together with its subagents."""

import os
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from goalguard.replay.logs.entries import Header
from goalguard.replay.logs.reader import NEWEST_FORMAT, TooNew, header
from goalguard.replay.source import Findings

SUFFIXES = (".jsonl", ".jsonl.zstd", ".jsonl.zst")


@dataclass(eq=False)
class Log:
    path: Path
    header: Header
    size: int  # in bytes
    children: list["Log"] = field(default_factory=list)

    def tree(self) -> list["Log"]:
        logs = [self]
        for log in logs:
            logs += log.children
        return logs


def roots(path: Path, findings: Findings) -> list[Log]:
    """Oldest first."""
    given = _read([path] if path.is_file() else _walk(path, findings), findings)
    # A subagent's log is beside its parent's folder, and its spend is the parent's.
    folder = path.resolve().parent if path.is_file() else path.resolve()
    own = any(log.path.resolve().parent == folder and folder.name == log.header.id for log in given.values())
    beside = _read(sorted(folder.parent.glob("*/session*.jsonl*")), Findings()) if own else {}
    logs = {name: log for name, log in beside.items() if log.header.origin == "subagent"} | given
    by_id: dict[str, list[Log]] = defaultdict(list)
    for log in logs.values():
        by_id[log.header.id].append(log)
    found = []
    for name, log in logs.items():
        if parent := _parent(log, by_id):
            parent.children.append(log)
        elif name in given:
            found.append(log)
    if orphans := [log.path for log in found if log.header.origin == "subagent"]:
        others = f" So are {len(orphans) - 1:,} more." if len(orphans) > 1 else ""
        findings.gaps.add(f"{orphans[0]} is a subagent's log, and its parent's is not here. It is read alone.{others}")
    return sorted(found, key=lambda log: (log.header.created_at, log.header.id))


def _walk(folder: Path, findings: Findings) -> list[Path]:
    def refused(error: OSError) -> None:
        findings.damage.add(f"{error.filename}: cannot be read ({error.strerror}).")

    paths = (Path(parent, name) for parent, _, names in os.walk(folder, onerror=refused) for name in names)
    return sorted(p for p in paths if p.name.endswith(SUFFIXES) and not p.name.startswith("._") and p.is_file())


def _read(paths: list[Path], findings: Findings) -> dict[tuple[str, int], Log]:
    """Of two copies of one session, such as before and after the harness migrated it, the one written last."""
    logs: dict[tuple[str, int], Log] = {}
    for path in paths:
        try:
            first = header(path, findings)
        except TooNew as error:
            findings.gaps.add(
                f"{path} is in log format {error.version}, which is too new for this goalguard: it reads formats "
                f"0 to {NEWEST_FORMAT}. Upgrade goalguard."
            )
            continue
        if first is None:
            continue
        other = logs.get(name := (first.id, first.created_at))
        if other is None or (first.version, path.stat().st_mtime) > (other.header.version, other.path.stat().st_mtime):
            logs[name] = Log(path, first, path.stat().st_size)
    return logs


def _parent(log: Log, by_id: dict[str, list[Log]]) -> Log | None:
    """Ids such as `main` recur, so of those made before it, the nearest on disk and then the latest."""
    child = log.header
    if child.origin != "subagent" or child.parent_session is None:
        return None
    earlier = [other for other in by_id.get(child.parent_session, ()) if other.header.created_at < child.created_at]

    def nearness(other: Log) -> tuple[int, int]:
        return len(Path(os.path.commonpath([other.path.resolve(), log.path.resolve()])).parts), other.header.created_at

    return max(earlier, key=nearness, default=None)
