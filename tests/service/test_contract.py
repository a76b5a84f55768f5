"""Every method and plan gives on the server just what it gives in process."""

import pytest

import unbraid as ub
from tests.servers import Server
from tests.truth import assert_identical
from unbraid_compute.methods import SPECS


@pytest.fixture(scope="module", params=sorted(SPECS))
def simulation(request):
    return SPECS[request.param].solver_class().simulate(0)


def assert_same_on_server(lab, spec, data, **options):
    job = lab.submit(spec, data, **options)
    here, there = ub.run(spec, data, **options), job.result()
    assert_identical(here, there)
    assert here.provenance == there.provenance
    return job


def test_one_fit_and_its_files(lab, http, simulation):
    job = assert_same_on_server(lab, simulation.spec, simulation.data, seed=3)
    assert "<img" in http.get(f"/v1/jobs/{job.id}/result/files/report.html").text


def can_rerun(simulation):
    try:
        return ub.dry_run(simulation.spec, simulation.data, reruns=2).fits == 2
    except ub.InvalidInput:
        return False


def test_reruns(lab, simulation):
    if can_rerun(simulation):
        assert_same_on_server(lab, simulation.spec, simulation.data, reruns=3)
    else:
        with pytest.raises(ub.InvalidInput, match="reruns"):
            lab.submit(simulation.spec, simulation.data, reruns=3)


def test_grid_with_reruns(lab, bold):
    grid = ub.Grid({"components": [3, 6], "detrend": [0, 1]}, keep_fits=True)
    assert_same_on_server(lab, ub.ICA(), bold, grid=grid, reruns=3)


@pytest.fixture(scope="module")
def storing_all(tmp_path_factory):
    """A server that treats every array as a large study's: stored, and read by slices."""
    folder = tmp_path_factory.mktemp("storing")
    with Server(folder, variables={"PROBE_STORE_ALL": "1"}) as server, server.client() as lab:
        yield lab


def test_with_every_array_stored(storing_all, simulation):
    assert_same_on_server(storing_all, simulation.spec, simulation.data)
    if can_rerun(simulation):
        assert_same_on_server(storing_all, simulation.spec, simulation.data, reruns=2)
