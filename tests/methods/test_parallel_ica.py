from itertools import product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import expm

import unbraid as ub
from tests.truth import assert_identical, recovery
from unbraid_compute.data.dataset import Inputs, Layout
from unbraid_compute.data.rows import Rows
from unbraid_compute.methods.parallel_ica import joint, links, negentropy
from unbraid_compute.methods.parallel_ica.simulate import (
    NAMES,
    Scenario,
    simulate_paper,
    simulate_study,
)


def paper(seed=0, **changes):
    scenario = Scenario(**{"variables": 2000} | changes)
    return simulate_paper(scenario, np.random.default_rng(seed))


def fit(data, seed=0, covariates=None, plan=None, **settings):
    spec = ub.ParallelICA(**{"components": 6, "permutations": 0} | settings)
    return ub.run(spec, data, seed=seed, covariates=covariates, progress=False, **plan or {})


def score(truth, result):
    return truth.score(*([result[f"{n}/{a}"] for n in NAMES] for a in ("sources", "loadings")))


def planted(loadings, rng, variables=300):
    """A modality of Laplace sources for each matrix of loadings."""
    return {
        f"m{index}": each @ rng.laplace(size=(each.shape[1], variables))
        + 0.1 * rng.standard_normal((len(each), variables))
        for index, each in enumerate(loadings)
    }


def with_ids(values, ids):
    columns = ub.Dataset.of_array(values).columns
    return ub.Dataset(values, Layout(rows=Rows.of_subjects(list(ids)), columns=columns))


def test_negentropy_has_the_stated_constants():
    np.testing.assert_allclose(negentropy.EXPECTATION, [2 / 5**0.5, 0, 0.5**0.5, 0], atol=1e-12)
    entries = negentropy.PRECISION[[0, 0, 2, 1, 1, 3], [0, 2, 2, 1, 3, 3]]
    stated = [22008.1, -3835.95, 735.934, 221.422, -142.189, 106.135]
    np.testing.assert_allclose(entries, stated, rtol=1e-5)


def test_derivatives_of_negentropy_match_differences():
    rng = np.random.default_rng(0)
    raw = np.array([rng.exponential(size=200_001), rng.standard_normal(200_001)])
    white = ((raw.T - raw.mean(axis=1)) / raw.std(axis=1)).T.astype(np.float32, order="C")

    def at(angle):
        return negentropy.negentropy(white, expm(np.array([[0, angle], [-angle, 0]])))

    slope = (at(0.31).values[0] - at(0.29).values[0]) / 0.02
    assert at(0.3).gradient[0, 1] == pytest.approx(slope, rel=5e-3)
    bend = (at(-0.01).gradient[0, 1] - at(0.01).gradient[0, 1]) / 0.02
    assert at(0).curvature[0] == pytest.approx(bend, rel=0.03)


def test_gradient_of_the_link_term_matches_differences():
    rng = np.random.default_rng(0)
    loadings, direction = rng.standard_normal((20, 6)), rng.standard_normal((6, 6))
    linking = joint._Linking(loadings.T @ loadings, np.array([[0, 2, 5], [1, 3, 4]]), 20)
    start = joint.random_rotation(6, rng)
    ahead, behind = (linking.at(start + h * direction @ start).value for h in (1e-6, -1e-6))
    slope = np.vdot(linking.at(start).gradient, direction)
    assert slope == pytest.approx((ahead - behind) / 2e-6, rel=1e-6)


@given(st.lists(st.integers(1, 5), min_size=2, max_size=3), st.integers(0, 99), st.booleans())
def test_the_link_picked_is_the_best_of_all(sizes, seed, pairwise):
    edges = np.cumsum([0, *sizes])
    r = np.corrcoef(np.random.default_rng(seed).standard_normal((edges[-1], 8)))
    every = np.array(list(product(*map(range, edges[:-1], edges[1:], strict=True))))
    merit = (links.among(r, every) ** 2).sum((1, 2)) if pairwise else links.statistics(r, every, 8)
    assert links.pick(r, edges, pairwise=pairwise).tolist() == [every[merit.argmax()].tolist()]


def test_linking_finds_a_gaussian_source_that_separate_fits_cannot():
    truths = [paper(seed, effect_size=0, link_strength=0.6) for seed in range(4)]
    found = {
        estimator: [score(truth, fit(truth.data, estimator=estimator)) for truth in truths]
        for estimator in ("separate", "published", "joint")
    }
    accuracy = {name: np.mean([s.accuracy for s in each]) for name, each in found.items()}
    assert accuracy["separate"] < 0.97 < min(accuracy["published"], accuracy["joint"])
    assert np.mean([s.link_error for s in found["joint"]]) < 0.025


def test_sources_of_every_shape_are_recovered_and_rebuild_the_data():
    truth = paper(shapes="mixed", variables=5000, snr=40)
    result = fit(truth.data, components="auto")
    assert result.summary["components"] == dict.fromkeys(NAMES, 6)
    for name, values in truth.data.items():
        assert recovery(truth.sources[name], result[f"{name}/sources"]).min() > 0.95
        rebuilt = result[f"{name}/loadings"] @ result[f"{name}/sources"]
        assert np.std(values - result[f"{name}/column_means"] - rebuilt) < 0.02 * values.std()


@pytest.mark.parametrize(("subjects", "variables"), [(30, 3000), (200, 210), (400, 120)])
def test_the_number_of_components_is_found_at_any_shape(subjects, variables):
    result = fit(paper(subjects=subjects, variables=variables).data, components="auto")
    assert result.summary["components"] == dict.fromkeys(NAMES, 6)


@pytest.mark.parametrize("estimator", ["joint", "published", "separate"])
def test_summary_describes_the_loadings_that_are_returned(estimator):
    data = paper(link_strength=0.6, variables=600, subjects=100).data
    result = fit(data, estimator=estimator, permutations=19, bootstraps=20)
    (link,) = result.summary["links"]
    columns = {name: result[f"{name}/loadings"][:, n] for name, n in link["components"].items()}
    weights = {name: result[f"{name}/subject_weights"] for name in columns}
    weighted = {n: w * (columns[n] - np.average(columns[n], weights=w)) for n, w in weights.items()}
    for pair in link["correlations"]:
        r = np.corrcoef(columns[pair["first"]], columns[pair["second"]])[0, 1]
        assert pair["unweighted_correlation"] == pytest.approx(r, abs=1e-6)
        weighted_r = np.corrcoef(weighted[pair["first"]], weighted[pair["second"]])[0, 1]
        assert pair["correlation"] == pytest.approx(weighted_r, abs=1e-6)
        assert pair["held_out_low"] < pair["held_out"] < pair["held_out_high"]
        assert 0 < pair["held_out"] / r < 1.2
    t = -100 * np.log(np.linalg.det(np.corrcoef(list(weighted.values()))))
    assert link["statistic"] == pytest.approx(t, rel=1e-4)
    assert result.summary["p_value"] == result.summary["p_value_all"] == 0.05
    assert result.summary["converged"] and result["null"].shape == (19,)


@pytest.mark.parametrize(("scale", "offset"), [(1e8, 0), (1e-8, 0), (1, 1e4)])
def test_units_change_nothing(scale, offset):
    data = paper(subjects=80, effect_size=4).data
    changed = fit(data | {"fmri": data["fmri"].astype(float) * scale + offset})
    assert recovery(fit(data)["fmri/sources"], changed["fmri/sources"]).min() > 0.9999


@pytest.mark.parametrize("sizes", [[3, 2], [2, 3, 4, 2, 3]])
def test_several_links_among_any_number_of_modalities(sizes):
    rng = np.random.default_rng(0)
    shared, loadings = rng.standard_normal((120, 2)), [rng.standard_normal((120, k)) for k in sizes]
    for each in loadings:
        each[:, :2] += shared * [3, 1.2]
    result = fit(planted(loadings, rng), components=sizes, links=2, permutations=19, bootstraps=5)
    for index, link in enumerate(result.summary["links"]):
        assert (link["p_value"], link["p_value_all"], link["recurrence"]) == (0.05, 0.05, 1)
        for (name, number), truth in zip(link["components"].items(), loadings, strict=True):
            assert recovery(truth[:, index], result[f"{name}/loadings"][:, number]) > 0.9


def test_a_linked_pair_is_no_link_among_all():
    datasets = [paper(seed, linked=2, link_strength=0.7, variables=500).data for seed in range(6)]
    summaries = [fit(data, permutations=39, bootstraps=0).summary for data in datasets]
    assert all(summary["p_value"] == 0.025 for summary in summaries)
    assert sum(summary["p_value_all"] <= 0.05 for summary in summaries) <= 1


def test_p_values_are_uniform_when_covariates_take_a_third_of_the_subjects():
    rng, sites, found = np.random.default_rng(0), np.arange(30) % 10, []
    covariates = np.eye(10)[sites]
    for seed in range(100):
        effect = 3 * rng.standard_normal((10, 2))[sites]
        data = planted([effect + rng.standard_normal((30, 2)) for _ in range(2)], rng)
        result = fit(data, seed, covariates, components=2, permutations=9, bootstraps=0)
        found.append(result.summary["p_value"])
    assert 0.47 < np.mean(found) < 0.63
    assert fit(data, components=2, permutations=99, bootstraps=0).summary["p_value"] == 0.01


def test_held_out_correlations_are_not_inflated():
    datasets = [paper(seed, link_strength=0, subjects=60, variables=300).data for seed in range(12)]
    table = pd.concat(fit(data, bootstraps=15)["correlations"] for data in datasets)
    assert table["correlation"].abs().mean() > 0.2
    assert abs(np.mean(table["held_out"] * np.sign(table["correlation"]))) < 0.07


def test_subjects_are_joined_by_id():
    data, ids = paper(subjects=60, effect_size=4).data, np.array([f"{n:03}" for n in range(60)])
    ages = pd.DataFrame({"id": ids, "age": np.arange(60) % 7, "site": ["x", "y", "z"] * 20})
    kept = {name: with_ids(values[2:], ids[2:]) for name, values in data.items()}
    expected = fit(kept, covariates=ub.table(ages[2:]))
    order = np.random.default_rng(0).permutation(np.arange(1, 60))
    mixed = {name: with_ids(values, ids) for name, values in data.items()}
    mixed["fmri"] = with_ids(data["fmri"][order], "sub-" + ids[order].astype(object))
    result = fit(mixed, covariates=ub.table(ages.drop(1)[::-1]))
    assert result.summary["unmatched"]["smri"] == ["000", "001"]
    assert any("sub-001" in note for note in result.summary["notes"])
    assert result.layouts["fmri"].rows.ids == ids[2:].tolist()
    np.testing.assert_allclose(result["fmri/loadings"], expected["fmri/loadings"], atol=1e-3)
    assert np.abs(ages["age"][2:].to_numpy() @ result["fmri/loadings"]).max() < 1e-6


def test_few_subjects_are_pointed_out():
    result = fit(paper(subjects=10, variables=10_001).data, bootstraps=20)
    assert result.summary["converged"] and result.summary["p_value"] is None
    assert sum("one subject per 1,000 variables" in note for note in result.summary["notes"]) == 3
    assert "18 components in all" in result.summary["notes"][-1]


@pytest.mark.parametrize("estimator", ["joint", "published"])
@pytest.mark.parametrize("components", [1, 4])
def test_identical_modalities_give_a_finite_result(estimator, components):
    values = paper(subjects=30, variables=400).data["smri"]
    result = fit({"a": values, "b": values}, components=components, estimator=estimator)
    assert result.summary["converged"]
    assert result.summary["links"][0]["mean_correlation"] > 0.999


def test_published_estimator_restarts_when_it_diverges():
    truth = paper(subjects=60)
    result = fit(truth.data, estimator="published", rate={"smri": 1, "fmri": 0.01, "snp": 0.01})
    assert recovery(truth.sources["smri"][2:], result["smri/sources"]).min() > 0.95


def test_a_fit_that_is_cut_short_says_so():
    assert not fit(paper().data, estimator="published", max_iterations=2).summary["converged"]
    assert not fit(paper().data, max_iterations=1, tolerance=1e-3).summary["converged"]


@pytest.mark.parametrize(
    ("settings", "shapes", "message"),
    [
        ({}, [(20, 50)], "2 to 8 modalities"),
        ({"components": [2, 2, 2]}, [(20, 50)] * 2, "3 values for the 2 modalities"),
        ({"components": {"m0": 2, "x": 2}}, [(20, 50)] * 2, "names m0, x"),
        ({"components": [2, 20]}, [(20, 50)] * 2, "20 were asked of m1.*rank 19"),
        ({"components": [3, 2], "links": 3}, [(20, 50)] * 2, "m1 has 2"),
        ({}, [(20, 50), (21, 50)], "m0 has 20, m1 has 21"),
        ({}, [(4, 50)] * 2, "share 4 subjects"),
    ],
)
def test_what_shapes_rule_out_is_refused_at_submission(settings, shapes, message):
    data = {f"m{i}": ub.Dataset.of_array(np.empty(shape)) for i, shape in enumerate(shapes)}
    with pytest.raises(ub.InvalidInput, match=message):
        ub.ParallelICA(**settings).resolve(Inputs(data))


def test_a_bad_value_is_blamed_on_its_modality():
    data = paper(subjects=20, variables=200).data
    data["fmri"][3, 7] = np.nan
    with pytest.raises(ub.InvalidInput, match="fmri: row 3, column 7"):
        fit(data)


@pytest.mark.parametrize("vary", ["start", "bootstrap"])
def test_reruns_keep_the_link_and_its_test(vary):
    truth = paper(link_strength=0.6)
    result = fit(truth.data, plan={"reruns": ub.Reruns(count=6, vary=vary)}, permutations=19)
    assert score(truth, result).accuracy > 0.97
    assert result.summary["p_value"] == 0.05
    assert result.summary["links"][0]["mean_correlation"] > 0.5


def test_report_shows_the_top_snps_and_gives_no_other_p_value():
    datasets, truth = simulate_study(0)
    result = fit(datasets, components=3, permutations=19, bootstraps=0)
    top = result["snp/top_snps"]
    assert {"snp", "chromosome", "position", "counted_allele", "weight"} <= set(top)
    positions = [datasets["snp"].columns.names.index(name) for name in top["snp"]]
    assert (truth.sources["snp"][0, positions] > 0).all()
    titles = [block.title for block in result.spec.solver().report(result)]
    assert {"Link 0: sources", "Link 0: loadings", "Null distribution"} <= set(titles)
    assert not any(name.startswith("p") for name in result["correlations"])


def test_study_sweeps_each_setting_around_the_default_point():
    spec = ub.ParallelICAStudy(
        effect_sizes=[2], link_strengths=[], snrs=[10, -20], log_ratios=[1, 2.5], repeats=2,
        subjects=50, variables=1000,
    )  # fmt: skip
    result = ub.run(spec, progress=False)
    assert_identical(result, ub.run(spec, threads=1, progress=False))
    rows = result["sweeps"].query("estimator == 'joint'")
    shapes = list(zip(rows["subjects"], rows["variables"], strict=True))
    assert shapes == [(50, 1000)] * 3 + [(100, 1000), (10, 3162)]
    default, noisy, again = rows["accuracy"][:3]
    assert noisy < 0.6 < default == again
    assert result.summary["data_sets"] == 8 and len(result.plot().axes) == 6
    with pytest.raises(ub.InvalidInput, match="takes none"):
        ub.run(spec, np.eye(3))


@pytest.mark.parametrize("without_strain", [False, True])
def test_mice_on_the_server(real_data, lab, without_strain):
    features = real_data / "mice/features/*.csv"
    data = {
        "volume": ub.table(features, columns="volume_mm3", exclude="0"),
        "connectome": ub.connectivity(real_data / "mice/edgelists/*.gz"),
        "diffusion": ub.table(features, columns="fa", exclude="0"),
    }
    strain = ub.table(real_data / "mice/participants.csv", columns="genotype")
    spec = ub.ParallelICA(components=[4, 3, 5], permutations=99, bootstraps=20)
    covariates = strain if without_strain else None
    result = lab.submit(spec, data, covariates=covariates).result()
    assert_identical(result, ub.run(spec, data, covariates=covariates, progress=False))
    summary = result.summary
    assert summary["components"] == {"volume": 4, "connectome": 3, "diffusion": 5}
    assert summary["subjects"] == 32 and summary["converged"]
    assert (summary["links"][0]["statistic"] < 55) == without_strain


def test_the_units_of_a_tables_variables_do_not_matter():
    data = paper(subjects=60, variables=300).data
    name, units = NAMES[0], 10.0 ** np.random.default_rng(0).integers(-4, 5, 300)
    table = pd.DataFrame(data[name], dtype=float).add_prefix("measure_").assign(constant=0.1)
    rescaled = table * [*units, 1]
    plain, found = (fit(data | {name: own}) for own in (table, rescaled))
    np.testing.assert_allclose(found[f"{name}/sources"], plain[f"{name}/sources"], atol=0.02)
    np.testing.assert_allclose(found[f"{name}/column_scales"], [*rescaled.std()[:-1], 1])
    means = (found[f"{name}/column_means"] - rescaled.mean()) / found[f"{name}/column_scales"]
    assert np.abs(means).max() < 1e-5
    assert f"{name}/column_scales" not in fit(data | {name: table}, standardize=False)
