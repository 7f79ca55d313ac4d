"""A command imports only what it needs, which is what makes it start quickly."""

import os
import subprocess
import sys
from importlib.resources import files

import pytest

SERVERS = {"aiohttp", "aiokafka", "apprise", "fastapi", "faust", "redis", "uvicorn", "websockets"}
SLOW = SERVERS | {"asyncio", "click", "genai_prices", "httpx", "jwt", "yaml"}
LIST_MODULES = """
import sys
from goalguard.cli.main import main
try:
    main()
finally:
    print(*sys.modules)
"""


def imported(*words, home):
    env = {name: value for name, value in os.environ.items() if not name.startswith("GOALGUARD_")}
    command = sys.executable, "-P", "-c", LIST_MODULES, *words
    result = subprocess.run(command, env=env | {"GOALGUARD_HOME": str(home)}, capture_output=True, text=True)
    assert "Traceback" not in result.stderr
    return set(result.stdout.splitlines()[-1].split())


def test_the_version_needs_no_command(tmp_path):
    modules = imported("--version", home=tmp_path)
    assert {name for name in modules if name.startswith("goalguard.cli.")} == {"goalguard.cli.main"}


@pytest.mark.parametrize(
    ("words", "needed"),
    [
        (["--help"], set()),  # it imports the module of every command
        (["status"], {"httpx"}),
        (["halts"], {"httpx"}),
        (["policy", "check", str(files("goalguard.policy") / "starter.yml")], {"yaml"}),
        (["topics", "plan"], set()),
    ],
    ids=["help", "status", "halts", "policy check", "topics plan"],
)
def test_a_command_imports_no_slow_library_that_it_does_not_use(words, needed, tmp_path):
    assert imported(*words, home=tmp_path) & SLOW == needed


def test_a_command_does_not_import_those_listed_after_it(tmp_path):
    modules = imported("halts", home=tmp_path)
    assert "goalguard.cli.actions" in modules
    assert "goalguard.cli.replay" not in modules
