"""Each file in `scenarios/` is a story with its outcome. `REWRITE=1` writes the outcomes afresh, to read as a diff."""

import os
from pathlib import Path

import pytest

from tests.core.story import play

SCENARIOS = sorted(Path(__file__).with_name("scenarios").glob("*.txt"))


@pytest.mark.parametrize("path", SCENARIOS, ids=lambda path: path.stem)
def test_scenario(path):
    text = path.read_text("utf-8")
    played = "".join(play(part) for part in text.replace("\n====\n", "\n\0====\n").split("\0"))
    if os.environ.get("REWRITE"):
        path.write_text(played, "utf-8")
    assert played == text
