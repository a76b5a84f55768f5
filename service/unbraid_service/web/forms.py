"""Making datasets and jobs, with forms that are generated from sources and specs."""

import uuid
from collections.abc import Mapping
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Request, Response

from unbraid.errors import NotFound, problem_of
from unbraid.wire import DatasetRequest, JobRequest
from unbraid_compute.errors import InvalidInput, UnbraidError
from unbraid_compute.formats.json_in import parse_json
from unbraid_compute.methods import SPECS
from unbraid_compute.results.result import DATA
from unbraid_compute.sources import SOURCES
from unbraid_service.fields import fields_of, parse_fields, parse_grid
from unbraid_service.records import submission, works
from unbraid_service.records.paging import Paging
from unbraid_service.routes.context import Caller, TheLab
from unbraid_service.web.render import page, see

router = APIRouter(include_in_schema=False, prefix="/new")
MODALITIES = 5


async def _filled(request: Request) -> dict[str, str]:
    """What a form holds, or for a new one what its address suggests."""
    entries = await request.form(max_files=0) if request.method == "POST" else request.query_params
    return {name: str(value) for name, value in entries.items() if value}


Filled = Annotated[dict[str, str], Depends(_filled)]


def _own(form: Mapping[str, str]) -> dict[str, str]:
    """The entries of the spec or source."""
    return {name[4:]: text for name, text in form.items() if name.startswith("own.")}


def _pick[Kind](kinds: Mapping[str, Kind], name: str) -> Kind:
    if name not in kinds:
        raise NotFound(f"{name} is none of {', '.join(kinds)}.")
    return kinds[name]


@router.api_route("/dataset", methods=["GET", "POST"])
def new_dataset(
    request: Request, lab: TheLab, user: Caller, form: Filled, kind: str = "images"
) -> Response:
    source, status, error = _pick(SOURCES, kind), 200, None
    if request.method == "POST":
        try:
            wanted = source(**parse_fields(source, _own(form)))
            asked = DatasetRequest(source=wanted, name=form.get("name", ""))
            return see(f"/datasets/{submission.submit_dataset(lab, user, asked).id}")
        except UnbraidError as refusal:
            status, error = problem_of(refusal).status, str(refusal)
    fields = sorted(fields_of(source).values(), key=lambda f: (not f.required, not f.holds_files))
    shown = {"kinds": SOURCES, "kind": kind, "fields": fields, "form": form}
    return page(request, "new_dataset", status, error=error, **shown)


@router.api_route("/job", methods=["GET", "POST"])
def new_job(
    request: Request, lab: TheLab, user: Caller, form: Filled, method: str = "ica"
) -> Response:
    spec, status, error, preview = _pick(SPECS, method), 200, None, None
    if request.method == "POST":
        try:
            asked = _job_request(method, form)
            if "check" not in form:
                key = form.get("key", "")[:64] or None
                return see(f"/jobs/{submission.submit_job(lab, user, asked, key).id}")
            preview = submission.dry_run(lab, user, asked)
        except UnbraidError as refusal:
            status, error = problem_of(refusal).status, str(refusal)
    newest = Paging(after=None, limit=1000)
    datasets = [
        dataset
        for shared in (False, True)
        for dataset in works.list_works(lab, user, "data", newest, shared, state="succeeded").items
    ]
    shown: dict[str, Any] = {"kinds": SPECS, "kind": method, "fields": fields_of(spec).values()}
    shown |= {"datasets": datasets, "form": form, "modalities": MODALITIES, "preview": preview}
    return page(request, "new_job", status, error=error, key=uuid.uuid4().hex, **shown)


def _job_request(method: str, form: Mapping[str, str]) -> JobRequest:
    spec = SPECS[method]
    chosen = [index for index in range(MODALITIES) if f"data.{index}" in form]
    unnamed = DATA if len(chosen) == 1 else "input_{}"
    data = {form.get(f"as.{i}", unnamed.format(i + 1)): form[f"data.{i}"] for i in chosen}
    if len(data) < len(chosen):
        raise InvalidInput("data: two inputs have the same name.")
    plain: dict[str, Any] = {
        name: form[name]
        for name in ("name", "seed", "time_limit", "confounds", "covariates")
        if name in form
    }
    return JobRequest(
        spec=spec(**parse_fields(spec, _own(form))),
        data=data,
        grid=parse_grid(spec, form.get("grid", "").splitlines()),
        reruns=parse_json(form.get("reruns", "null"), "reruns"),
        **plain,
    )
