"""What every method promises. Its run on a server is in `tests/service/test_contract.py`."""

import json

import numpy as np
import pytest

import unbraid as ub
from tests.truth import assert_identical, recovery
from unbraid_compute.methods import SPECS


@pytest.fixture(scope="module", params=sorted(SPECS))
def simulation(request):
    return SPECS[request.param].solver_class().simulate(0)


@pytest.fixture(scope="module")
def result(simulation):
    return ub.run(simulation.spec, simulation.data, seed=3, threads=1)


def test_spec_is_public_and_survives_json(simulation):
    spec = simulation.spec
    assert getattr(ub, type(spec).__name__).model_validate_json(spec.model_dump_json()) == spec


def test_truth_is_recovered(simulation, result):
    assert result.summary["converged"]
    for name, truth in simulation.truth.items():
        found = result[name].reshape(-1, np.atleast_2d(truth).shape[1])
        assert recovery(truth, found).min() >= simulation.accuracy, name


def test_threads_and_the_global_seed_change_nothing(simulation, result):
    np.random.seed(1)  # noqa: NPY002
    assert_identical(result, ub.run(simulation.spec, simulation.data, seed=3, threads=3))


def test_summary_and_tables_are_strict_json(result):
    content = [result.summary, result.table_columns, result.provenance]
    assert json.loads(json.dumps(content, allow_nan=False)) == content


def test_saved_result_loads_again(result, tmp_path):
    assert_identical(result, ub.load(result.save(tmp_path)))
    assert "<img" in (tmp_path / "report.html").read_text("utf-8")
