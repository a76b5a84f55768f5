from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import unbraid as ub
from tests.figures import drawn, pixels
from tests.truth import assert_identical, recovery
from unbraid_compute import tasks
from unbraid_compute.data.matrix import Stacked
from unbraid_compute.methods.locus import loadings, lowrank, ranks
from unbraid_compute.methods.locus.shrinkage import shrink

REFERENCE = Path(__file__).parent / "reference" / "locus.npz"


def fit(data, components=3, *, plan=None, **settings):
    return ub.run(ub.Locus(components, **settings), data, progress=False, threads=1, **plan or {})


@pytest.fixture(scope="module")
def study():
    return ub.locus.simulate(noise=3)


@pytest.fixture(scope="module")
def result(study):
    return fit(study.dataset())


@pytest.mark.parametrize(
    ("penalty", "name"), [("scad", "scad"), ("l1", "l1"), ("hard", "hardthreshold")]
)
def test_published_algorithm_agrees_with_the_r_package(penalty, name):
    reference = np.load(REFERENCE)
    found = fit(reference["data"], phi=0.9, rho=0.95, penalty=penalty)
    assert found.summary["converged"]
    assert recovery(reference[f"r_sources_{name}"], found["sources"]).min() >= 0.99
    assert sorted(found["ranks"]) == sorted(reference["r_ranks"])
    spreads = np.sort(reference[f"r_sources_{name}"].std(axis=1))
    np.testing.assert_allclose(np.sort(found["sources"].std(axis=1)), spreads, rtol=0.05)


def test_simulation_has_the_manuals_sources():
    np.testing.assert_array_equal(ub.locus.manual_sources(), np.load(REFERENCE)["true_sources"])


@pytest.mark.parametrize(("noise", "least"), [(0, 0.999), (1, 0.999), (6, 0.98), (12, 0.88)])
def test_default_fit_recovers_the_manuals_example(noise, least):
    studies = [ub.locus.simulate(noise=noise, seed=seed) for seed in range(4)]
    assert np.mean([recovery(s.sources, fit(s.data)["sources"]) for s in studies]) >= least


@pytest.mark.parametrize("shape", ["blocks", "graded", "dense"])
def test_other_networks_are_recovered(shape):
    sources = ub.locus.random_sources(70, 8, shape=shape)
    found = fit(ub.locus.simulate(sources, subjects=60).data, 8)
    assert recovery(sources, found["sources"]).min() > 0.99


@pytest.mark.parametrize("rho", [None, 0.9])
@pytest.mark.parametrize("preprocess", [True, False])
@pytest.mark.parametrize("update", ["eigen", "nodewise"])
@pytest.mark.parametrize("penalty", ["scad", "l1", "hard", None])
def test_every_variant_finds_the_sources(study, penalty, update, preprocess, rho):
    found = fit(study.data, penalty=penalty, update=update, preprocess=preprocess, rho=rho)
    assert found.summary["converged"]
    assert recovery(study.sources, found["sources"]).min() > (0.9 if rho else 0.99)


def test_noise_rule_finds_the_true_ranks(result):
    assert result["ranks"].tolist() == result.summary["ranks"] == [3, 2, 2]


def test_sources_are_made_of_their_node_coordinates(result):
    places, values = result["coordinates"], result["eigenvalues"]
    matrices = np.einsum("lvr,lr,lwr->lvw", places, values, places)
    np.testing.assert_allclose(ub.locus.to_edges(matrices), result["sources"], atol=1e-4)
    assert (values[:, 0] == np.abs(values).max(axis=1)).all()
    norms = np.linalg.norm(ub.locus.to_matrices(result["sources"][0]), axis=1)
    np.testing.assert_allclose(result["nodes"]["component_0"], norms, atol=1e-3)


def test_loadings_and_bic_follow_from_the_sources(study, result):
    centred, sources = study.data - study.data.mean(axis=0, dtype=float), result["sources"]
    expected = np.linalg.lstsq(sources.T.astype(float), centred.T)[0].T
    np.testing.assert_allclose(result["loadings"], expected, atol=1e-4)
    variance = np.mean((centred - expected @ sources) ** 2)
    bic = centred.size * (np.log(2 * np.pi * variance) + 1)
    bic += np.log(100) * np.sum(np.abs(sources) > 0.1)
    assert result.summary["bic"] == pytest.approx(bic, abs=1)
    assert result["components"]["variance_explained"].is_monotonic_decreasing


@pytest.mark.parametrize(("factor", "offset"), [(1e8, 0), (1e-8, 0), (1, 1e4)])
def test_units_and_offsets_change_nothing(study, result, factor, offset):
    other = fit(study.data.astype(float) * factor + offset)
    np.testing.assert_allclose(other["sources"], result["sources"], atol=2e-3)
    np.testing.assert_allclose(other["loadings"] / factor, result["loadings"], atol=2e-3)


def test_order_of_subjects_changes_nothing(study, result):
    np.testing.assert_allclose(fit(study.data[::-1])["sources"], result["sources"], atol=2e-3)


def test_large_data_is_read_in_chunks_with_the_same_result(monkeypatch):
    data = ub.locus.simulate(ub.locus.random_sources(280, 2), subjects=12).dataset()
    whole, widths = fit(data, 2), []

    class Stored:
        shape, dtype = data.shape, data.values.dtype

        def __getitem__(self, index):
            widths.append(data.values[index].shape[1])
            return data.values[index]

    monkeypatch.setattr(tasks, "FUSE_BYTES", 0)
    streamed = fit(ub.Dataset(Stacked([Stored()]), data.layout, "known"), 2)
    assert max(widths) < data.shape[1] / 2
    np.testing.assert_allclose(streamed["sources"], whole["sources"], atol=1e-4)
    np.testing.assert_allclose(streamed["loadings"], whole["loadings"], atol=1e-4)


def test_products_do_not_depend_on_the_shares(monkeypatch, study):
    whole = loadings.products(study.data, study.sources)
    monkeypatch.setattr(loadings, "CHUNK_COLUMNS", 100)
    parts = loadings.products(study.data, study.sources)
    np.testing.assert_allclose(parts.loadings(), whole.loadings(), atol=1e-5)


@pytest.mark.parametrize("update", ["eigen", "nodewise"])
@pytest.mark.parametrize("rho", [None, 0.95])
def test_threshold_that_wipes_out_everything_is_reported(study, rho, update, tmp_path):
    found = fit(study.data, phi=100, rho=rho, update=update)
    assert not found.summary["converged"]
    assert not found["sources"].any() and not found["loadings"].any()
    assert set(found["components"]["state"]) == {"wiped_out"}
    assert "wiped out components 0, 1, 2" in (found.save(tmp_path) / "report.html").read_text()


def test_one_wiped_out_source_leaves_the_others():
    sources = ub.locus.manual_sources() * np.array([[1], [1], [0.1]])
    data = ub.locus.simulate(sources, noise=0.01).data
    found = fit(data, phi=1.5, preprocess=False)
    assert found["components"]["state"].tolist() == ["found", "found", "wiped_out"]
    assert recovery(sources[:2], found["sources"][:2]).min() > 0.99
    assert any("wiped out component 2" in note for note in found.summary["notes"])


def test_sources_fitted_to_noise_are_named(study):
    found = fit(study.data, 4)
    assert recovery(study.sources, found["sources"]).min() > 0.99
    assert found.summary["notes"] == [
        "Noise alone could have given component 3. Ask for fewer components."
    ]


def test_iteration_limit_and_each_tolerance_are_obeyed(study):
    cut = fit(study.data, max_iterations=2).summary
    assert (cut["converged"], cut["iterations"]) == (False, 2)
    for tight, loose in ("mixing", "source"), ("source", "mixing"):
        summary = fit(study.data, **{f"{tight}_tolerance": 1e-5, f"{loose}_tolerance": 0.5}).summary
        assert summary["converged"] and summary[f"{tight}_change"] < 1e-5


@given(
    nodes=st.integers(3, 12),
    subjects=st.integers(2, 20),
    share=st.floats(0, 1),
    phi=st.sampled_from([0, 0.4, 3, 8]),
    rho=st.sampled_from([None, 0.5, 0.999]),
    update=st.sampled_from(["eigen", "nodewise"]),
    preprocess=st.booleans(),
)
def test_any_small_problem_gives_a_finite_result(
    nodes, subjects, share, phi, rho, update, preprocess
):
    data = np.random.default_rng(nodes).standard_t(2, (subjects, nodes * (nodes - 1) // 2))
    components = max(1, round(share * min(subjects - 1, data.shape[1])))
    found = fit(
        data, components, max_iterations=30, phi=phi, rho=rho, update=update, preprocess=preprocess
    )
    assert all(np.isfinite(found[name]).all() for name in found.arrays)
    assert np.isfinite(found.summary["bic"])


@pytest.mark.parametrize(("rho", "criterion"), [(None, "held_out_error"), (0.95, "bic")])
def test_grid_ranks_phi_and_survives_a_wiped_out_point(study, rho, criterion):
    found = fit(study.data, rho=rho, plan={"grid": {"phi": [0.2, 1, 100]}})
    table = found["grid"]
    assert found.summary["ranked_by"] == criterion
    assert found.spec.phi == table["phi"][table[criterion].idxmin()] == 1
    assert found.summary["bic"] == table["bic"].min()
    assert "wiped out" in table["notes"][2]


def test_grid_point_equals_the_single_fit_whichever_point_prepared(study):
    found = fit(study.data, plan={"grid": {"rho": [0.95, None]}})
    singles = [fit(study.data, rho=rho).summary["bic"] for rho in (0.95, None)]
    assert found["grid"]["bic"].tolist() == singles


def test_grid_finds_the_number_of_sources():
    data = ub.locus.simulate(noise=6).data
    assert fit(data, plan={"grid": {"components": [2, 3, 4]}}).spec.components == 3


@pytest.mark.parametrize("vary", ["start", "bootstrap", "both"])
def test_reruns_give_a_consensus_of_low_rank(study, vary):
    found = fit(study.data, plan={"reruns": ub.Reruns(4, vary=vary)})
    assert recovery(study.sources, found["sources"]).min() > 0.99
    assert found["ranks"].max() <= 4
    assert np.median(found["dice"]) > 0.5


def test_loadings_are_tested_against_covariates_joined_by_id(study):
    dataset = study.dataset()
    group = np.where(study.loadings[:, 1] > 0, "patient", "control")
    table = pd.DataFrame({"id": dataset.rows.ids, "group": group}).iloc[:0:-1]
    found = fit(dataset, plan={"covariates": table})
    best = found["associations"].iloc[0]
    own = found["loadings"][1:, best["component"]]
    expected = stats.ttest_ind(own[group[1:] == "patient"], own[group[1:] == "control"])
    assert best["p"] == pytest.approx(expected.pvalue, rel=1e-6) and best["p"] < 1e-10
    assert any("only in the data: sub-001" in note for note in found.summary["notes"])
    assert "Loadings and covariates" in found.report()


def test_table_with_named_edges_in_any_order_and_covariates(study, result, tmp_path):
    later, earlier = np.tril_indices(50, -1)
    frame = pd.DataFrame(
        study.data, columns=[f"n{a}.n{b}" for a, b in zip(earlier, later, strict=True)]
    )
    frame = frame.iloc[:, np.lexsort([later, earlier])].copy()
    frame.insert(0, "age", study.loadings[:, 0])
    frame.to_csv(path := tmp_path / "study.csv", index=False)
    found = fit(path, plan={"covariates": path})
    np.testing.assert_allclose(found["sources"], result["sources"], atol=1e-3)
    assert set(found["associations"]["term"]) == {"age"}


def test_edges_in_the_other_order_are_refused_until_it_is_stated(study, result):
    upper = ub.locus.to_matrices(study.data)[:, *np.triu_indices(50, 1)]
    with pytest.raises(ub.InvalidInput, match='order="triu"'):
        fit(upper)
    np.testing.assert_array_equal(
        fit(ub.connectivity(upper, order="triu"))["sources"], result["sources"]
    )
    assert fit(ub.connectivity(upper, order="tril"), max_iterations=2)["sources"].any()


@pytest.mark.parametrize(
    ("data", "extras", "message"),
    [
        (np.ones((3, 45)), {}, "components: 3 were asked for, but 3 subjects"),
        (np.ones((9, 46)), {}, "46 columns, but a network of 10 nodes has 45"),
        (np.ones((9, 45)), {}, "nothing varies"),
        (np.where(np.eye(9, 45), np.nan, 1), {}, "not finite"),
        (np.eye(9, 45), {"covariates": np.eye(9)}, "covariates: 9 columns"),
        (np.eye(9, 45), {"covariates": np.ones((9, 1))}, "covariates: covariate_0 is the same"),
    ],
)
def test_bad_input_is_refused(data, extras, message):
    with pytest.raises(ub.InvalidInput, match=message):
        fit(data, plan=extras)


def test_saved_result_has_labelled_matrices_and_edge_tables(study, tmp_path):
    names = ["=1+1", "<script>", "$a_{$", *(f"n{node}" for node in range(3, 50))]
    data = ub.connectivity(
        study.data, nodes=names, networks=["$x^$", "b"] * 25, ids=[f"{i:03}" for i in range(100)]
    )
    found = fit(data)
    folder = found.save(tmp_path)
    matrix = pd.read_csv(folder / "matrices/sources_component_1.csv", index_col=0)
    assert list(matrix.index) == list(matrix.columns) == ["'=1+1", *names[1:]]
    np.testing.assert_allclose(ub.locus.to_edges(matrix), found["sources"][1], rtol=1e-6)
    edges = pd.read_csv(folder / "sources.csv")
    assert edges.iloc[2, :4].tolist() == ["<script>", "$a_{$", "b", "$x^$"]
    strongest = found["strongest_edges"].query("component == 1").iloc[0]
    assert abs(strongest["weight"]) == np.abs(found["sources"][1]).max()
    assert matrix.loc[strongest["node_a"], strongest["node_b"]] == pytest.approx(
        strongest["weight"]
    )
    assert pd.read_csv(folder / "loadings.csv", dtype=str)["id"][7] == "007"
    assert "Strongest edges" in (folder / "report.html").read_text("utf-8")


def test_figure_groups_nodes_by_network(study):
    found = fit(ub.connectivity(study.data, networks=["b", "a"] * 25))
    order = [*range(0, 50, 2), *range(1, 50, 2)]
    columns, source = found.layouts["data"].columns, found["sources"][0]
    in_order = columns.model_copy(update={"networks": ["b"] * 25 + ["a"] * 25})
    moved = ub.locus.to_edges(ub.locus.to_matrices(source)[order][:, order])
    np.testing.assert_array_equal(pixels(drawn(columns, source)), pixels(drawn(in_order, moved)))


@given(phi=st.floats(0.05, 1.5))
def test_scad_is_the_published_function(phi):
    x = np.linspace(-4, 4, 2001, dtype=np.float32)
    size = np.abs(x.astype(float))
    expected = np.sign(x) * np.select(
        [size <= phi, size <= 2 * phi, size <= 2.1 * phi],
        [0, size - phi, (1.1 * size - 2.1 * phi) / 0.1],
        size,
    )
    expected *= x.std() / expected.std()
    assert shrink(x, "scad", phi)
    np.testing.assert_allclose(x, expected, atol=1e-4)


@given(nodes=st.integers(4, 40), rho=st.floats(0.3, 0.99))
def test_published_rank_is_the_least_that_correlates_enough(nodes, rho):
    edges = np.random.default_rng(nodes).normal(0.3, 1, nodes * (nodes - 1) // 2).astype("f4")
    matrix = lowrank.as_matrix(edges, edges.mean(), np.empty((nodes, nodes), "f4"))
    pairs = lowrank.eigenpairs(matrix)
    expected = next(
        rank
        for rank in range(2, nodes + 1)
        if np.corrcoef(pairs.leading(rank).edges(np.empty_like(edges)), edges)[0, 1] > rho
    )
    assert ranks.published_rank(pairs, matrix, rho) == expected


def test_frontal_lobe_study_on_the_server(real_data, lab):
    path = real_data / "connectivity/frontal.csv"
    options = {"covariates": path, "grid": {"phi": [0.2, 0.6]}}
    found = lab.submit(ub.Locus(4), ub.connectivity(path), **options).result()
    assert_identical(found, fit(ub.connectivity(path), 4, plan=options))
    assert found.summary["converged"] and found.summary["variance_explained"] > 0.4
    assert set(found["associations"]["term"]) == {"Group", "Sex", "Age"}


def test_mouse_strains_differ_on_the_server(real_data, lab):
    mice = ub.connectivity(real_data / "mice/edgelists")
    found = lab.submit(ub.Locus(3), mice, covariates=real_data / "mice/participants.csv").result()
    assert found.summary["converged"] and found.summary["nodes"] == 332
    assert found.summary["transform"] == "log1p"
    assert found["associations"].query("term == 'genotype'")["q"].max() < 1e-4
