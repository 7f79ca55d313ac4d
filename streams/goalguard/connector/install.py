"""The connector's files in a harness home."""

import os
import shutil
import stat
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from goalguard.connector import patch
from goalguard.errors import UserError

MAX_PATCH_BYTES = 1024 * 1024
PATCH = "cordis.patch.yml"
PLUGIN = "plugins/goalguard"
STATE = "goalguard"
TOKEN = f"{STATE}/token"
BRIEFING = f"{STATE}/briefing.json"
CA = f"{STATE}/ca.pem"
LABEL_REPO = f"{STATE}/label-repo"  # while this file is there, each session reports its repository
SPARE = f"{STATE}/spare"
SPARE_BYTES = 128 * 1024
# Tells a patch file that was not there before from one that was empty.
CREATED = "# Created by `goalguard connect`.\n"


def plugin_files() -> dict[str, bytes]:
    """By name. The entry comes last, so that a running harness never loads it before what it imports."""
    paths = sorted((Path(__file__).parent / "plugin").glob("*.*"), key=lambda path: (path.stem == "index", path))
    return {path.name: path.read_bytes() for path in paths}


def check(home: Path) -> None:
    """Raises what `install` would about the patch file, so that no instance is enrolled in vain."""
    with _explained(home):
        _edited(home, lambda text: patch.add(text, {"url": "http://localhost"}))


def install(home: Path, url: str, token: str, briefing: str | None = None, **config: object) -> None:
    """`briefing` is the host's limits as JSON, which bind at once. `config` adds to a new row's configuration."""
    with _explained(home):
        text = _edited(home, lambda text: patch.add(text, {"url": url, **config}))
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        (home / STATE).mkdir(mode=0o700, exist_ok=True)
        _replace(home / TOKEN, token.encode(), 0o600)
        if briefing:
            _replace(home / BRIEFING, briefing.encode(), 0o600)
        _keep_authorities(home / CA, url)
        _set_space_aside(home / SPARE)
        _copy(plugin_files(), home / PLUGIN)
        # Last, since a running harness loads the plugin as soon as the row appears.
        _write_patch(home, text)


def uninstall(home: Path) -> bool:
    """Whether there was anything to remove. The instance's token and outbox stay."""
    with _explained(home):
        before = read_patch(home / PATCH)
        after = _edited(home, patch.remove)
        if before is not None and after == CREATED:
            (home / PATCH).resolve().unlink()
        elif before is not None:
            _write_patch(home, after.removeprefix(CREATED))
        had_files = (home / PLUGIN).exists()
        if had_files:
            shutil.rmtree(home / PLUGIN)
            with suppress(OSError):  # other plugins are in it
                (home / PLUGIN).parent.rmdir()
        return had_files or before not in (None, after)


def stored_token(home: Path) -> str | None:
    with _explained(home), suppress(FileNotFoundError):
        return (home / TOKEN).read_text("ascii", "replace").strip() or None
    return None


def stored_url(home: Path) -> str | None:
    with _explained(home):
        return patch.url(read_patch(home / PATCH) or CREATED)


def label_repo(home: Path, wanted: bool) -> None:
    with _explained(home):
        if wanted:
            (home / LABEL_REPO).touch(0o600)
        else:
            (home / LABEL_REPO).unlink(missing_ok=True)


def has_unsent_usage(home: Path) -> bool:
    return any((home / STATE).glob("*/*.jsonl"))  # the connector removes a file once all of it is sent


def read_patch(path: Path) -> str | None:
    """Text that encodes back to the same bytes, or None if there is no file."""
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_PATCH_BYTES + 1)
    except FileNotFoundError:
        return None
    if len(raw) > MAX_PATCH_BYTES:
        raise patch.NotUnderstood(f"is over {MAX_PATCH_BYTES // 1024} KiB")
    return raw.decode("utf-8", "surrogateescape")


def _edited(home: Path, edit: Callable[[str], str]) -> str:
    text = read_patch(home / PATCH)
    return edit(CREATED if text is None else text)


def _write_patch(home: Path, text: str) -> None:
    if text != read_patch(home / PATCH):
        _replace((home / PATCH).resolve(), text.encode("utf-8", "surrogateescape"))  # a link stays a link


def _keep_authorities(path: Path, url: str) -> None:
    """Copies the certificates that httpx trusted the gateway by, as the harness's Node reads neither variable."""
    sources: list[Path] = []
    if file := os.environ.get("SSL_CERT_FILE"):
        sources = [Path(file)]
    elif folder := os.environ.get("SSL_CERT_DIR"):
        sources = sorted(Path(folder).glob("*.[0-9]"))  # OpenSSL's names for them
    if sources and url.lower().startswith("https:"):
        _replace(path, b"\n".join(source.read_bytes() for source in sources if source.exists()), 0o600)
    else:
        path.unlink(missing_ok=True)


def _set_space_aside(folder: Path) -> None:
    """The connector keeps totals here when the disk is full, which it may be by the time that it first runs."""
    if not folder.exists():
        folder.mkdir(mode=0o700)
        _replace(folder / "free-first", b" " * SPARE_BYTES, 0o600)


def _copy(files: Mapping[str, bytes], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        _replace(folder / name, content)
    for stale in folder.glob("*.mjs"):
        if stale.name not in files:
            stale.unlink()


def _replace(path: Path, content: bytes, mode: int | None = None) -> None:
    """Atomically. The file keeps its owner, and its mode unless one is given."""
    old = path.stat() if path.exists() else None
    descriptor, temporary = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with open(descriptor, "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(descriptor)
        if old and os.name == "posix":
            with suppress(PermissionError):
                os.chown(temporary, old.st_uid, old.st_gid)
        os.chmod(temporary, mode or (stat.S_IMODE(old.st_mode) if old else 0o644))
        os.replace(temporary, path)
    finally:
        Path(temporary).unlink(missing_ok=True)


@contextmanager
def _explained(home: Path) -> Iterator[None]:
    try:
        yield
    except patch.NotUnderstood as error:
        raise UserError(f"{home / PATCH} {error}. Nothing was changed. Fix the file, then try again.") from None
    except OSError as error:
        raise UserError(f"Cannot use {error.filename or home}: {error.strerror}.") from None
