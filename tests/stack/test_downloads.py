"""The jar cache, against a mirror on loopback."""

import hashlib
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from goalguard.errors import UserError
from goalguard.local import downloads

CONTENT = b"a jar" * 100_000
JAR = downloads.Jar("a-1.jar", len(CONTENT), hashlib.sha256(CONTENT).hexdigest())


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    asked = []

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            asked.append(self.path)

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path)) as server:
        server.asked, server.file = asked, tmp_path / JAR.path
        server.file.write_bytes(CONTENT)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        monkeypatch.setenv("GOALGUARD_MAVEN_MIRROR", f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setenv("GOALGUARD_CACHE", str(tmp_path / "cache"))
        yield server
        server.shutdown()


def test_stacks_that_start_together_download_once(mirror):
    with ThreadPoolExecutor(4) as threads:
        results = list(threads.map(downloads.fetch_jars, [[JAR]] * 4))
    assert [path.read_bytes() for [path] in results] == [CONTENT] * 4
    assert mirror.asked == ["/a-1.jar"]


def test_a_damaged_file_in_the_cache_is_fetched_again(mirror):
    [path] = downloads.fetch_jars([JAR])
    path.write_bytes(CONTENT[:-1])
    assert downloads.fetch_jars([JAR])[0].read_bytes() == CONTENT


@pytest.mark.parametrize("served", [CONTENT[::-1], CONTENT[:100], CONTENT * 3], ids=["altered", "short", "long"])
def test_a_wrong_file_is_refused_and_not_kept(mirror, served):
    mirror.file.write_bytes(served)
    with pytest.raises(UserError, match=r"a-1\.jar: its SHA-256 checksum is wrong"):
        downloads.fetch_jars([JAR])
    assert list((downloads.cache() / "jars").iterdir()) == []


def test_a_mirror_without_the_file_is_named(mirror):
    mirror.file.unlink()
    with pytest.raises(UserError, match=r"HTTP 404.*GOALGUARD_MAVEN_MIRROR"):
        downloads.fetch_jars([JAR])
