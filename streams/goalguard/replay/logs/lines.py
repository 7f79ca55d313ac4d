"""The lines of one log file: plain, or in zstd frames, of which any may be damaged."""

import mmap
from codecs import BOM_UTF8
from collections.abc import Iterator
from pathlib import Path

import zstandard

from goalguard.replay.source import Findings

MAGIC = b"\x28\xb5\x2f\xfd"
MAX_LINE_BYTES = 64 * 2**20
# zstd expands at most about 30,000 times, so this bounds what one call can return.
FEED_BYTES = 2048


def lines(path: Path, findings: Findings) -> Iterator[tuple[int, bytes]]:
    """Each line with its number. Lines lost in a damaged frame are not counted."""
    try:
        with path.open("rb") as file:
            if not path.stat().st_size:
                return
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
                compressed = path.suffix in (".zstd", ".zst") or data[:4] == MAGIC
                pieces = _decompress(data, path, findings) if compressed else iter(lambda: data.read(2**16), b"")
                for number, line in enumerate(_split(pieces), 1):
                    if line is None:
                        findings.damage.add(f"{path}, line {number}: over {MAX_LINE_BYTES // 2**20} MB; skipped.")
                    elif line := line.removeprefix(BOM_UTF8).strip():
                        yield number, line
    except OSError as error:
        findings.damage.add(f"{path}: cannot be read ({error.strerror}).")


def _split(pieces: Iterator[bytes | None]) -> Iterator[bytes | None]:
    """Takes None for a break in the text, and gives None for a line that is too long."""
    held: list[bytes] = []
    size = 0
    for piece in pieces:
        if piece is None:
            held, size = [], 0
            continue
        *whole, rest = piece.split(b"\n")
        for end in whole:
            yield b"".join([*held, end]) if size + len(end) <= MAX_LINE_BYTES else None
            held, size = [], 0
        size += len(rest)
        if size <= MAX_LINE_BYTES:
            held.append(rest)
    if size:
        yield b"".join(held) if size <= MAX_LINE_BYTES else None


def _decompress(data: mmap.mmap, path: Path, findings: Findings) -> Iterator[bytes | None]:
    """The harness writes a frame for each flush, so reading goes on at the frame after a bad one."""
    decompressor, start = zstandard.ZstdDecompressor(), 0
    while start < len(data):
        frame, at = decompressor.decompressobj(), start
        # A frame's checksum comes last, so its text waits for that unless it is too large to hold.
        held: list[bytes] = []
        size, torn = 0, True
        try:
            while not frame.eof and at < len(data):
                held.append(frame.decompress(data[at : at + FEED_BYTES]))
                at = min(at + FEED_BYTES, len(data))
                if (size := size + len(held[-1])) > MAX_LINE_BYTES:
                    yield from held
                    held, size = [], 0
        except zstandard.ZstdError:
            torn = False
        if frame.eof:
            yield from held
            start = at - len(frame.unused_data)
            continue
        following = data.find(MAGIC, start + 1)
        if following >= 0:
            findings.damage.add(f"{path}, byte {start}: a damaged frame; reading goes on at byte {following}.")
        elif torn:
            findings.damage.add(f"{path}, byte {start}: the last frame is cut short, as after a crash.")
            yield from held
        else:
            findings.damage.add(f"{path}, byte {start}: damaged from here to the end.")
        yield None
        start = following if following >= 0 else len(data)
