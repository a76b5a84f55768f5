"""Every error leaves as a problem document."""

import json
from http import HTTPStatus

from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.responses import Response

from unbraid.errors import Conflict, Problem, problem_of
from unbraid_compute.errors import InvalidInput, UnbraidError, describe_validation
from unbraid_service.logs import log

MEDIA_TYPE = "application/problem+json"
FORESEEN = (UnbraidError, RequestValidationError, HTTPException, ClientDisconnect)


def as_problem(error: Exception) -> Problem:
    if isinstance(error, HTTPException):
        status, title = error.status_code, HTTPStatus(error.status_code).phrase
        return Problem(type="about:blank", title=title, status=status, detail=error.detail)
    if isinstance(error, RequestValidationError):
        places = [{**one, "loc": one["loc"][1:] or one["loc"]} for one in error.errors()]
        error = InvalidInput(describe_validation(places))
    if isinstance(error, ClientDisconnect):
        error = Conflict("The connection broke.")
    problem = problem_of(error)
    if problem.status >= 500:
        log.error("request failed", exc_info=error)
    return problem


def problem_response(error: Exception) -> Response:
    problem = as_problem(error)
    headers = dict(getattr(error, "headers", None) or {})
    if problem.status == 401:
        headers |= {"WWW-Authenticate": "Bearer", "Connection": "close"}
    return Response(json.dumps(problem.model_dump()), problem.status, headers, MEDIA_TYPE)
