"""The exception tree, shared by every interface."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

_UNION_ARM = re.compile(r"\[|^(constrained-)?(int|float|str|bool)$")
"""pydantic's name for one of the types that a field may have, which is no part of its path."""


class UnbraidError(Exception):
    """Base of every error that unbraid raises on purpose."""


class InvalidInput(UnbraidError, ValueError):
    """A spec or an input cannot be used. The message says what to change."""


class NumericalError(UnbraidError):
    """A fit broke down, for example by reaching values that are not finite."""


class Cancelled(UnbraidError):
    """The work was stopped on request."""


def describe_validation(errors: Iterable[Mapping[str, Any]]) -> str:
    """Put pydantic's errors on one line, without the rejected values, which may be huge."""
    lines = []
    for error in errors:
        field = ".".join(str(part) for part in error["loc"] if not _UNION_ARM.search(str(part)))
        message = error["msg"].removeprefix("Value error, ")
        lines.append(f"{field}: {message}" if field else message)
    return "; ".join([*dict.fromkeys(lines)][:10])
