"""Templates to answers."""

from typing import Any

import jinja2
from pydantic import ByteSize
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from unbraid_service.routes.problems import as_problem

_templates = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__), autoescape=True, undefined=jinja2.StrictUndefined
)
_templates.filters["size"] = lambda size: ByteSize(size).human_readable(True, " ")
_templates.filters["time"] = lambda time: f"{time:%Y-%m-%d %H:%M} UTC" if time else ""


def page(request: Request, template: str, status: int = 200, **values: Any) -> Response:
    values = {"user": getattr(request.state, "user", None), "error": None} | values
    text = _templates.get_template(f"{template}.html").render(values)
    return HTMLResponse(text.encode(errors="replace"), status)


def see(path: str) -> Response:
    return RedirectResponse(path, 303)


def error_page(request: Request, error: Exception) -> Response:
    problem = as_problem(error)
    if problem.status == 401:
        return see("/sign-in")
    return page(request, "base", problem.status, error=problem.detail)
