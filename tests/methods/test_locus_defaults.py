"""What LOCUS does for real data: separation of sources, the transform of counts, and confounds."""

import numpy as np
import pandas as pd
import pytest

import unbraid as ub
from tests.truth import assert_identical, recovery
from unbraid_compute.methods.locus.separation import Separation


def fit_locus(data, components=3, *, plan=None, **settings):
    return ub.run(ub.Locus(components, **settings), data, progress=False, threads=1, **plan or {})


def compute_largest_correlation(sources):
    return np.abs(np.corrcoef(sources) - np.eye(len(sources))).max()


@pytest.fixture(scope="module")
def study():
    return ub.locus.simulate(subjects=60)


@pytest.fixture(scope="module")
def counts(study):
    """Poisson counts whose logarithms follow the sources, around means that span decades."""
    rng = np.random.default_rng(1)
    return rng.poisson(np.exp(rng.normal(5, 1.5, study.data.shape[1]) + 0.08 * study.data))


@pytest.fixture(scope="module")
def confounded(study):
    """Edges with a network that follows the site and one that follows motion, and the table."""
    rng = np.random.default_rng(2)
    site, motion = np.arange(60) % 3, rng.normal(size=60)
    effects = ub.locus.random_sources(50, 2, seed=5)
    edges = study.data + 3 * np.column_stack([site == 1, motion]) @ effects
    ids = [f"sub-{index:02}" for index in range(60)]
    table = pd.DataFrame({"id": ids, "site": np.array([*"abc"])[site], "motion": motion})
    return edges, table


def read_networks(edges, table):
    return ub.connectivity(edges, ids=list(table["id"]))


def test_floor_raises_small_eigenvalues_and_keeps_norms():
    white = np.random.default_rng(0).normal(size=(4, 500))
    white -= white.mean(axis=1, keepdims=True)
    unmixing = np.array([[2, 0.2, 0, 0], [2, -0.2, 0, 0], [0, 0, 0, 0], [0, 0, 3, 0]])
    separated = Separation(0.6, white).apply_floor(unmixing)
    norms = np.linalg.norm(unmixing, axis=1)
    np.testing.assert_allclose(np.linalg.norm(separated, axis=1), norms)
    larger = 1 + 3.96 / 4.04
    assert separated[0] @ separated[1] / 4.04 == pytest.approx((larger - 0.4) / (larger + 0.4))
    np.testing.assert_allclose(separated[2:], unmixing[2:], atol=1e-12)


def test_max_correlation_bounds_the_sources_and_can_be_lifted():
    sources = ub.locus.manual_sources()
    data = ub.locus.simulate(sources).data
    assert compute_largest_correlation(sources) > 0.2
    bounded, free = (fit_locus(data, max_correlation=limit) for limit in (0.15, 1))
    largest = compute_largest_correlation(bounded["sources"])
    assert largest <= 0.15
    assert bounded.summary["largest_correlation"] == pytest.approx(largest, abs=1e-5)
    assert "max_correlation=0.15 kept the sources apart" in bounded.summary["notes"][0]
    assert recovery(sources, free["sources"]).min() > 0.999 and not free.summary["notes"]


def test_threshold_rises_only_where_the_noise_forms_networks(study):
    summary = fit_locus(study.data).summary
    assert (summary["phi"], summary["noise_structure"]) == (0.4, 1)
    nodes = np.random.default_rng(0).normal(size=(60, 50))
    data = study.data + 2 * ub.locus.to_edges(nodes[:, :, None] * nodes[:, None])
    result = fit_locus(data)
    assert result.summary["phi"] > 0.7 and result.summary["noise_structure"] > 1.3
    assert recovery(study.sources, result["sources"]).min() > 0.95
    assert f"phi was {result.summary['phi']:g}" in " ".join(result.provenance["steps"])
    assert fit_locus(data, rho=0.9).summary["phi"] == 0.4


def test_counts_are_fitted_and_projected_as_logarithms(study, counts, tmp_path):
    result = ub.load(fit_locus(counts).save(tmp_path))
    assert (result.summary["transform"], result.summary["transform_scale"]) == ("log1p", 1)
    assert "log(1 + x)" in " ".join(result.provenance["steps"])
    assert recovery(study.sources, result["sources"]).min() > 0.99
    expected = fit_locus(np.log1p(counts))
    assert expected.summary["transform"] == "none"
    np.testing.assert_allclose(result["sources"], expected["sources"], atol=1e-3)
    np.testing.assert_allclose(result.project(counts[:1]), result["loadings"][:1], atol=1e-4)
    with pytest.raises(ub.InvalidInput, match="at least 0"):
        result.project(-counts[:1])


def test_transform_of_weighted_counts_does_not_depend_on_their_units(counts):
    small, large = (fit_locus(counts * factor) for factor in (1e-7, 3.3))
    assert small.summary["transform"] == "log1p"
    np.testing.assert_allclose(small["sources"], large["sources"], atol=1e-3)
    np.testing.assert_allclose(small.project(counts * 1e-7), small["loadings"], atol=1e-4)


@pytest.mark.parametrize("settings", [{"rho": 0.9}, {"preprocess": False}, {"transform": "none"}])
def test_counts_are_left_alone_by_other_variants(counts, settings):
    result = fit_locus(counts, max_iterations=2, **settings)
    np.testing.assert_allclose(result["column_means"], counts.mean(axis=0), rtol=1e-5)


def test_grid_over_rho_does_not_share_a_transform(counts):
    plan = {"grid": ub.Grid({"rho": [0.9, None]}, keep_fits=True)}
    result = fit_locus(counts, max_iterations=2, plan=plan)
    assert result["point_1/column_means"].max() < 15 < result["point_0/column_means"].max()
    logarithms = fit_locus(np.log1p(counts), max_iterations=2)
    expected = logarithms.summary["bic"] + 2 * np.log1p(counts).sum()
    assert result["grid"]["bic"][1] == pytest.approx(expected, rel=1e-5)


def test_positive_edges_with_a_small_source_are_not_taken_for_counts():
    data = ub.locus.simulate(ub.locus.manual_sources()[2:], noise=0.1).data + 20
    assert data.min() > 0
    assert fit_locus(data, 1).summary["transform"] == "none"


@pytest.mark.parametrize("reruns", [None, ub.Reruns(3, vary="bootstrap")])
def test_confounds_are_removed_from_sources_loadings_and_new_subjects(study, confounded, reruns):
    edges, table = confounded
    assert recovery(study.sources, fit_locus(edges)["sources"]).min() < 0.8
    plan = {"confounds": table.iloc[::-1], "reruns": reruns}
    result = fit_locus(read_networks(edges, table), plan=plan)
    assert recovery(study.sources, result["sources"]).min() > 0.99
    design = pd.get_dummies(table.drop(columns="id")).to_numpy(float)
    residual = edges - design @ np.linalg.lstsq(design, edges)[0]
    expected = np.linalg.lstsq(result["sources"].T.astype(float), residual.T)[0].T
    np.testing.assert_allclose(result["loadings"], expected, atol=1e-4)
    assert result.summary["noise"] == pytest.approx(1, abs=0.01)
    projected = result.project(read_networks(edges[4:5], table[4:5]), confounds=table[4:5])
    np.testing.assert_allclose(projected, expected[4:5], atol=1e-4)
    assert "regression on the confounds" in " ".join(result.provenance["steps"])


def test_confounds_are_removed_after_the_transform_on_the_server(counts, confounded, lab):
    table = confounded[1]
    networks, plan = read_networks(counts, table), {"confounds": table, "grid": {"phi": [0.4, 1]}}
    result = lab.submit(ub.Locus(3), networks, **plan).result()
    assert_identical(result, fit_locus(networks, plan=plan))
    projected = result.project(networks, confounds=table)
    np.testing.assert_allclose(projected, result["loadings"], atol=1e-4)


def test_covariates_are_tested_given_the_confounds(study, confounded):
    edges, table = confounded
    score = study.loadings[:, 0] + 2 * table["motion"]
    covariates = table[["id", "motion"]].assign(score=score)
    redundant = table.assign(constant=1.0, doubled=2 * table["motion"])
    redundant.insert(1, "scanner", np.where(table["site"] == "b", "old", "new"))
    plan = {"confounds": redundant, "covariates": covariates}
    result = fit_locus(read_networks(edges, table), plan=plan)
    tests = result["associations"].sort_values("component")
    expected = result.test(table.assign(score=score), terms="score", adjust=["site", "motion"])
    assert set(tests["term"]) == {"score"} and set(tests["residual_df"]) == {55}
    np.testing.assert_allclose(tests["f"], expected["f"], rtol=1e-5)
    assert "Adjusted for and not tested, being confounds: motion." in result.summary["notes"]


def test_covariates_that_are_all_confounds_are_refused(confounded):
    edges, table = confounded
    networks, renamed = read_networks(edges, table), table[["id"]].assign(fd=table["motion"])
    with pytest.raises(ub.InvalidInput, match="none is left to test"):
        fit_locus(networks, plan={"confounds": table, "covariates": table})
    with pytest.raises(ub.InvalidInput, match="motion follows from fd"):
        fit_locus(networks, plan={"confounds": table, "covariates": renamed})


def test_grid_keeps_a_low_threshold_for_dense_sources():
    sources = ub.locus.random_sources(50, 8, shape="dense")
    result = fit_locus(
        ub.locus.simulate(sources, noise=3).data, 8, plan={"grid": {"phi": [0.2, 1]}}
    )
    assert (result.summary["ranked_by"], result.spec.phi) == ("held_out_error", 0.2)


def test_grid_allows_more_components_than_half_of_the_subjects(study):
    result = fit_locus(study.data[:10], plan={"grid": {"components": [1, 6]}}, max_iterations=20)
    assert result["grid"]["split_half_correlation"][1] <= 4 / 6


def test_children_have_distinct_sources(real_data):
    result = fit_locus(ub.connectivity(real_data / "cni/sub-*_aal.csv.gz", transpose=True), 10)
    assert result.summary["converged"]
    assert compute_largest_correlation(result["sources"]) <= 0.6
