"""What a gateway asks of `job`, and the bounds on it. A gateway imports no more of replay than this."""

from typing import Literal

from goalguard.replay.source import Scope
from goalguard_schemas.base import Labels, Model

MAX_S = 600
MAX_FILE_BYTES = 2**30
RESULT = "result"  # the name of the file that a job leaves
REFUSED = 3  # the exit status with which that file holds an error for the user


class Job(Model):
    makes: Literal["bundle", "events", "report"]  # `events` is a bundle with no decisions or ledger, so not to verify
    scope: Scope
    within: Labels  # the token's
