"""Takes the commands and files out of a guide, for a test to follow."""

import os
import re
import subprocess
import sys
from pathlib import Path

from goalguard.local.downloads import cache
from tests.services import WAIT_S

GUIDES = Path(__file__).parents[2] / "docs/guides"


class Guide:
    """`examples` maps each of the page's example values, such as an address, to the one that the test uses."""

    def __init__(self, name, examples):
        text = (GUIDES / name).read_text()
        for example, value in examples.items():
            assert example in text, f"{name} no longer has {example}"
            text = text.replace(example, str(value))
        self.steps = {int(step[0]): step for step in text.split("\n## ")[1:]}
        self.not_run = {command for step in self.steps for command in self.blocks(step, "sh")}

    def blocks(self, step, language):
        return re.findall(rf"^```{language}\n(.*?)^```", self.steps[step], re.DOTALL | re.MULTILINE)

    def follow(self, step, machine, only=slice(None)):
        """Runs the step's commands, and returns what they printed."""
        commands = self.blocks(step, "sh")[only]
        assert commands
        self.not_run -= set(commands)
        return machine.run("".join(commands))


class Machine:
    """A user's account, with goalguard installed and nothing set up."""

    def __init__(self, home, **variables):
        self.home, self.work = home, home / "project"
        self.work.mkdir(parents=True)
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(("GOALGUARD_", "DSH_"))}
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        own = {"HOME": home, "PATH": path, "GOALGUARD_CACHE": cache(), "COLUMNS": 200} | variables
        self.env = inherited | {name: str(value) for name, value in own.items()}

    def run(self, script, **variables):
        options = {"cwd": self.work, "env": self.env | variables, "text": True, "timeout": 2 * WAIT_S}
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        result = subprocess.run(["bash", "-eo", "pipefail", "-c", script], **options, **pipes)
        assert result.returncode == 0, f"{script}\n{result.stdout}"
        return result.stdout

    def clone(self, repository):
        self.run(f"git init -q && git remote add origin https://git.example.com/{repository}.git")
