"""Says why a frame is refused without repeating any of it: a broken connector could have put a prompt anywhere."""

from pydantic import BaseModel, ValidationError

from goalguard_schemas.base import Count, Id
from goalguard_schemas.wire import UPSTREAM, Refused

MAX_PROBLEMS = 3

_FIELDS = {name for part in UPSTREAM.json_schema()["$defs"].values() for name in part["properties"]}


class _Numbered(BaseModel):
    meter: Id
    seq: Count


class _Frame(BaseModel):
    report: _Numbered


def refusal(text: bytes, error: ValidationError) -> Refused:
    problems = error.errors(include_url=False, include_context=False, include_input=False)[:MAX_PROBLEMS]
    # Pydantic's messages can quote the input, and so can a path through a mapping or an unknown field.
    cause = "; ".join(f"{_path(problem['loc'][1:])}: {problem['type']}" for problem in problems)
    try:
        report = _Frame.model_validate_json(text).report
    except ValidationError:
        return Refused(cause=cause)
    return Refused(meter=report.meter, seq=report.seq, cause=cause)


def _path(parts: tuple[int | str, ...]) -> str:
    return ".".join(str(part) if part in _FIELDS or isinstance(part, int) else "*" for part in parts) or "frame"
