"""Grid searches, through ICA."""

import json

import numpy as np
import pytest

import unbraid as ub
from tests.truth import assert_identical
from unbraid_compute import tasks
from unbraid_compute.data.dataset import Inputs
from unbraid_compute.methods.ica.solver import ICASolver
from unbraid_compute.plans import grid as grid_plan
from unbraid_compute.plans.execute import execute
from unbraid_compute.plans.recipe import Recipe

RNG = np.random.default_rng(0)
CLEAN = RNG.standard_normal((20, 4)) @ RNG.laplace(size=(4, 2000))
DATA = CLEAN + 0.2 * RNG.standard_normal(CLEAN.shape)
INPUTS = Inputs({"data": ub.Dataset.of_array(DATA)})
SPEC = ub.ICA(components=4)
GRID = {"tolerance": [1e-3, 1e-4], "components": [2, 4, 6]}


def test_the_best_point_is_the_true_order_and_equals_a_single_fit():
    result = ub.run(ub.ICA(components=500), DATA, grid={"components": range(2, 7)}, seed=5)
    table = result["grid"]
    assert result.summary["best"] == {"components": 4}
    assert result.summary["best_point"] == table["bic"].idxmin() == table["rank"].idxmin()
    assert result.summary["best_on_edge"] == []
    single = ub.run(SPEC, DATA, seed=5)
    assert result.spec == single.spec
    np.testing.assert_array_equal(result["sources"], single["sources"])


def test_a_best_point_on_the_edge_is_said_to_be_so():
    summary = ub.run(SPEC, DATA, grid={"components": [3, 1, 2], "tolerance": [1e-3]}).summary
    assert summary["best_on_edge"] == ["components"]
    assert "components=3 is the largest" in summary["notes"][0]


@pytest.mark.parametrize(("grid", "expected"), [(GRID, [2, 4, 6]), ({"components": [3]}, [3])])
@pytest.mark.parametrize("reruns", [None, 2])
def test_each_preparation_is_made_once(grid, expected, reruns, monkeypatch):
    prepare, prepared = ICASolver.prepare, []

    def counted(self, inputs, seed):
        prepared.append(self.spec.components)
        return prepare(self, inputs, seed)

    monkeypatch.setattr(ICASolver, "prepare", counted)
    ub.run(SPEC, DATA, grid=grid, reruns=reruns)
    assert sorted(prepared) == expected


@pytest.mark.parametrize(("reruns", "widest"), [(None, ("grid", 6)), (8, ("rerun", 8))])
def test_points_or_reruns_are_separate_tasks(reruns, widest):
    maps = []

    class Recorder(tasks.Runner):
        def map(self, stage, work, batch):
            maps.append((stage, len(work)))
            with tasks.Runner().active():
                return super().map(stage, work, batch)

    with Recorder().active():
        execute(Recipe(spec=SPEC, grid=GRID, reruns=reruns), INPUTS)
    assert ("prepare", 3) in maps
    assert widest in maps


@pytest.mark.parametrize("reruns", [None, 3])
def test_threads_and_waves_change_nothing(reruns, monkeypatch):
    expected = ub.run(SPEC, DATA, grid=GRID, reruns=reruns, threads=3)
    monkeypatch.setattr(grid_plan, "WAVE_POINTS", 1)
    assert_identical(expected, ub.run(SPEC, DATA, grid=GRID, reruns=reruns, threads=1))


def test_stability_ranks_and_the_criterion_breaks_its_ties():
    result = ub.run(SPEC, DATA, grid={"components": [2, 4, 12]}, reruns=4)
    stability = result["grid"]["stability"]
    assert result.summary["ranked_by"] == "stability"
    assert min(stability[:2]) > 0.995 > stability[2]
    np.testing.assert_array_equal(result["sources"], ub.run(SPEC, DATA, reruns=4)["sources"])


def test_fields_without_a_criterion_get_reruns_or_keep_every_fit():
    values = {"detrend": [0, 1]}
    recipe = Recipe(spec=SPEC, grid=values).resolve(INPUTS)
    assert (recipe.grid.rank_by, recipe.fits) == ("stability", 10)
    assert recipe.resolve(INPUTS) == recipe
    assert recipe.memory(INPUTS) > Recipe(spec=SPEC).resolve(INPUTS).memory(INPUTS)
    unranked = ub.run(SPEC, DATA, grid=ub.Grid(values, keep_fits=True))
    assert unranked.summary["ranked_by"] is None
    assert "Nothing ranks" in unranked.summary["notes"][0]
    with pytest.raises(ub.InvalidInput, match="no criterion"):
        ub.run(SPEC, DATA, grid=ub.Grid(values, rank_by="criterion"))


def test_a_failed_point_is_a_row_with_its_cause():
    result = ub.run(SPEC, CLEAN, grid={"components": [8, 3, 4]})
    table = result.table_columns["grid"]
    assert "rank 4" in table["error"][0]
    assert table["rank"] == [None, 2, 1]
    assert result.summary["grid_points_failed"] == 1
    assert result.plot().axes
    json.dumps([table, result.summary], allow_nan=False)
    with pytest.raises(ub.InvalidInput, match=r"all 2 points failed.*rank 4"):
        ub.run(SPEC, CLEAN, grid={"components": [8, 9]})


def test_cancelling_is_not_a_failed_point(monkeypatch):
    def cancelled(*_):
        raise ub.Cancelled

    monkeypatch.setattr(ICASolver, "fit", cancelled)
    with pytest.raises(ub.Cancelled):
        ub.run(SPEC, DATA, grid=GRID)


def test_every_fit_can_be_kept_and_saved(tmp_path):
    result = ub.run(SPEC, DATA, grid=ub.Grid({"components": [2, 4, 5]}, keep_fits=True))
    np.testing.assert_array_equal(result["point_1/sources"], result["sources"])
    single = ub.run(SPEC.replace(components=5), DATA)
    np.testing.assert_array_equal(result["point_2/loadings"], single["loadings"])
    assert_identical(result, ub.load(result.save(tmp_path)))
    assert (tmp_path / "point_0" / "loadings.csv").exists()
    assert (tmp_path / "figures" / "grid.png").exists()


@pytest.mark.parametrize(
    ("grid", "reruns", "message"),
    [
        ({}, None, "at least 1"),
        ([1, 2], None, "grid"),
        ({"component": [2]}, None, "no field 'component'.*components"),
        ({"method": ["ica"]}, None, "no field 'method'"),
        ({"components": 3}, None, "needs a list"),
        ({"components": []}, None, "needs a list"),
        ({"density": "logistic"}, None, "needs a list"),
        ({"components": [2, 2]}, None, "same value twice"),
        ({"components": [object()]}, None, "cannot be a setting"),
        ({"tolerance": [1e-3, np.nan]}, None, "tolerance"),
        ({"components": [2, 0]}, None, "at components=0"),
        ({"components": [2, 50]}, None, "at components=50.*rank 20"),
        ({"components": [1, 2]}, 3, "nothing varies.*components=1"),
        ({"max_iterations": range(1, 10**12)}, None, "above the limit of 1,000"),
        ({"max_iterations": range(1, 500)}, 500, "above the limit of 20,000"),
    ],
)
def test_bad_grids_are_refused_at_submission(grid, reruns, message):
    with pytest.raises(ub.InvalidInput, match=message):
        Recipe(spec=SPEC, grid=grid, reruns=reruns).resolve(INPUTS)


def test_short_and_long_forms_are_one_recipe_in_json():
    short = Recipe(spec=SPEC, grid={"components": np.arange(2, 4)}, reruns=3)
    assert short == Recipe(spec=SPEC, grid=ub.Grid({"components": (2, 3)}), reruns=ub.Reruns(3))
    assert Recipe.model_validate_json(short.model_dump_json()) == short
    sent = {"spec": SPEC.model_dump(), "grid": {"components": [2, 3]}, "reruns": 3}
    assert Recipe.model_validate_json(json.dumps(sent)) == short
    assert short.fits == 6


@pytest.mark.parametrize("reruns", [None, 2])
def test_an_unconverged_point_never_beats_a_converged_one(reruns, monkeypatch):
    score = ICASolver.score

    def score_as_unconverged(self, *arguments):
        return score(self, *arguments) | {"converged": self.spec.components != 4}

    monkeypatch.setattr(ICASolver, "score", score_as_unconverged)
    grid = ub.Grid({"components": [2, 3, 4]}, rank_by="criterion")
    result = ub.run(SPEC, DATA, grid=grid, reruns=reruns)
    assert result["grid"]["bic"].idxmin() == 2
    assert result["grid"]["rank"].tolist() == [2, 1, 3]
    assert result.spec.components == 3
    assert any("components=4 is ahead by bic" in note for note in result.summary["notes"])
