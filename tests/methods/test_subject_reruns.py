"""Reruns over halves of the subjects."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import unbraid as ub
from tests.truth import assert_identical, recovery
from unbraid_compute.data import subsets
from unbraid_compute.data.dataset import Layout
from unbraid_compute.data.rows import Rows
from unbraid_compute.methods.group_ica import solver as group_solver
from unbraid_compute.methods.group_ica.simulate import simulate_study
from unbraid_compute.methods.group_ica.study import group_by_person

SOURCES = np.random.default_rng(0).exponential(size=(3, 2000)) ** 2
SPEC = ub.ICA(components=3)


def build_subjects(values):
    rows = Rows.of_subjects([f"sub-{index:03}" for index in range(len(values))])
    return ub.Dataset(values, Layout(rows=rows, columns=ub.Dataset.of_array(values).columns))


@pytest.fixture(scope="module")
def subjects():
    """Everyone has the first two sources. The third is an artefact of one subject."""
    rng = np.random.default_rng(1)
    loadings = rng.standard_normal((40, 3)) * [1, 1, 0]
    loadings[7, 2] = 6
    return build_subjects(loadings @ SOURCES + rng.standard_normal((40, 2000)))


def get_stabilities(result):
    components = np.abs(np.corrcoef(SOURCES, result["sources"])[:3, 3:]).argmax(axis=1)
    return result["clusters"]["median_dice"].to_numpy()[components]


def test_the_default_exposes_a_component_of_one_subject(subjects):
    result = ub.run(SPEC, subjects, reruns=8)
    assert result.provenance["reruns"]["vary"] == "subjects"
    assert list(get_stabilities(result) > 0.8) == [True, True, False]
    assert get_stabilities(ub.run(SPEC, subjects, reruns=ub.Reruns(4, vary="start"))).min() > 0.95
    np.testing.assert_array_equal(result["sources"], ub.run(SPEC, subjects)["sources"])
    assert "not with another population" in result.report()


def test_split_half_compares_only_disjoint_halves(subjects, lab):
    plan = ub.Reruns(5, vary="split_half")
    result = ub.run(SPEC, subjects, reruns=plan)
    assert (result.summary["reruns"], result["dice"].shape) == (6, (3, 3))
    assert result["dice"][:2].min() > 0.8 and result["dice"][2].max() < 0.2
    has_artefact = np.abs(result["rerun_correlations"]).min(axis=1).reshape(3, 2) > 0.8
    assert list(has_artefact.sum(axis=1)) == [1, 1, 1]
    assert_identical(lab.submit(SPEC, subjects, reruns=plan).result(), result)


def test_halves_keep_their_confounds_and_the_automatic_order(subjects):
    age = np.random.default_rng(2).normal(size=(40, 1))
    confounded = build_subjects(subjects.values + 20 * age * np.sin(np.arange(2000)))
    result = ub.run(ub.ICA(), confounded, confounds=age, reruns=4)
    assert result["rerun_components"].shape == (4, 3)
    assert get_stabilities(result)[:2].min() > 0.8


def test_where_halves_cannot_be_fitted_the_report_says_what_varied(subjects):
    result = ub.run(ub.ICA(components=25, tolerance=0.05), subjects, reruns=2)
    assert result.provenance["reruns"]["vary"] == "start"
    assert "not whether another scan or sample" in result.report()
    plan = ub.Reruns(2, vary="split_half")
    with pytest.raises(ub.InvalidInput, match="20 subjects are refused: components: 25"):
        ub.run(ub.ICA(components=25), subjects, reruns=plan)
    with pytest.raises(ub.InvalidInput, match="the rows are not subjects"):
        ub.run(SPEC, subjects.values, reruns=plan)


def test_group_ica_resamples_subjects_with_or_without_stored_reductions(monkeypatch):
    study, spec = simulate_study(0), ub.GroupICA(components=6)
    result = ub.run(spec, study.dataset, reruns=4)
    assert result.provenance["reruns"]["vary"] == "subjects"
    assert 0.6 < result.summary["median_dice"] < 0.97
    assert recovery(study.sources, result["sources"]).min() > 0.95
    monkeypatch.setattr(group_solver, "SMALL_STUDY", 0)
    assert_identical(ub.run(spec, study.dataset, reruns=4), result)


def test_sessions_of_one_person_stay_in_one_half():
    names = ["sub-1_ses-a", "sub-2", "sub-1_ses-b", "scan_1", "scan_2"]
    assert group_by_person(names) == [names[0:3:2], ["sub-2"], ["scan_1"], ["scan_2"]]


@given(st.permutations(range(30)), st.integers(1, 30), st.slices(8))
def test_a_row_selection_reads_like_an_indexed_array(order, count, columns):
    values, indices = np.arange(240).reshape(30, 8), np.array(order[:count])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(subsets, "READ_VALUES", 40)
        selected = subsets.RowSelection(values, indices)[1:, columns]
    np.testing.assert_array_equal(selected, values[indices][1:, columns])


@pytest.mark.parametrize("spec_type", [ub.Locus, ub.DICA, ub.ParallelICA])
def test_every_method_of_subjects_resamples_them_by_default(spec_type):
    simulation = spec_type.solver_class().simulate(0)
    result = ub.run(simulation.spec, simulation.data, reruns=3)
    single_fit = ub.run(simulation.spec, simulation.data)
    assert result.provenance["reruns"]["vary"] == "subjects"
    assert 0.4 < result.summary["median_dice"] < 1
    for name in single_fit.arrays:
        np.testing.assert_array_equal(result[name], single_fit[name], err_msg=name)
