"""New subjects get the confound coefficients that were fitted."""

import numpy as np
import pandas as pd
import pytest

import unbraid as ub

SOURCES = np.random.default_rng(0).exponential(size=(2, 1500)) ** 2
SPECS = [
    ub.ICA(components=2, detrend=0),
    ub.DICA(components=2, classes=6, mixtures=2, family="gaussian", detrend=0),
]


def simulate_subjects(seed, count, shift=0.0, mean_age=40):
    """Age and site act on the sources. `shift` is a true effect on the first one."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {"age": rng.normal(mean_age, 10, count), "site": np.resize(["a", "b", "c"], count)}
    )
    loadings = rng.normal([shift, 0], 1, (count, 2))
    loadings += np.outer(table["age"], [0.3, -0.2]) + np.outer(table["site"] == "c", [4, 4])
    return loadings @ SOURCES + rng.normal(size=(count, 1500)), table


@pytest.fixture(scope="module", params=SPECS, ids=lambda spec: spec.method)
def result(request, tmp_path_factory):
    values, table = simulate_subjects(1, 300)
    fitted = ub.run(request.param, values, confounds=table)
    return ub.load(fitted.save(tmp_path_factory.mktemp("result") / "saved"))


def test_one_subject_gets_the_loadings_that_it_had_in_the_fit(result, tmp_path):
    values, table = simulate_subjects(1, 300)
    for index in (0, 2):
        rows = slice(index, index + 1)
        new_table = table[rows][["site", "age"]]
        new_table.to_csv(tmp_path / "new.csv", index=False)
        for confounds in (new_table, tmp_path / "new.csv"):
            loadings = result.project(values[rows], confounds=confounds)
            np.testing.assert_allclose(loadings, result["loadings"][rows], atol=0.02)


def test_a_held_out_group_keeps_its_effect_and_loses_that_of_age(result):
    values, table = simulate_subjects(2, 300, shift=2, mean_age=55)
    order = np.corrcoef(SOURCES, result["sources"])[:2, 2:].argmax(axis=1)
    effects = result.project(values, confounds=table).mean(axis=0) / result["loadings"].std(axis=0)
    np.testing.assert_allclose(effects[order], [2, 0], atol=0.3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda table: table.assign(site="d"), "level 'd'"),
        (lambda table: table[["site"]], "lacks age"),
        (lambda table: table.assign(age=["young", "old", "old"]), "age was numeric"),
        (lambda table: None, "give those of the new rows"),
    ],
)
def test_confounds_that_do_not_match_are_refused(result, change, message):
    values, table = simulate_subjects(2, 3)
    with pytest.raises(ub.InvalidInput, match=message):
        result.project(values, confounds=change(table))
