"""The published schemas match the models, and what format version 1 stored still opens. Never rewrite the samples."""

import json
from pathlib import Path

import jsonschema
import pytest

from goalguard.guard import state as sessions
from goalguard.ledger import state as pools
from schemas.generate import FOLDER, SCHEMAS, render

EXAMPLES = sorted((FOLDER / "examples").glob("*.json"))


@pytest.mark.parametrize("name", SCHEMAS)
def test_the_json_schema_is_current(name):
    assert (FOLDER / f"{name}.json").read_text("utf-8") == render(name), "run: python schemas/generate.py"


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_an_example_fits_its_schema_and_is_read_whole(path):
    name, example = path.name.partition(".")[0], json.loads(path.read_bytes())
    jsonschema.validate(example, json.loads((FOLDER / f"{name}.json").read_bytes()))
    assert holds(json.loads(SCHEMAS[name].validate_json(path.read_bytes()).to_json()), example)


def test_stored_tables_are_read_whole():
    stored = json.loads(Path(__file__).with_name("stored-v1.json").read_bytes())
    [row] = stored["sessions"].values()
    assert holds(json.loads(sessions.dump(sessions.load(row.encode()))), json.loads(row))
    [pool] = pools.restore({key: row.encode() for key, row in stored["pools"].items()}).values()
    pool.touched = set(pool.accounts)
    written = {key: json.loads(row) for key, row in pools.rows(pool)}
    assert holds(written, {key: json.loads(row) for key, row in stored["pools"].items()})


def holds(now, then):
    if isinstance(then, dict):
        return all(key in now and holds(now[key], value) for key, value in then.items())
    if isinstance(then, list):
        return len(now) == len(then) and all(map(holds, now, then))
    return now == then
