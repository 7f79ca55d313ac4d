"""The error that a person is meant to read."""


class UserError(Exception):
    """Says what happened and what to do next. The CLI prints it with no traceback."""
