"""Parallel ICA with outliers, shared heteroscedasticity, population structure and tables."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import kurtosis

import unbraid as ub
from tests.truth import recovery
from unbraid_compute.data.columns.snps import Snps
from unbraid_compute.data.dataset import Inputs, Layout
from unbraid_compute.data.rows import Rows
from unbraid_compute.methods.parallel_ica.ancestry import estimate_ancestry
from unbraid_compute.methods.parallel_ica.weighting import weight_loadings
from unbraid_compute.plots.pen import Pen

SUBJECT_COUNT = 120
POPULATIONS = np.arange(SUBJECT_COUNT) % 3
PLANTED_SNPS = np.arange(0, 3000, 50)


def run_parallel_ica(data, covariates=None, reruns=None, **settings):
    spec = ub.ParallelICA(**{"components": 3, "permutations": 39, "bootstraps": 0} | settings)
    return ub.run(spec, data, covariates=covariates, reruns=reruns, progress=False)


def mix_sources(loadings, rng):
    signal = loadings @ rng.laplace(size=(loadings.shape[1], 200))
    return signal + 0.3 * rng.standard_normal(signal.shape)


def simulate_genotypes(rng, drift=0.4, trait=None, snp_count=3000):
    log_odds = rng.uniform(-1, 1, snp_count) + rng.normal(0, drift, (3, snp_count))[POPULATIONS]
    if trait is not None:
        log_odds[:, PLANTED_SNPS] += 1.5 * trait[:, None]
    names = [f"rs{index}" for index in range(snp_count)]
    layout = Layout(
        rows=Rows.of_subjects([f"sub-{index}" for index in range(SUBJECT_COUNT)]),
        columns=Snps(count=snp_count, names=names, counted_alleles=["A"] * snp_count),
    )
    return ub.Dataset(rng.binomial(2, 1 / (1 + np.exp(-log_odds))).astype(np.float32), layout)


def simulate_stratified_study(is_linked):
    rng = np.random.default_rng(0)
    trait, loadings = rng.standard_normal(SUBJECT_COUNT), rng.standard_normal((SUBJECT_COUNT, 3))
    loadings[:, 0] += 2 * POPULATIONS
    loadings[:, 1] += is_linked * trait
    return {"brain": mix_sources(loadings, rng), "snp": simulate_genotypes(rng, trait=trait)}


def get_report_blocks(result):
    return {block.title: block for block in result.spec.solver().report(result)}


def test_weights_single_out_outliers_in_any_basis():
    rng = np.random.default_rng(0)
    loadings = rng.standard_normal((200, 4))
    loadings[[3, 7], [0, 1]] = 1000, 15
    nuisance = np.linalg.qr(np.column_stack([np.ones(200), np.arange(200) < 20]))[0]
    weighted = weight_loadings(loadings, nuisance)
    assert np.flatnonzero(weighted.weights < 0.5).tolist() == [3, 7]
    assert np.mean(weighted.weights == 1) > 0.95
    assert np.abs(weighted.values).max() < 4
    np.testing.assert_allclose(nuisance.T @ weighted.values, 0, atol=1e-9)
    mixed = weight_loadings(loadings @ rng.standard_normal((4, 4)), nuisance)
    np.testing.assert_allclose(mixed.weights, weighted.weights, rtol=1e-4)


@pytest.mark.parametrize("flaw", ["outlier", "noisy site", "heavy tails"])
def test_shared_heteroscedasticity_is_no_link(flaw):
    rng, index, p_values = np.random.default_rng(0), np.arange(80)[:, None], []
    for _ in range(20):
        scales = {
            "outlier": np.where(index == 0, 100, 1),
            "noisy site": np.where(index < 20, 4, 1),
            "heavy tails": np.sqrt(3 / rng.chisquare(3, index.shape)),
        }[flaw]
        data = {name: scales * mix_sources(rng.standard_normal((80, 3)), rng) for name in "ab"}
        p_values.append(run_parallel_ica(data, permutations=9).summary["p_value"])
    assert np.mean(p_values) > 0.4
    assert p_values.count(0.1) <= 5


@pytest.mark.parametrize("estimator", ["joint", "published", "separate"])
def test_an_outlier_is_named_and_does_not_hide_the_link(estimator):
    rng = np.random.default_rng(0)
    shared, loadings = rng.standard_normal(100), rng.standard_normal((2, 100, 3))
    loadings[:, :, 0] += 1.5 * shared
    loadings[:, 17, 1] = 60
    data = {name: mix_sources(each, rng) for name, each in zip("ab", loadings, strict=True)}
    result = run_parallel_ica(data, estimator=estimator, permutations=19)
    table = get_report_blocks(result)["Influential subjects"].columns
    assert (table["subject"], table["modality"]) == (["row 17"] * 2, ["a", "b"])
    assert sum("one subject: row 17" in note for note in result.summary["notes"]) == 2
    (link,) = result.summary["links"]
    if estimator == "published":
        assert link["correlations"][0]["unweighted_correlation"] ** 2 > 0.8
        assert link["mean_correlation"] < 0.7
    else:
        assert link["p_value"] == 0.05
        assert recovery(shared, result["a/loadings"][:, link["components"]["a"]]) > 0.7


@pytest.mark.parametrize(("drift", "expected_count"), [(0, 0), (0.4, 2)])
@pytest.mark.parametrize("has_snp_set", [False, True])
def test_ancestry_holds_the_populations_and_no_snp_set(drift, expected_count, has_snp_set):
    rng = np.random.default_rng(1)
    trait = rng.standard_normal(SUBJECT_COUNT)
    genotypes = simulate_genotypes(rng, drift, trait if has_snp_set else None)
    components = estimate_ancestry(genotypes.values, np.arange(SUBJECT_COUNT), None).components
    assert components.shape == (SUBJECT_COUNT, expected_count)
    residuals = np.linalg.lstsq(np.eye(3)[POPULATIONS], components)[1] if expected_count else []
    assert all(residual < 0.05 * SUBJECT_COUNT for residual in residuals)


def test_linkage_disequilibrium_is_not_ancestry():
    genotypes = simulate_genotypes(np.random.default_rng(0), drift=0).values
    repeated = np.repeat(genotypes[:, :1000], 5, axis=1)
    repeated[:, :200] = repeated[:, :1]
    assert not estimate_ancestry(repeated, np.arange(SUBJECT_COUNT), None).components.size


def test_ancestry_is_no_link_and_is_reported(tmp_path):
    data = simulate_stratified_study(is_linked=False)
    assert run_parallel_ica(data, ancestry=0).summary["p_value"] == 0.025
    result = ub.load(run_parallel_ica(data).save(tmp_path))
    assert result.summary["p_value"] > 0.05
    assert result.summary["ancestry"]["components"] == 2
    assert result["ancestry_spectrum"]["adjusted_for"][:3].tolist() == [True, True, False]
    np.testing.assert_allclose(result["ancestry"].T @ result["brain/loadings"], 0, atol=1e-6)
    assert "Ancestry was regressed out" in (tmp_path / "report.html").read_text()
    assert len(result.plot("ancestry").axes) == 2
    assert run_parallel_ica(data, ancestry=5)["ancestry"].shape == (SUBJECT_COUNT, 5)


@pytest.mark.parametrize(("is_linked", "permutations"), [(True, 39), (True, 0), (False, 39)])
def test_snps_are_named_only_for_a_significant_link(is_linked, permutations, monkeypatch, tmp_path):
    result = run_parallel_ica(simulate_stratified_study(is_linked), permutations=permutations)
    labels = []
    monkeypatch.setattr(Pen, "text", lambda pen, x, y, text, *_, **__: labels.append(text))
    blocks = get_report_blocks(result)
    for title in ("Link 0: sources", "snp: Components 0 to 2"):
        blocks[title].draw().savefig(tmp_path / "figure.png")
    plotted = {label for label in labels if label.startswith("rs")}
    peaks = set(blocks["snp: Peaks"].columns["snp"]) if "snp: Peaks" in blocks else set()
    for names in (plotted, peaks, set(result["snp/top_snps"]["snp"])):
        assert bool(names) == (is_linked and permutations > 0)
        assert names <= {f"rs{index}" for index in PLANTED_SNPS}


def test_a_candidate_panel_needs_covariates_or_an_explicit_choice():
    rng = np.random.default_rng(0)
    brain = mix_sources(rng.standard_normal((SUBJECT_COUNT, 3)), rng)
    data = {"brain": ub.Dataset.of_array(brain), "snp": simulate_genotypes(rng, snp_count=300)}
    with pytest.raises(ub.InvalidInput, match=r"300 SNPs.*genome-wide.*covariates.*ancestry=0"):
        ub.ParallelICA().resolve(Inputs(data))
    assert "ancestry" not in run_parallel_ica(data, ancestry=0).summary
    result = run_parallel_ica(data, np.eye(3)[POPULATIONS])
    assert any("Ancestry was not estimated" in note for note in result.summary["notes"])
    with pytest.raises(ub.InvalidInput, match="no modality holds genotypes"):
        run_parallel_ica({"a": brain, "b": brain}, ancestry=2)


@pytest.mark.parametrize(
    ("components", "reruns"), [("auto", None), (3, None), (3, ub.Reruns(count=4, vary="bootstrap"))]
)
def test_the_general_factor_of_a_table_is_linked(components, reruns):
    rng = np.random.default_rng(0)
    factor, loadings = rng.standard_normal((200, 1)), rng.standard_normal((200, 3))
    scores = pd.DataFrame(0.8 * factor + 0.6 * rng.standard_normal((200, 12))).add_prefix("test")
    loadings[:, :1] += factor
    data = {"brain": mix_sources(loadings, rng), "scores": scores}
    result = run_parallel_ica(data, reruns=reruns, components=components)
    (link,) = result.summary["links"]
    expected = kurtosis(result["scores/sources"], axis=1)
    np.testing.assert_allclose(result["scores/components"]["kurtosis"], expected, atol=1e-3)
    assert link["p_value"] == 0.025
    assert link["mean_correlation"] == pytest.approx(0.69, abs=0.08)


def test_automatic_order_is_not_inflated_by_coloured_noise():
    rng = np.random.default_rng(0)
    data = {
        name: 3 * mix_sources(rng.standard_normal((400, 3)), rng)
        + rng.standard_normal((400, 200)) * np.linspace(0.5, 3, 200)
        for name in "ab"
    }
    result = run_parallel_ica(data, components="auto", permutations=0)
    assert result.summary["components"] == {"a": 3, "b": 3}
