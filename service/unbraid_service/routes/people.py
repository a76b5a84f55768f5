from typing import Annotated

from fastapi import APIRouter, Depends, Path, Query

from unbraid.wire import Label, NewToken, NewUser, TokenInfo, UserChange, UserInfo, UserName
from unbraid_service.records.users import Accounts
from unbraid_service.routes.context import ADMIN_ONLY, Caller, PathId, TheLab

router = APIRouter(tags=["Users"])


async def _accounts(lab: TheLab) -> Accounts:
    return Accounts(lab.database, lab.settings)


async def _oneself(user: Caller, name: Annotated[UserName, Path(description="A user.")]) -> str:
    user.must_be_admin(unless_named=name)
    return name


People = Annotated[Accounts, Depends(_accounts)]
Name = Annotated[str, Depends(_oneself)]


@router.get("/me")
def get_me(accounts: People, user: Caller) -> UserInfo:
    """Your name, quota and use."""
    return accounts.get(user.name)


@router.get("/users", dependencies=ADMIN_ONLY)
def list_users(accounts: People) -> list[UserInfo]:
    """All users and what they use. For administrators."""
    return accounts.all()


@router.post("/users", status_code=201, dependencies=ADMIN_ONLY)
def add_user(accounts: People, body: NewUser) -> NewToken:
    """Add a user, and get their first token. For administrators."""
    return accounts.add(body)


@router.patch("/users/{name}", dependencies=ADMIN_ONLY)
def change_user(accounts: People, name: Name, body: UserChange) -> UserInfo:
    """Change a user's role or quota, or disable them. For administrators."""
    return accounts.change(name, body)


@router.get("/users/{name}/tokens")
def list_tokens(accounts: People, name: Name) -> list[TokenInfo]:
    """Your tokens, or for administrators anyone's."""
    return accounts.tokens(name)


@router.post("/users/{name}/tokens", status_code=201)
def make_token(
    accounts: People, name: Name, label: Annotated[Label, Query(description="What it is for.")] = ""
) -> NewToken:
    """Make another token for yourself, or as an administrator for anyone."""
    return accounts.new_token(name, label)


@router.delete("/users/{name}/tokens/{id}", status_code=204)
def revoke_token(accounts: People, name: Name, id: PathId) -> None:
    """Revoke a token, from the next request on."""
    accounts.revoke(name, id)
