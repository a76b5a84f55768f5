"""The sign-in cookie. It holds a short-lived token of its own, never the user's."""

from urllib.parse import urlsplit

from starlette.requests import Request
from starlette.responses import Response

from unbraid.errors import Forbidden

COOKIE = "unbraid_session"
SECONDS = 7 * 86_400


def is_page(request: Request) -> bool:
    return not request.scope["path"].startswith(
        ("/v1", "/metrics", "/healthz", "/readyz", "/openapi")
    )


def check_origin(request: Request) -> None:
    """Refuse a change that a page of another origin asks for, even one on the same host."""
    site, origin = request.headers.get("sec-fetch-site"), request.headers.get("origin", "")
    same = site == "same-origin" if site else urlsplit(origin).netloc == request.url.netloc
    if request.method != "GET" and not same:
        raise Forbidden("This request did not come from one of this server's own pages.")


def token_of(request: Request) -> str:
    """Of the API, the cookie opens only what the pages need: reading, and sending a file."""
    needed = request.method == "GET" or request.scope["path"] == "/v1/files" or is_page(request)
    if not needed or COOKIE not in request.cookies:
        return ""
    check_origin(request)
    return request.cookies[COOKIE]


def set_cookie(request: Request, response: Response, token: str) -> None:
    secure = "https" in (request.url.scheme, urlsplit(request.headers.get("origin", "")).scheme)
    seconds = SECONDS if token else 0
    response.set_cookie(COOKIE, token, seconds, secure=secure, httponly=True, samesite="strict")
