"""What happens before routing: the token is checked first, and only then is a bounded body read."""

import asyncio
import re
import time
from collections.abc import Callable
from typing import Any

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from unbraid.errors import TooLarge, Unauthorized
from unbraid_compute.formats.json_in import parse_json
from unbraid_service import metrics
from unbraid_service.records.users import authenticate
from unbraid_service.routes.problems import FORESEEN
from unbraid_service.web import session

BODY_BYTES = 2**24
SIGN_IN_BYTES = 2**10
PUBLIC = re.compile(r"/(healthz|readyz|openapi\.json|sign-in|static/[\w.-]+)")
STREAMED = re.compile(r"POST /v1/files|PATCH /v1/uploads/[^/]+")
HEADERS = {
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
    "Referrer-Policy": "same-origin",
    "Content-Security-Policy": "default-src 'self'; frame-ancestors 'none'; form-action 'self'",
}


class Gate:
    def __init__(self, app: ASGIApp, refuse: Callable[[Request, Exception], Any]) -> None:
        self._app, self._refuse = app, refuse

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        request, start = Request(scope, receive), time.perf_counter()

        async def send_on(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in HEADERS.items():
                    headers.setdefault(name, value)
                method = request.method if request.method in ("GET", "POST") else "other"
                timer = metrics.REQUEST_SECONDS.labels(method, message["status"])
                timer.observe(time.perf_counter() - start)
            await send(message)

        try:
            receive = await _admit(request)
        except FORESEEN as error:
            return await (await self._refuse(request, error))(scope, receive, send_on)
        await self._app(scope, receive, send_on)


async def _admit(request: Request) -> Receive:
    path = request.scope["path"]
    public = PUBLIC.fullmatch(path)
    if not public:
        database = request.app.state.lab.database
        request.state.user = await asyncio.to_thread(authenticate, database, _token(request))
    if request.method == "GET" or STREAMED.fullmatch(f"{request.method} {path}"):
        return request.receive
    body = await _read(request, SIGN_IN_BYTES if public else BODY_BYTES)
    if body and path.startswith("/v1/"):
        # Bodies are JSON whatever they are labelled as, since `curl -d` calls them forms.
        parse_json(body, "The request's body")
        MutableHeaders(scope=request.scope)["content-type"] = "application/json"
    messages = [{"type": "http.request", "body": body, "more_body": False}]

    async def replay() -> Message:
        return messages.pop() if messages else await request.receive()

    return replay


def _token(request: Request) -> str:
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    if token := token.strip() if scheme.lower() == "bearer" else session.token_of(request):
        return token
    raise Unauthorized("Send the header `Authorization: Bearer <token>`.")


async def _read(request: Request, most: int) -> bytes:
    body, declared = bytearray(), int(request.headers.get("content-length", 0))
    if declared <= most:
        async for block in request.stream():
            body += block
            if len(body) > most:
                break
    if max(declared, len(body)) > most:
        raise TooLarge(f"A request's body may have {most:,} bytes. Send data to /v1/files.")
    return bytes(body)
