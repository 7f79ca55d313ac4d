"""docs/privacy.md lists exactly what the schemas let a connector send."""

import re
from pathlib import Path

from goalguard_schemas.wire import UPSTREAM

PAGE = Path(__file__).parents[2] / "docs" / "privacy.md"
SCHEMA = UPSTREAM.json_schema()


def leaves(schema, path=""):
    """Each field that holds a value, by its dotted name, with the schema of that value or of its keys."""
    if "$ref" in schema:
        yield from leaves(SCHEMA["$defs"][schema["$ref"].rpartition("/")[2]], path)
    elif "properties" in schema:
        assert schema["additionalProperties"] is False, f"{path} could carry anything"
        for name, field in schema["properties"].items():
            yield from leaves(field, f"{path}.{name}".lstrip("."))
    elif options := schema.get("anyOf") or schema.get("oneOf") or schema.get("prefixItems"):
        for option in options:
            yield from leaves(option, path)
    elif "items" in schema:
        yield from leaves(schema["items"], path)
    elif "patternProperties" in schema:
        for pattern, value in schema["patternProperties"].items():
            yield path, {"type": "string", "pattern": pattern}
            yield from leaves(value, path)
    elif schema["type"] != "null":
        yield path, schema


def test_the_page_lists_every_field_and_no_other():
    first_cells = re.findall(r"^\| (`[^|]+) \|", PAGE.read_text(), re.M)
    listed = {name for cell in first_cells for name in re.findall(r"`([\w.]+)`", cell)}
    assert listed == {path.removeprefix("report.") for path, _ in leaves(SCHEMA)}


def test_no_field_can_hold_a_sentence_but_the_reason_of_a_request():
    fields = list(leaves(SCHEMA))
    fields.remove(("reason", SCHEMA["$defs"]["Ask"]["properties"]["reason"]))
    for path, schema in fields:
        if schema["type"] not in ("integer", "boolean") and not {"const", "enum"} & set(schema):
            assert not re.search(schema["pattern"], "two words"), path
            assert not re.search(schema["pattern"], "a" * 200), path
