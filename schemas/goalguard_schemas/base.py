"""What all records share. Times are epoch milliseconds, and names are camelCase in JSON."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, StringConstraints
from pydantic.alias_generators import to_camel

MAX_LABELS = 16
PROBE = "probe."  # begins the instance id of a gateway's own health probe, which no budget, halt or view counts

# No spaces and no "/", which separates the parts of a key. Prose cannot pass for an id.
Id = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9_.:@~+=-]{1,128}$")]
Code = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9_-]{1,64}$")]
ModelName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9_.:@~+=/-]{1,160}$")]
RepoName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9_.~+/-]{1,128}$")]
LabelName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z][A-Za-z0-9_.-]{0,62}$")]
LabelValue = Annotated[str, StringConstraints(pattern=r"^[^\x00-\x1f\x7f-\x9f]{1,128}$")]
Labels = Annotated[dict[LabelName, LabelValue], Field(max_length=MAX_LABELS)]
Count = Annotated[int, Field(ge=0, lt=2**53)]
Time = Annotated[int, Field(ge=0, lt=10**14)]

CONFIG = ConfigDict(
    alias_generator=to_camel,
    validate_by_name=True,
    validate_by_alias=True,
    serialize_by_alias=True,
    extra="forbid",
)


class Model(BaseModel):
    model_config = CONFIG

    def to_json(self) -> bytes:
        return self.__pydantic_serializer__.to_json(self)


class Part:
    """For the slotted dataclasses that a step makes several of for each answer. They are checked when read."""

    __slots__ = ()
    __pydantic_config__ = CONFIG


class Record(Model):
    """A value on a topic. `v` is the format version."""

    v: Literal[1] = 1


def session_key(instance: str, session: str, created_at: int) -> str:
    """Session ids such as `main` recur, so the key holds the instance and the creation time too."""
    return f"{instance}/{session}/{created_at}"


def with_repo(labels: dict[str, str], repo: str | None) -> dict[str, str]:
    """A session's labels: those of its host's token, and the repository that the host reports.

    The token wins, so a host cannot move its spend away from a repository that it was enrolled for.
    """
    if repo is None or len(labels) >= MAX_LABELS:
        return labels
    return {"repo": repo} | labels


def pool_key(budget: str, scope: str) -> str:
    """The ledger's key. `scope` is empty for a budget with no `per`."""
    return f"{budget}/{scope}"
