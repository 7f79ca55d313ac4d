"""Runs the connector's own tests, and holds its constants to the schemas."""

import json
import subprocess
from importlib.metadata import version
from pathlib import Path

import pytest

import goalguard.connector
from schemas.generate import CONSTANTS, render_constants
from tests.connector.node import NODE

HERE = Path(__file__).parent
PLUGIN = Path(goalguard.connector.__file__).parent / "plugin"


def node(*args):
    result = subprocess.run([NODE, *args], capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def exports(module):
    show = "console.log(JSON.stringify(m, (_, value) => value instanceof RegExp ? value.source : value))"
    return json.loads(node("-e", f"import('{(PLUGIN / module).as_uri()}').then(m => {show})"))


@pytest.mark.parametrize("file", sorted(HERE.glob("*.test.mjs")), ids=lambda file: file.name)
def test_unit(file):
    assert "# pass 0" not in node("--test-reporter=tap", file)


def test_constants_match_the_schemas():
    assert CONSTANTS.read_text("utf-8") == render_constants(), "run: python schemas/generate.py"
    assert exports("index.mjs")["VERSION"] == version("goalguard")


def test_a_call_within_its_allowance_asks_nobody():
    assert json.loads(node(HERE / "overhead.mjs", "50"))["waits"] == 0
