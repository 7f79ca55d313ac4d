"""The lines of one log file: plain, or in zstd frames, of which any may be damaged."""

import mmap
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path

import zstandard

from goalguard.replay.source import Findings

MAGIC = b"\x28\xb5\x2f\xfd"
MAX_LINE_BYTES = 8 * 2**20  # the longest reply that a model can give takes about half of this
# The harness's logs expand about 3 times, and some 100 times if compressed again as a whole.
MAX_EXPANSION = 1000
MIN_EXPANDED_BYTES = 2 * MAX_LINE_BYTES
# zstd expands at most about 30,000 times, so this bounds what one call can return.
FEED_BYTES = 512
PLAIN_PIECE_BYTES = 2**16
MAX_READ_WHOLE_BYTES = 2**18

Data = bytes | mmap.mmap


def lines(path: Path, findings: Findings) -> Iterator[bytes | None]:
    """Yields each line, or None for one that is too long. Lines lost in a damaged frame are left out."""
    try:
        with _content(path) as data:
            if path.suffix in (".zstd", ".zst") or data[:4] == MAGIC:
                yield from _split(_decompress(data, path, findings))
            else:
                yield from _split(data[at : at + PLAIN_PIECE_BYTES] for at in range(0, len(data), PLAIN_PIECE_BYTES))
    except OSError as error:
        findings.damage.add(f"{path}: cannot be read ({error.strerror}).")


@contextmanager
def _content(path: Path) -> Iterator[Data]:
    """A small file is read and closed, since a session's many subagents are all read side by side."""
    if path.stat().st_size <= MAX_READ_WHOLE_BYTES:
        yield path.read_bytes()
        return
    with path.open("rb") as file:
        mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    with mapped:
        yield mapped


def _split(pieces: Iterator[bytes | None]) -> Iterator[bytes | None]:
    """Takes None for a break in the text, and gives None for a line that is too long."""
    pending: list[bytes] = []
    size = 0
    for piece in pieces:
        if piece is None:
            pending, size = [], 0
            continue
        for part in BytesIO(piece):
            size += len(part)
            if size <= MAX_LINE_BYTES:
                pending.append(part)
            if part.endswith(b"\n"):
                yield b"".join(pending) if size <= MAX_LINE_BYTES else None
                pending, size = [], 0
    if size:
        yield b"".join(pending) if size <= MAX_LINE_BYTES else None


def _decompress(data: Data, path: Path, findings: Findings) -> Iterator[bytes | None]:
    """The harness writes a frame for each flush, so reading goes on at the frame after a bad one."""
    decompressor, start, end = zstandard.ZstdDecompressor(), 0, len(data)
    expanded = 0
    while start < end:
        frame, at = decompressor.decompressobj(), start
        # A frame's checksum comes last, so its text waits for that unless it is too large to hold.
        pending: list[bytes] = []
        size, torn = 0, True
        try:
            while not frame.eof and at < end:
                piece = frame.decompress(data[at : at + FEED_BYTES])
                at += FEED_BYTES
                if not piece:
                    continue
                pending.append(piece)
                size, expanded = size + len(piece), expanded + len(piece)
                if expanded > MIN_EXPANDED_BYTES + MAX_EXPANSION * at:
                    findings.damage.add(
                        f"{path}, byte {start}: expands over {MAX_EXPANSION:,} times, as no log does. "
                        "The rest is refused."
                    )
                    return
                if size > MAX_LINE_BYTES:
                    yield from pending
                    pending, size = [], 0
        except zstandard.ZstdError:
            torn = False
        if frame.eof:
            yield from pending
            start = min(at, end) - len(frame.unused_data)
            continue
        following = data.find(MAGIC, start + 1)
        if following >= 0:
            findings.damage.add(f"{path}, byte {start}: a damaged frame; reading goes on at byte {following}.")
        elif torn:
            findings.damage.add(f"{path}, byte {start}: the last frame is cut short, as after a crash.")
            yield from pending
        else:
            findings.damage.add(f"{path}, byte {start}: damaged from here to the end.")
        yield None
        start = following if following >= 0 else end
