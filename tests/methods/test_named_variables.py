"""Tables of named variables: their units, the coding of covariates, and removed terms."""

import numpy as np
import pandas as pd
import pytest

import unbraid as ub
from unbraid_compute.report.prose import methods_paragraph

SPEC = ub.ICA(components=3)


@pytest.fixture(scope="module")
def people():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "participant_id": [f"sub-{index:03}" for index in range(90)],
            "patient": rng.integers(2, size=90),
            "site": rng.integers(1, 7, 90),
            "age": rng.uniform(20, 70, 90),
        }
    )


@pytest.fixture(scope="module")
def measures(people):
    rng = np.random.default_rng(1)
    loadings = rng.standard_normal((90, 3)) + 3 * rng.standard_normal((7, 3))[people["site"]]
    values = loadings @ rng.laplace(size=(3, 200)) + rng.standard_normal((90, 200))
    return pd.DataFrame(values, people["participant_id"]).add_prefix("region_").assign(constant=2.0)


@pytest.mark.parametrize("has_ids", [True, False])
def test_units_and_offsets_change_no_component(measures, has_ids):
    table = measures if has_ids else measures.reset_index(drop=True)
    converted = table * 10.0 ** np.random.default_rng(2).integers(-4, 5, 201) + 273
    result, expected = ub.run(SPEC, converted), ub.run(SPEC, table)
    np.testing.assert_allclose(result["loadings"], expected["loadings"], atol=1e-3)
    np.testing.assert_allclose(result["column_scales"], [*converted.std()[:-1], 1])
    np.testing.assert_allclose(result["column_means"], converted.mean())
    np.testing.assert_allclose(result.project(converted), result["loadings"], atol=1e-3)
    assert "column_scales" not in ub.run(SPEC.replace(standardize=False), table)


@pytest.mark.parametrize(
    ("name", "is_categorical"),
    [
        *((name, True) for name in ["site", "SITE_ID", "ScannerNo", "siteid", "mri batch", "dx"]),
        *((name, False) for name in ["age", "n_sites", "batch_size", "site_12", "opposite"]),
    ],
)
def test_integer_codes_are_categorical_by_their_name(people, name, is_categorical, tmp_path):
    frame = people[["participant_id", "site"]].rename(columns={"site": name})
    frame.to_csv(tmp_path / "people.csv", index=False)
    for table in (ub.table(frame), ub.table(tmp_path / "people.csv").load()):
        assert table.columns.levels == ({name: list("123456")} if is_categorical else {})


def test_site_codes_are_fitted_as_groups_and_the_model_says_so(measures, people):
    result = ub.run(SPEC, measures)
    tests = result.test(people, "patient", adjust=["age", "site"])
    named_sites = people.assign(site="hospital " + people["site"].map(dict(enumerate("abcdefg"))))
    expected = result.test(named_sites, "patient", adjust=["age", "site"])
    np.testing.assert_allclose(tests["p"], expected["p"])
    assert set(tests["model"]) == {
        "patient (numeric) + age (numeric) + site (categorical, 6 levels)"
    }


def test_a_term_that_was_regressed_out_is_adjusted_for_and_not_tested(measures, people):
    result = ub.run(SPEC, measures, confounds=people.drop(columns="patient"))
    assert "age (numeric), site (categorical, 6 levels)" in methods_paragraph(result)
    tests = result.test(people)
    assert set(tests["term"]) == {"patient"}
    np.testing.assert_allclose(result.test(people, "patient")["p"], tests["p"])
    with pytest.warns(UserWarning, match="left out"):
        result.test(people[10:], "patient")
    with pytest.raises(ub.InvalidInput, match="regressed age out"):
        result.test(people[10:], "age")
    with pytest.raises(ub.InvalidInput, match="regressed years out"):
        result.test(people.rename(columns={"age": "years"}), "years")


def test_sub_gaussian_describes_the_reported_source_and_not_one_rerun():
    rng = np.random.default_rng(0)
    values = rng.standard_normal((60, 8)) @ rng.standard_t(6, (8, 50))
    for seed in range(4):
        plan = ub.Reruns(4, vary="both")
        table = ub.run(ub.ICA(components=8), values, reruns=plan, seed=seed)["components"]
        assert (table["kurtosis"][table["sub_gaussian"]] < 0).all()
