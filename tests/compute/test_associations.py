"""Tests of subject loadings, against scipy and against models fitted the long way."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import unbraid as ub
from unbraid_compute.data.columns.variables import Variables
from unbraid_compute.data.dataset import Layout
from unbraid_compute.data.rows import Rows, Run

COUNT = 36
IDS = [f"sub-{index:03d}" for index in range(COUNT)]


def result_of(loadings, rows=None, prefixes=("",)):
    rows = rows or Rows.of_subjects(IDS)
    layout = Layout(rows=rows, columns=Variables(count=1))
    return ub.Result(
        arrays={f"{prefix}loadings": loadings for prefix in prefixes},
        summary={},
        dimensions={f"{prefix}loadings": [f"{prefix}row", "component"] for prefix in prefixes},
        layouts={prefix[:-1] or "data": layout for prefix in prefixes},
    )


@pytest.fixture
def people():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "participant_id": IDS,
            "group": rng.choice(["control", "patient"], COUNT),
            "site": rng.choice(["a", "b", "c"], COUNT),
            "age": rng.uniform(20, 70, COUNT).round(1),
        }
    )


@pytest.fixture
def loadings(people):
    values = np.random.default_rng(1).standard_normal((COUNT, 4))
    values[:, 1] += 2.5 * (people.group == "patient")
    values[:, 3] -= 0.1 * people.age
    return values


def test_students_sleep_data_give_the_published_t():
    extra = [0.7, -1.6, -0.2, -1.2, -0.1, 3.4, 3.7, 0.8, 0.0, 2.0]
    extra += [1.9, 0.8, 1.1, 0.1, -0.1, 4.4, 5.5, 1.6, 4.6, 3.4]
    drugs = ub.table(pd.DataFrame({"drug": [1] * 10 + [2] * 10}), categorical="drug")
    row = result_of(np.array(extra)[:, None], Rows(count=20)).test(drugs).iloc[0]
    assert (row.effect, row.residual_df) == ("2 - 1", 18)
    assert (row.estimate, row.t, row.p) == pytest.approx((1.58, 1.8608, 0.07919), rel=1e-4)


def test_single_terms_are_the_classic_tests(people, loadings):
    result = result_of(loadings)
    two = stats.ttest_ind(loadings[people.group == "patient"], loadings[people.group == "control"])
    np.testing.assert_allclose(result.test(people, "group")[["t", "p"]].T, two)
    three = stats.f_oneway(*(loadings[people.site == site] for site in "abc"))
    np.testing.assert_allclose(result.test(people, "site")[["f", "p"]].T, three)
    line, row = stats.linregress(people.age, loadings[:, 3]), result.test(people, "age").iloc[3]
    assert (row.estimate, row.standard_error, row.p, row.partial_eta_squared) == pytest.approx(
        (line.slope, line.stderr, line.pvalue, line.rvalue**2), rel=1e-5
    )


def test_each_term_is_tested_given_the_others(people, loadings):
    def residual(terms):
        design = pd.get_dummies(people[terms], drop_first=True).assign(one=1).to_numpy(float)
        return np.linalg.lstsq(design, loadings)[1]

    tests, terms = result_of(loadings).test(people), ["group", "site", "age"]
    for term, df in zip(terms, (1, 2, 1), strict=True):
        gain = residual([other for other in terms if other != term]) - residual(terms)
        expected = (gain / df) / (residual(terms) / (COUNT - 5))
        np.testing.assert_allclose(tests.f[tests.term == term], expected, rtol=1e-4)
    found = tests[tests.significant]
    assert set(zip(found.term, found.component, strict=True)) == {("group", 1), ("age", 3)}
    adjusted = result_of(loadings).test(people, adjust=["site", "age"])
    np.testing.assert_allclose(adjusted.p, tests.p[tests.term == "group"])


def test_q_covers_all_modalities_and_terms(people, loadings):
    result = result_of(loadings, prefixes=("snp/", "smri/"))
    tests = result.test(people).sort_values("p")
    assert len(tests) == 24
    raw = tests.p.to_numpy() * 24 / np.arange(1, 25)
    np.testing.assert_allclose(tests.q, np.minimum.accumulate(raw[::-1])[::-1])
    assert set(result.test(people, of="snp").modality) == {"snp"}


def test_null_p_values_are_uniform(people):
    noise = np.random.default_rng(2).standard_normal((COUNT, 2000))
    tests = result_of(noise).test(people)
    assert stats.kstest(tests.p, "uniform").pvalue > 0.01
    assert not tests.significant.any()


def test_a_file_in_another_order_is_joined_by_id(people, loadings, tmp_path):
    shuffled = people.assign(participant_id=[name[4:] for name in IDS]).sample(
        COUNT, random_state=0
    )
    shuffled.to_csv(tmp_path / "people.csv", index=False)
    result = result_of(loadings)
    pd.testing.assert_frame_equal(result.test(tmp_path / "people.csv"), result.test(people))


def test_incomplete_subjects_are_left_out_and_listed(people, loadings):
    people.loc[1, "age"] = np.nan
    with pytest.warns(UserWarning, match="sub-000, sub-001"):
        tests = result_of(loadings).test(people[1:], "age")
    assert tests.attrs["left_out"] == IDS[:2]
    assert tests.p[0] == pytest.approx(stats.pearsonr(people.age[2:], loadings[2:, 0]).pvalue, 1e-5)
    assert set(result_of(loadings).test(people, "group").subjects) == {COUNT}


def test_units_and_constant_loadings_do_no_harm(people, loadings):
    expected = result_of(loadings).test(people).p
    for changed in (loadings * 1e8, loadings * 1e-8, loadings + 1e4):
        np.testing.assert_allclose(result_of(changed).test(people).p, expected, rtol=1e-6)
    assert set(result_of(np.full((COUNT, 1), 0.1)).test(people).p) == {1}


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({}, {"terms": "sex"}, "no column 'sex'.*group, site, age"),
        ({}, {"fdr": 5}, "fdr"),
        ({}, {"of": "snp"}, "of: .*loadings"),
        ({"months": lambda people: 12 * people.age}, {}, "months follows from"),
        ({"scanner": "one"}, {}, "scanner is the same"),
        ({"code": lambda people: pd.Categorical(people.index // 1.08)}, {}, "too few.*code"),
    ],
)
def test_refusals_name_the_cause(people, loadings, columns, options, message):
    with pytest.raises(ub.InvalidInput, match=message):
        result_of(loadings).test(people.assign(**columns), **options)


def test_time_courses_are_not_tested(people, loadings):
    with pytest.raises(ub.InvalidInput, match="not independent"):
        result_of(loadings, Rows.of_runs([Run(name="run", length=COUNT)])).test(people)
