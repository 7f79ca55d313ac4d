"""The whole stack on one machine."""

from goalguard.errors import UserError


def require_unix(command: str) -> None:
    """Call it before importing the modules of this package, which need Unix's locks and process groups."""
    try:
        import fcntl  # noqa: F401
    except ImportError:
        raise UserError(
            f"`goalguard {command}` needs Linux or macOS, because it manages Kafka and Redis on this machine. "
            "On Windows, run it inside WSL. `goalguard replay` works here, and so do `connect` and the operator's "
            "commands, with GOALGUARD_URL and GOALGUARD_TOKEN set for a stack in WSL or on another machine."
        ) from None
