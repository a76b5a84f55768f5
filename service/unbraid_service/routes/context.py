"""What routes take as arguments."""

from typing import Annotated

from fastapi import Depends, Path, Query, Request

from unbraid.wire import Id
from unbraid_service.lab import Lab
from unbraid_service.records.users import User


async def _lab(request: Request) -> Lab:
    return request.app.state.lab


async def _user(request: Request) -> User:
    """The gate has put it there."""
    return request.state.user


async def _admin(request: Request) -> User:
    request.state.user.must_be_admin()
    return request.state.user


TheLab = Annotated[Lab, Depends(_lab)]
Caller = Annotated[User, Depends(_user)]
ADMIN_ONLY = [Depends(_admin)]
PathId = Annotated[Id, Path(description="The ID that the server gave it.")]
Wait = Annotated[
    float,
    Query(ge=0, le=300, description="Seconds to hold the answer back while it is unfinished."),
]
BINARY = {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}
