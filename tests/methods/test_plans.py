"""Every method that has reruns keeps the promises of an ensemble, also within a grid."""

import json

import numpy as np
import pytest

import unbraid as ub
from tests.truth import assert_identical, recovery
from unbraid_compute.methods import SPECS
from unbraid_compute.plans.report import blocks
from unbraid_compute.report.blocks import Picture


@pytest.mark.parametrize("method", sorted(SPECS))
def test_ensembles_recover_the_truth_or_are_refused(method):
    simulation = SPECS[method].solver_class().simulate(0)
    if not simulation.spec.variations():
        with pytest.raises(ub.InvalidInput, match="nothing varies"):
            ub.run(simulation.spec, simulation.data, reruns=3)
        return
    result = ub.run(simulation.spec, simulation.data, reruns=3, threads=1)
    assert result.summary["reruns"] == 3
    assert result.summary["converged"]
    json.dumps([result.summary, result.table_columns], allow_nan=False)
    assert any(isinstance(block, Picture) for block in blocks(result))
    for name, truth in simulation.truth.items():
        if name.endswith("sources"):
            assert recovery(truth, result[name]).min() >= simulation.accuracy
            modality, count = name.rpartition("/")[0], len(result[name])
            assert result[name.replace("sources", "dice")].shape == (count, 3)
            itself = ub.compare(result, result, modality=modality)["dice"]
            np.testing.assert_array_equal(itself.diagonal(0, 1, 2), 1)

    field, value = list(simulation.spec.model_dump(mode="json").items())[-1]
    point = ub.run(simulation.spec, simulation.data, grid={field: [value]}, reruns=3, threads=2)
    del point.table_columns["grid"]
    point.summary = {name: point.summary[name] for name in result.summary}
    assert_identical(result, point)


def test_reruns_that_lose_every_source_have_no_stability():
    simulation = ub.Locus.solver_class().simulate(0)
    result = ub.run(simulation.spec.replace(phi=50), simulation.data, reruns=2)
    assert result.summary["stability"] == 0
    assert not result["stability"].any()
    assert not result.summary["converged"]


def test_of_equally_stable_points_the_one_with_more_components_is_best():
    simulation = ub.ParallelICA.solver_class().simulate(0)
    spec = simulation.spec.replace(permutations=0)
    reruns = ub.Reruns(2, vary="start")
    result = ub.run(spec, simulation.data, grid={"components": [[2, 2, 2], 3]}, reruns=reruns)
    assert result["grid"]["stability"].min() > 0.995
    assert result.summary["best"] == {"components": 3}


def test_kept_fits_may_lie_on_other_columns(tmp_path):
    spec = ub.MRFSample(shape=(8, 8), positions=[(1, 0)], theta=[[[0], [-1]], [[-1], [0]]])
    result = ub.run(spec, grid=ub.Grid({"shape": [(8, 8), (12, 4)]}, keep_fits=True))
    loaded = ub.load(result.save(tmp_path))
    assert loaded["point_1/field"].shape == (12, 4)
    assert loaded.layouts["point_1/data"].rows.count == 12
