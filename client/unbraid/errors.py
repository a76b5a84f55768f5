"""The errors of a server, and how any error travels as an RFC 9457 problem document."""

import re
from http import HTTPStatus

from pydantic import BaseModel, ConfigDict

from unbraid_compute.errors import Cancelled, InvalidInput, NumericalError, UnbraidError


class Unauthorized(UnbraidError):
    """The token is missing, unknown or revoked."""


class Forbidden(UnbraidError):
    """Only an owner or an administrator may do this."""


class NotFound(UnbraidError, LookupError):
    """Nothing that you may see has this ID."""


class Conflict(UnbraidError):
    """Something is not in the state that the request needs."""


class TooLarge(InvalidInput):
    """A request is past a stated limit."""


class QuotaExceeded(UnbraidError):
    """You store too much, or have too much work queued."""


class JobFailed(UnbraidError):
    """A job ran out of time, memory or workers."""


class StorageError(UnbraidError):
    """Stored data could not be read or written."""


class StorageFull(StorageError):
    """The server's disk is full."""


class Unavailable(UnbraidError):
    """The server or its database does not answer."""


class ServerError(UnbraidError):
    """A fault of unbraid itself."""


STATUS: dict[type[UnbraidError], int] = {
    Unauthorized: 401,
    Forbidden: 403,
    QuotaExceeded: 403,
    NotFound: 404,
    Conflict: 409,
    Cancelled: 409,
    TooLarge: 413,
    InvalidInput: 422,
    NumericalError: 422,
    JobFailed: 500,
    ServerError: 500,
    StorageError: 500,
    Unavailable: 503,
    StorageFull: 507,
}
_TYPES = {
    kind: "urn:unbraid:" + re.sub(r"(?<=.)([A-Z])", r"-\1", kind.__name__).lower()
    for kind in STATUS
}


class Problem(BaseModel):
    """An error, as RFC 9457 describes it."""

    model_config = ConfigDict(use_attribute_docstrings=True, defer_build=True)

    type: str
    """The kind of error, such as `urn:unbraid:invalid-input`."""
    title: str
    status: int
    detail: str
    """What is wrong, and what to change."""

    def error(self) -> UnbraidError:
        kinds = (kind for kind, name in _TYPES.items() if name == self.type)
        return next(kinds, UnbraidError)(self.detail)


def problem_of(error: BaseException) -> Problem:
    """The text of an unforeseen error is for the log alone, since it may show anything."""
    if isinstance(error, MemoryError):
        error = JobFailed("A worker ran out of memory. Use less data or fewer components.")
    elif not isinstance(error, tuple(STATUS)):
        error = ServerError(f"Internal error ({type(error).__name__}). The server's log has more.")
    kind = next(kind for kind in type(error).__mro__ if kind in STATUS)
    title = HTTPStatus(STATUS[kind]).phrase
    return Problem(type=_TYPES[kind], title=title, status=STATUS[kind], detail=str(error))
