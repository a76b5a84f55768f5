"""The FastAPI application, and its OpenAPI document."""

from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.staticfiles import StaticFiles

from unbraid.errors import Problem
from unbraid_compute import __version__
from unbraid_service.routes import datasets, files, jobs, operation, people, results, zarr_view
from unbraid_service.routes.gate import Gate
from unbraid_service.routes.problems import FORESEEN, MEDIA_TYPE, problem_response
from unbraid_service.web import forms, pages
from unbraid_service.web.render import error_page
from unbraid_service.web.session import is_page

DESCRIPTION = """\
Decompose neuroimaging and genetics data.

Upload files (`POST /v1/files`), make a dataset of them (`POST /v1/datasets`), submit a job
(`POST /v1/jobs`), wait for it (`GET /v1/jobs/{id}?wait=60`) and fetch its result
(`GET /v1/jobs/{id}/result`).

Requests carry `Authorization: Bearer <token>`. Errors are RFC 9457 problem documents, whose
`detail` says what to change. Another user's ID answers as an unknown one does.
"""
ERROR = {
    "description": "A problem document.",
    "content": {MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}},
}


class Application(FastAPI):
    def openapi(self) -> dict[str, Any]:
        document = super().openapi()
        document["components"]["schemas"]["Problem"] = Problem.model_json_schema()
        document["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        document["security"] = [{"token": []}]
        return document


async def _refuse(request: Request, error: Exception) -> Response:
    return error_page(request, error) if is_page(request) else problem_response(error)


def make_app() -> FastAPI:
    """Its routes need `app.state.lab`."""
    app = Application(
        title="unbraid",
        version=__version__,
        description=DESCRIPTION,
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        separate_input_output_schemas=False,
        generate_unique_id_function=lambda route: route.name,
        responses={"4XX": ERROR, "5XX": ERROR},
        exception_handlers=dict.fromkeys((*FORESEEN, Exception), _refuse),
    )
    for module in (files, datasets, jobs, results, zarr_view, people):
        app.include_router(module.router, prefix="/v1")
    for module in (operation, forms, pages):
        app.include_router(module.router)
    app.mount("/static", StaticFiles(packages=[("unbraid_service.web", "static")]))
    app.add_middleware(Gate, refuse=_refuse)
    return app
