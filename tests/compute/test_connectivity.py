import gzip

import h5py
import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.io import loadmat, savemat

import unbraid as ub
from unbraid_compute.data.edge_names import find_edges
from unbraid_compute.formats.networks import files

NODES = ["L_V1", "R_V1", "L_M1", "R_M1", "L_PCC", "R_PCC", "Vermis"]
IDS = ["sub-01", "sub-02", "sub-03", "sub-04", "sub-05"]
LATER, EARLIER = np.tril_indices(7, -1)
EDGES = np.random.default_rng(0).uniform(-0.9, 0.9, (5, 21)).round(4)
STACK = ub.locus.to_matrices(EDGES) + np.eye(7)
PAIRS = [f"{NODES[a]}.{NODES[b]}" for a, b in zip(EARLIER, LATER, strict=True)]


def load(data, **options):
    return ub.connectivity(data, **options).load()


def assert_clean(dataset, edges=EDGES, nodes=None, ids=None):
    np.testing.assert_allclose(dataset.values, edges, atol=1e-6)
    assert (dataset.columns.names, dataset.rows.ids) == (nodes, ids)


def each(folder, suffix, write, items=STACK):
    for label, item in zip(IDS, items, strict=False):
        write(folder / f"{label}_fc{suffix}", item)
    return folder


@given(nodes=st.integers(2, 9), diagonal=st.booleans())
def test_matrices_and_edge_vectors_convert_both_ways(nodes, diagonal):
    half = np.random.default_rng(nodes).normal(size=(2, nodes, nodes))
    matrices = (half + half.mT) * (1 if diagonal else 1 - np.eye(nodes))
    edges = ub.locus.to_edges(matrices, diagonal=diagonal)
    np.testing.assert_array_equal(edges, matrices[:, *np.tril_indices(nodes, diagonal - 1)])
    np.testing.assert_array_equal(ub.locus.to_matrices(edges, diagonal=diagonal), matrices)


STACKS = {
    "subjects first": STACK,
    "subjects last": np.moveaxis(STACK, 0, -1),
    "rounding": STACK + 1e-16 * np.tri(7),
    "lower triangle": np.tril(STACK),
    "upper triangle": np.triu(STACK, 1),
    "NaN triangle": np.where(np.tri(7), np.nan, STACK),
    "infinite diagonal": np.where(np.eye(7), np.inf, STACK),
    "extra axis": STACK[..., None],
    "flattened": STACK.reshape(5, -1),
    "with diagonal": STACK[:, *np.tril_indices(7)],
    "edges": EDGES,
}


@pytest.mark.parametrize("name", STACKS)
def test_arrays_give_the_same_edges(name, tmp_path, monkeypatch):
    assert_clean(load(STACKS[name]))
    savemat(tmp_path / "fc.mat", {"adj": STACKS[name]})
    assert_clean(load(tmp_path / "fc.mat"))
    np.save(tmp_path / "fc.npy", STACKS[name])
    assert_clean(load(tmp_path / "fc.npy"))
    monkeypatch.setattr(files, "TASK_BYTES", 500)
    assert_clean(load(tmp_path / "fc.npy"))


def test_large_file_is_read_by_ranges_of_subjects(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "TASK_BYTES", 800)
    with h5py.File(tmp_path / "fc.h5", "w") as file:
        file["adj"] = np.moveaxis(STACK, 0, -1)
    dataset = ub.connectivity(tmp_path / "fc.h5").read()
    assert [part.shape[0] for part in dataset.values.parts] == [2, 2, 1]
    assert_clean(dataset.load())


@pytest.mark.parametrize("axis", [0, 2])
def test_as_many_subjects_as_nodes(axis):
    edges = np.vstack([EDGES, EDGES[:2] / 2])
    assert_clean(load(np.moveaxis(ub.locus.to_matrices(edges), 0, axis)), edges)


def test_stated_order_and_transposition():
    assert_clean(load(STACK[:, *np.triu_indices(7, 1)], order="triu"))
    assert_clean(load(STACK[:, *np.triu_indices(7)], order="triu"))
    assert_clean(load(EDGES.T, transpose=True))
    with pytest.raises(ub.InvalidInput, match="transpose"):
        load(EDGES.T)


@pytest.mark.parametrize(
    "style", [{}, {"sep": ";", "decimal": ","}, {"sep": "\t", "encoding": "utf-8-sig"}]
)
def test_covariates_and_edges_in_one_table(style, tmp_path):
    frame = pd.DataFrame(EDGES, columns=PAIRS).iloc[:, np.lexsort([LATER, EARLIER])]
    ids = ["007", "008", "12345678901234567890", "010", "=1"]
    frame = frame.assign(subject=ids, group=list("ababa"), mean_fd=0.25)
    frame.to_csv(tmp_path / "study.csv", index=False, **style)
    dataset = load(tmp_path / "study.csv")
    assert_clean(dataset, nodes=NODES, ids=ids)
    assert "group, mean_fd" in dataset.layout.notes[-1]
    assert_clean(load(frame), nodes=NODES, ids=ids)


def test_table_of_nameless_edges(tmp_path):
    frame = pd.DataFrame(EDGES, IDS, [f"V{index + 1}" for index in range(21)]).assign(age=30.5)
    frame.to_csv(tmp_path / "study.csv")
    assert_clean(load(tmp_path / "study.csv"), ids=IDS)
    np.savetxt(tmp_path / "bare.txt", EDGES)
    assert_clean(load(tmp_path / "bare.txt"))


@pytest.mark.parametrize(
    ("pattern", "nodes"),
    [
        *[(f"{{a}}{mark}{{b}}", NODES) for mark in ("_", "-", "--", " - ", "_to_", ":")],
        ("{b}_{a}", NODES),
        ("{a}.{b}", [f"R{node}" for node in range(7)]),
        *[(p, [*"1234567"]) for p in ("edge_{a}_{b}", "X{a}.{b}", "({a}, {b})", "{b}-{a}")],
    ],
)
def test_names_of_edges(pattern, nodes):
    names = [pattern.format(a=nodes[a], b=nodes[b]) for a, b in zip(EARLIER, LATER, strict=True)]
    found = find_edges(["age_at_scan", *names])
    assert found.nodes == nodes
    assert found.edge_columns().tolist() == list(range(1, 22))


def test_names_of_regions_are_not_edges():
    assert find_edges(NODES[:6]) is None
    assert find_edges([f"net{a}_part{b}" for a in range(5) for b in range(5)]) is None


def test_both_directions_of_a_named_edge_must_agree():
    frame = pd.DataFrame(STACK.reshape(5, -1), columns=[f"{a}~{b}" for a in NODES for b in NODES])
    assert_clean(load(frame), nodes=NODES)
    with pytest.raises(ub.InvalidInput, match="same edge"):
        load(frame.assign(**{"R_V1~L_V1": 3.0}))


def test_one_bare_matrix_per_subject(tmp_path):
    assert_clean(load(each(tmp_path, ".txt", np.savetxt)), ids=IDS)


def test_labelled_matrices_are_matched_by_name(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "FILES_PER_TASK", 2)
    frames = [pd.DataFrame(matrix, NODES, NODES) for matrix in STACK]
    frames[1], frames[4] = frames[1].iloc[::-1, ::-1], frames[4].iloc[:, ::-1]
    each(tmp_path, ".csv", lambda path, frame: frame.to_csv(path), frames)
    assert_clean(load(tmp_path / "*.csv"), nodes=NODES, ids=IDS)
    assert_clean(load(dict(zip(IDS, frames, strict=True))), nodes=NODES, ids=IDS)
    frames[3].rename(columns={"Vermis": "Pons"}).to_csv(tmp_path / "sub-04_fc.csv")
    with pytest.raises(ub.InvalidInput, match=r"sub-04_fc\.csv name their nodes differently"):
        load(tmp_path)


def test_files_of_one_name_take_ids_from_their_folders(tmp_path):
    for label, matrix in zip(IDS, STACK, strict=True):
        (tmp_path / label).mkdir()
        np.save(tmp_path / label / "fc.npy", matrix)
    assert_clean(load(tmp_path / "*/fc.npy"), ids=IDS)


def test_triangle_of_cells_without_its_diagonal_is_not_misread(tmp_path):
    pd.DataFrame(np.where(np.tri(7, k=-1), STACK[0], np.nan)).to_csv(
        tmp_path / "a.csv", header=False, index=False
    )
    with pytest.raises(ub.InvalidInput, match="Fill the empty cells"):
        load(tmp_path / "a.csv")


@pytest.mark.parametrize("nodes", [7, 30])
def test_edge_lists_leave_out_zero_edges_and_lone_nodes(nodes, tmp_path):
    rng = np.random.default_rng(1)
    matrices = np.tril(rng.poisson(1, (5, nodes, nodes)), -1)
    matrices[0, 2] = matrices[0, :, 2] = matrices[:, 4] = matrices[:, :, 4] = 0

    def write(path, matrix):
        ends = [rng.permutation(pair) for pair in np.argwhere(matrix)]
        lines = [f"{a} {b} {matrix[max(a, b), min(a, b)]}.0\n" for a, b in ends]
        path.write_bytes(gzip.compress("".join([*lines, "1 1 9.0\n"]).encode()))

    each(tmp_path, ".edgelist.gz", write, matrices)
    assert_clean(load(tmp_path), ub.locus.to_edges(matrices), [*map(str, range(nodes))], IDS)
    names = [f"n{node}" for node in range(nodes + 1)]
    longer = np.pad(matrices, [(0, 0), (0, 1), (0, 1)])
    assert_clean(load(tmp_path, nodes=names), ub.locus.to_edges(longer), names, IDS)
    shorter = np.delete(np.delete(matrices, 4, 1), 4, 2)
    assert_clean(load(tmp_path, nodes=names[2:]), ub.locus.to_edges(shorter), names[2:], IDS)


def test_one_edge_list_of_all_subjects_in_both_directions(tmp_path):
    rows = [
        (label, NODES[a], NODES[b], matrix[a, b])
        for label, matrix in zip(IDS, STACK, strict=True)
        for a, b in np.ndindex(7, 7)
    ]
    frame = pd.DataFrame(rows, columns=["subject", "from", "to", "weight"])
    frame.to_csv(tmp_path / "long.csv", index=False)
    assert_clean(load(tmp_path / "long.csv"), nodes=NODES, ids=IDS)
    frame.to_csv(tmp_path / "bare.csv", index=False, header=False)
    assert_clean(load(tmp_path / "bare.csv"), nodes=NODES, ids=IDS)
    frame.loc[1, "weight"] = 5
    frame.to_csv(tmp_path / "long.csv", index=False)
    with pytest.raises(ub.InvalidInput, match="line 3: the edge between L_V1 and R_V1"):
        load(tmp_path / "long.csv")


@pytest.mark.parametrize("header", [["source", "target", "weight"], ["one", "other", "r"]])
def test_edge_list_with_other_columns_and_spellings(header, tmp_path):
    ends = np.array(NODES)[[EARLIER, LATER]]
    frame = pd.DataFrame(dict(zip(header, [*ends, EDGES[0]], strict=True)))
    path = tmp_path / "a.csv"
    for place, filling in (0, "checked"), (1, "checked"), (3, "checked"), (3, ""):
        wider = frame.copy()
        wider.insert(place, "remark", filling)
        wider.to_csv(path, index=False)
        assert_clean(load(path), EDGES[:1], NODES, ["a"])
    frame.iloc[0, 0] = "l_v1"
    frame.to_csv(path, index=False)
    with pytest.raises(ub.InvalidInput, match="'l_v1' and 'L_V1'"):
        load(path)


def test_list_of_pairs_without_weights_or_header(tmp_path):
    (tmp_path / "a.txt").write_text("x y\ny z\nw z\n")
    assert_clean(load(tmp_path / "a.txt"), [[1, 0, 1, 0, 0, 1]], [*"xyzw"], ["a"])


SERIES = [np.random.default_rng(n).normal(100, 1, (n, 7)) for n in (30, 41, 25, 60, 33)]
FISHER = [np.arctanh(np.corrcoef(series.T)[LATER, EARLIER]) for series in SERIES]


def test_time_series_of_different_lengths(tmp_path):
    def write(path, series):
        frame = pd.DataFrame(np.insert(series, 3, np.nan, axis=0), columns=NODES)
        frame.to_csv(path, sep="\t", index_label="time", na_rep="n/a")

    dataset = load(each(tmp_path, ".tsv", write, SERIES))
    assert_clean(dataset, FISHER, NODES, IDS)
    assert dataset.layout.counts["censored_volumes"] == 5
    assert_clean(load([series.T for series in SERIES], transpose=True), FISHER)
    assert_clean(load(np.array([SERIES[0]] * 2), content="time_series"), [FISHER[0]] * 2)
    with pytest.raises(ub.InvalidInput, match="set `transpose`"):
        load([series.T for series in SERIES])


def test_cifti_parcels(tmp_path):
    cells = [nib.cifti2.BrainModelAxis.from_surface([v], 7, "cortex_left") for v in range(7)]
    parcels = nib.cifti2.ParcelsAxis.from_brain_models([*zip(NODES, cells, strict=True)])
    each(tmp_path, ".pconn.nii", lambda p, m: nib.Cifti2Image(m, (parcels,) * 2).to_filename(p))
    assert_clean(load(tmp_path), nodes=NODES, ids=IDS)


def test_constant_region_is_refused_or_filled():
    series = [np.where(np.arange(7) == 6, 0.1, SERIES[0]), *SERIES[1:]]
    with pytest.raises(ub.InvalidInput, match=r"Entry 0 has nan between nodes 1 and 7.*constant"):
        load(series)
    filled = load(series, missing="mean")
    np.testing.assert_allclose(filled.values[0, 15:], np.mean(FISHER[1:], axis=0)[15:])
    assert filled.layout.counts["missing_values"] == 6
    assert not load(series, missing="zero").values[0, 15:].any()


def test_transforms():
    assert_clean(load(STACK, transform="fisher"), np.arctanh(EDGES))
    assert_clean(load(abs(STACK), transform="log1p"), np.log1p(abs(EDGES)))
    with pytest.raises(ub.InvalidInput, match="takes correlations"):
        load(2 * STACK, transform="fisher")


def test_atlas_names_and_groups_the_nodes(tmp_path):
    networks = ["visual", "visual", "motor", "motor", "default", "default", "other"]
    atlas = pd.DataFrame({"index": range(1, 8), "label": NODES, "Network": networks})
    atlas.to_csv(path := tmp_path / "atlas.csv", index=False)
    columns = load(STACK, atlas=path).columns
    assert (columns.names, columns.networks) == (NODES, networks)
    atlas[::-1].to_csv(path, index=False)
    named = pd.DataFrame(EDGES, columns=PAIRS)
    assert load(named, atlas=path).columns == columns
    assert load(named, nodes=NODES[::-1], networks=networks[::-1]).columns == columns
    path.write_text("\n".join(NODES))
    assert load(STACK, atlas=path).columns.names == NODES
    atlas[1:].to_csv(path, index=False)
    with pytest.raises(ub.InvalidInput, match="6 rows, but the networks have 7"):
        load(STACK, atlas=path)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (STACK + np.tri(7), {}, "Matrix 1 of The array is not symmetric: between nodes 1 and 2"),
        ([STACK[0], STACK[1, :6, :6]], {}, "Entry 1 has 6 nodes, but Entry 0 has 7"),
        ([STACK[0], SERIES[0]], {}, "like time_series"),
        (np.ones((2, 3, 4)), {}, "two axes of equal length"),
        (EDGES[:, :20], {}, "20 columns"),
        (STACK, {"ids": IDS[:4]}, "4 IDs for 5 subjects"),
        (STACK, {"ids": ["a"] * 5}, "more than once"),
        (STACK, {"networks": "ab"}, "a list was expected"),
        (STACK, {"networks": ["a", "b"]}, "2 network labels for 7 nodes"),
        ([], {}, "empty"),
    ],
)
def test_bad_input_is_refused(data, options, message):
    with pytest.raises(ub.InvalidInput, match=message):
        load(data, **options)


def test_real_files(real_data):
    path = real_data / "connectivity/sample_group_fmri.mat"
    assert_clean(load(path), loadmat(path)["adj"][*np.tril_indices(219, -1)].T)
    path = real_data / "connectivity/frontal.csv"
    np.testing.assert_allclose(load(path).values, pd.read_csv(path).iloc[:, 3:])
    paths = sorted(real_data.glob("mice/edgelists/*"))[:2]
    mice, lines = load(paths), np.loadtxt(paths[1])
    assert mice.rows.ids == ["sub-54776", "sub-54777"]
    matrix = ub.locus.to_matrices(mice.values[1])
    np.testing.assert_array_equal(matrix[*lines[:, :2].T.astype(int)], lines[:, 2])
    assert matrix.sum() == 2 * lines[:, 2].sum()
