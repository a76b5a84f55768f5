"""Signing in, and looking at what is there."""

from typing import Annotated

from fastapi import APIRouter, Form, Request, Response

from unbraid.errors import Unauthorized
from unbraid.wire import FINISHED, Id
from unbraid_service.records import files, overview, works
from unbraid_service.records.paging import Paging
from unbraid_service.routes.context import ADMIN_ONLY, Caller, PathId, TheLab
from unbraid_service.routes.people import People
from unbraid_service.web import session
from unbraid_service.web.render import page, see

router = APIRouter(include_in_schema=False)


@router.get("/sign-in")
def sign_in_page(request: Request) -> Response:
    return page(request, "sign_in")


@router.post("/sign-in")
def sign_in(request: Request, accounts: People, token: Annotated[str, Form()] = "") -> Response:
    session.check_origin(request)
    try:
        short_lived = accounts.sign_in(token.strip(), session.SECONDS)
    except Unauthorized as error:
        return page(request, "sign_in", 401, error=str(error))
    session.set_cookie(request, response := see("/"), short_lived)
    return response


@router.post("/sign-out")
def sign_out(request: Request, accounts: People) -> Response:
    accounts.sign_out(session.token_of(request))
    session.set_cookie(request, response := see("/sign-in"), "")
    return response


@router.get("/")
def home() -> Response:
    return see("/jobs")


@router.get("/admin", dependencies=ADMIN_ONLY)
def admin_page(request: Request, lab: TheLab, accounts: People) -> Response:
    return page(request, "admin", cluster=overview.overview(lab), people=accounts.all())


@router.post("/admin/{id}/cancel", dependencies=ADMIN_ONLY)
def cancel_for_admin(lab: TheLab, id: PathId) -> Response:
    works.cancel_any(lab, id)
    return see("/admin")


@router.get("/files")
def files_page(
    request: Request, lab: TheLab, user: Caller, accounts: People, after: Id | None = None
) -> Response:
    listed = files.list_files(lab, user, Paging(after=after, limit=100))
    return page(request, "files", listed=listed, me=accounts.get(user.name))


@router.post("/files/{id}/delete")
def delete_file(lab: TheLab, user: Caller, id: PathId) -> Response:
    files.delete_file(lab, user.name, id)
    return see("/files")


def _add_pages_of(collection: str, kind: str) -> None:
    @router.get(f"/{collection}")
    def listing(
        request: Request, lab: TheLab, user: Caller, after: Id | None = None, shared: bool = False
    ) -> Response:
        listed = works.list_works(lab, user, kind, Paging(after=after, limit=50), shared)
        live = any(work.state not in FINISHED for work in listed.items)
        return page(
            request, "works", collection=collection, listed=listed, shared=shared, live=live
        )

    @router.get(f"/{collection}/{{id}}")
    def one(request: Request, lab: TheLab, user: Caller, id: PathId) -> Response:
        work = works.get_work(lab, user, kind, id)
        asked = works.request_of(lab, user, id) if kind == "job" else None
        live = work.state not in FINISHED
        return page(request, "work", collection=collection, work=work, asked=asked, live=live)

    @router.post(f"/{collection}/{{id}}/cancel")
    def cancel(lab: TheLab, user: Caller, id: PathId) -> Response:
        works.cancel(lab, user, kind, id)
        return see(f"/{collection}/{id}")

    @router.post(f"/{collection}/{{id}}/delete")
    def delete(lab: TheLab, user: Caller, id: PathId) -> Response:
        works.delete_work(lab, user, kind, id)
        return see(f"/{collection}")


_add_pages_of("jobs", "job")
_add_pages_of("datasets", "data")
