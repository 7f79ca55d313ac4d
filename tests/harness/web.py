"""The harness's real web profile on a scripted model, and a person at it in Chromium."""

import os
import re
import subprocess
from pathlib import Path

from playwright.sync_api import expect
from zstandard import ZstdDecompressor

from goalguard.demo import harness
from goalguard.demo.harness import loopback_environment
from goalguard.demo.model import ModelServer, say
from tests.services import WAIT_S, wait_for

SHIM = Path(__file__).with_name("web-shim.cjs")


class Web:
    """Use it in `with`. It runs whatever is installed in `folder`/home."""

    def __init__(self, folder, browser):
        self.home, self.cwd, self._log = folder / "home", folder / "shop", folder / "web.log"
        self.script = lambda call: say("ok")
        self._browser = browser
        self.cwd.mkdir(exist_ok=True)

    def __enter__(self):
        self.model = ModelServer(lambda call: self.script(call) if call.body.get("tools") else say("Fix the build"))
        env = os.environ | loopback_environment(self.model.url)
        env |= {"DSH_HOME": str(self.home), "HOME": str(self.cwd), "NODE_OPTIONS": f"--require {SHIM}"}
        env.setdefault("PKG_NATIVE_CACHE_PATH", str(Path.home() / ".cache"))
        with self._log.open("w") as log:
            command = [harness.executable(), "web", "--no-open", "--port", "0"]
            self._process = subprocess.Popen(command, cwd=self.cwd, env=env, stdout=log, stderr=log)
        self.page = self._browser.new_page(viewport={"width": 1100, "height": 720}, locale="en-GB")
        self.page.set_default_timeout(WAIT_S * 1000)
        self.errors = []
        self.page.on("pageerror", lambda error: self.errors.append(error))
        self.page.route(re.compile(r"^https?://(?!127\.0\.0\.1:)"), lambda route: route.abort())
        self.notice = self.page.get_by_role("status", name="goalguard")
        self.chip = self.page.get_by_role("button", name=re.compile("^Guard: "))
        try:
            address = wait_for(lambda: re.search(r"http://127\.0\.0\.1:\S+", self.log), "the web profile")
            self.page.goto(address[0])
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.page.close()
        self._process.terminate()
        self._process.wait()
        self.model.close()

    def first_visit(self):
        """Dismisses the welcome, and opens the workspace."""
        for name in ("Continue", "Choose workspace", "Open"):
            self.press(name)

    def press(self, name):
        self.page.get_by_role("button", name=name, exact=True).click()

    def send(self, text):
        composer = self.page.get_by_role("textbox", name="files or sessions")
        composer.click()
        self.page.keyboard.insert_text(text)
        self.press("Send message")
        expect(composer).to_have_text("")

    def row(self, words):
        """The last `/guard` row with these words. One that is folded away inside a turn is not found."""
        return self.page.get_by_role("button", name=re.compile(f"^guard .*{re.escape(words)}")).last

    def session_logs(self):
        """Every line that the harness has stored of its sessions."""
        files = self.home.glob("sessions/*/*/session*.zstd")
        readers = (ZstdDecompressor().stream_reader(file.read_bytes(), read_across_frames=True) for file in files)
        return [line for reader in readers for line in reader.read().decode().splitlines()]

    @property
    def log(self):
        return self._log.read_text()
