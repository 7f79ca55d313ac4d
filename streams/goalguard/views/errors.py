"""Why a query has no answer."""

from goalguard.errors import UserError


class QueryError(UserError):
    status = 400  # as HTTP says it


class NotFound(QueryError):
    status = 404


class Ambiguous(QueryError):
    status = 409


class Unavailable(QueryError):
    status = 503
