"""Saved results, their reports, and running them again."""

import base64
import csv
import io
import json
import re
import shutil
import weakref
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import unbraid as ub
from tests.truth import assert_identical
from unbraid_compute.data.columns.variables import Variables
from unbraid_compute.data.dataset import Layout
from unbraid_compute.data.rows import Rows
from unbraid_compute.formats.csv_out import write_csv
from unbraid_compute.formats.png_out import png_of
from unbraid_compute.methods import SPECS
from unbraid_compute.results import export, saved_arrays
from unbraid_compute.results.filenames import file_stems

FORMAT_1 = Path(__file__).parent / "saved_format_1"
IDS = ["=1+1", "<script>alert(1)</script>", "$a_{$", "007", "a,b", "é"]


@pytest.fixture
def dataset():
    rng = np.random.default_rng(0)
    values = rng.standard_normal((6, 2)) @ rng.laplace(size=(2, 200))
    columns = Variables(count=200, names=[f"<b>{index}" for index in range(200)])
    layout = Layout(rows=Rows.of_subjects(IDS), columns=columns, notes=["<i>a note"])
    return ub.Dataset(values + 0.01 * rng.standard_normal(values.shape), layout)


@pytest.fixture
def result(dataset):
    return ub.run(ub.ICA(components=2), dataset, seed=5)


def test_the_page_stands_alone_and_says_how_it_was_made(result):
    page = result.report()
    assert re.findall(r'(?:src|href)="(?!data:image/png|#)', page) == []
    assert not re.search("<script|<link|<b>[0-9]|<i>a|url\\(", page)
    for part in ("6 subjects", "components = 2", "seed was 5", "Sejnowski", "&lt;i&gt;a note"):
        assert part in page
    assert result.provenance["inputs"]["data"]["hash"] in page


def test_figure_files_are_those_of_the_page(result, tmp_path):
    result.save(tmp_path, svg=True)
    png = (tmp_path / "figures" / "components_0.png").read_bytes()
    assert base64.b64encode(png).decode() in (tmp_path / "report.html").read_text("utf-8")
    assert "<svg" in (tmp_path / "figures" / "components_0.svg").read_text("utf-8")
    result.save(tmp_path)
    assert export.files_in(tmp_path / "figures") == ["components_0.png"]


def test_png_has_the_pixels_that_matplotlib_saves(result):
    figure, theirs = result.plot(), io.BytesIO()
    figure.savefig(theirs, dpi=200)
    ours = Image.open(io.BytesIO(png_of(figure, 200)))
    np.testing.assert_array_equal(ours, Image.open(theirs))
    assert ours.info["dpi"] == pytest.approx((200, 200), abs=0.1)


def test_notebooks_show_results_and_figures(result):
    fragment = result._repr_html_()
    assert "<img" in fragment and "loadings" in fragment and "<i>" not in fragment
    assert result.plot()._repr_png_()[0].startswith(b"\x89PNG")
    assert result.plot(components=[1]).get_figheight() == result.plot().get_figheight() / 2
    assert isinstance(result["components"], pd.DataFrame)
    with pytest.raises(ub.InvalidInput, match="components_0"):
        result.plot("nothing")
    with pytest.raises(ub.InvalidInput, match="0 to 1"):
        result.plot(components=[2])


def test_ids_stay_text_and_numbers_exact_in_tables(result, tmp_path):
    table = pd.read_csv(result.save(tmp_path) / "loadings.csv", dtype=str)
    assert table.id.tolist() == ["'=1+1", *IDS[1:]]
    np.testing.assert_array_equal(table.iloc[:, 1:].to_numpy(float), result["loadings"])


@given(st.lists(st.tuples(st.text(), st.floats(width=32), st.floats(), st.integers()), min_size=1))
def test_any_cells_read_back(tmp_path_factory, rows):
    path = tmp_path_factory.getbasetemp() / "cells.csv"
    names, singles, doubles, wholes = map(list, zip(*rows, strict=True))
    write_csv(path, {"a": names, "b": np.float32(singles), "c": doubles, "d": wholes})
    with path.open(newline="", encoding="utf-8") as file:
        _, *found = csv.reader(file)
    for (name, single, double, whole), cells in zip(rows, found, strict=True):
        assert cells[0] in (name, f"'{name}") and not cells[0].startswith(tuple("=+-@"))
        numbers = np.float32(cells[1] or "nan"), float(cells[2] or "nan"), int(cells[3])
        np.testing.assert_equal(numbers, (single, double, whole))


def test_whole_numbers_of_any_size_keep_their_digits(tmp_path):
    write_csv(tmp_path / "a.csv", {"n": [-1, 2**63 + 1], "x": [None, True]})
    assert (tmp_path / "a.csv").read_text() == f"n,x\n-1,\n{2**63 + 1},True\n"


def test_added_tables_and_maps_are_saved(result, tmp_path):
    result["my_tests"] = pd.DataFrame({"p": [0.125, np.nan], "who": ["a", pd.NA]})
    result["strong"] = result.thresholded(2)
    assert_identical(result, ub.load(result.save(tmp_path)))
    assert "My tests" in (tmp_path / "report.html").read_text("utf-8")
    assert {"my_tests.csv", "strong.csv"} <= set(export.files_in(tmp_path))
    with pytest.raises(ub.InvalidInput, match="did not use"):
        result["sources"] = result.zscores()


def test_names_neither_escape_nor_collide(result, tmp_path):
    names = ["../out", "/top", "a/../../b", "A/x", "a/x", "a.b", "a_b", "report.html/x", "CON", ""]
    names += ["arrays/sources", "figures/components_0", "..\\up", "x" * 300, "x" * 301, "a/" * 3000]
    for index, name in enumerate(names):
        result.arrays[name], result.dimensions[name] = np.full(6, index), ["row"]
    result.table_columns["Loadings"] = {"n": [1]}
    folder = result.save(tmp_path / "deep" / "result")
    assert_identical(result, ub.load(folder))
    files = export.files_in(tmp_path)
    assert all(name.startswith("deep/result/") for name in files)
    assert len({name.casefold() for name in files}) == len(files)
    assert sum(name.endswith(".csv") for name in files) == len(names) + 7


@given(st.lists(st.text("aA./\\~2 é\0", max_size=5)))
def test_stems_are_distinct_and_relative(names):
    stems = file_stems(names)
    assert len({stem.casefold() for stem in stems}) == len(names)
    assert all(re.fullmatch(r"[\w~-]+(/[\w~-]+)*", stem) for stem in stems)


def test_saving_again_replaces_only_the_earlier_result(result, tmp_path):
    folder, outside = tmp_path / "result", tmp_path / "outside.txt"
    outside.write_text("mine")
    more = replace(
        result,
        arrays=result.arrays | {"old/x": np.ones(6)},
        dimensions=result.dimensions | {"old/x": ["row"]},
    )
    (more.save(folder) / "notes.txt").write_text("mine")
    listing = folder / export.LISTING
    listing.write_text(json.dumps([*json.loads(listing.read_text()), "../outside.txt"]))
    result.save(folder)
    assert outside.exists() and (folder / "notes.txt").exists() and not (folder / "old").exists()


def test_a_users_file_is_never_overwritten(result, tmp_path):
    (tmp_path / "loadings.csv").write_text("mine")
    with pytest.raises(ub.InvalidInput, match=r"loadings\.csv exists"):
        result.save(tmp_path)
    assert export.files_in(tmp_path) == ["loadings.csv"]


def test_load_trusts_neither_names_nor_files(result, tmp_path):
    folder = result.save(tmp_path / "result")
    text = (folder / "result.json").read_text("utf-8")
    shutil.copy(folder / "arrays" / "sources.npy", tmp_path / "other.npy")
    (folder / "result.json").write_text(text.replace('"sources"', '"../../other"'), "utf-8")
    with pytest.raises(ub.InvalidInput, match="is missing"):
        ub.load(folder)
    (folder / "result.json").write_text(text, "utf-8")
    np.save(folder / "arrays" / "sources.npy", np.ones(3))
    with pytest.raises(ub.InvalidInput, match="not the array"):
        ub.load(folder)
    np.save(folder / "arrays" / "sources.npy", np.array([{}]))
    with pytest.raises(ub.InvalidInput, match="cannot be read"):
        ub.load(folder)


def test_stored_arrays_are_never_all_held(result, tmp_path, monkeypatch):
    reads, most_held = [], 0

    class Stored:
        def __init__(self, values):
            self.values, self.shape, self.dtype = values, values.shape, values.dtype

        def __getitem__(self, index):
            nonlocal most_held
            reads.append(weakref.ref(part := self.values[index].copy()))
            most_held = max(most_held, sum(read().size for read in reads if read() is not None))
            return part

        def __array__(self, dtype=None, copy=None):
            return self[...]

    monkeypatch.setattr(saved_arrays, "SLAB_BYTES", 2000)
    for index in range(20):
        result[f"subject_{index}"] = result["sources"] + index
    result.arrays["all"] = np.stack([result["sources"]] * 20)
    result.dimensions["all"] = ["subject", "component", "column"]
    lazy = replace(result, arrays={name: Stored(array) for name, array in result.arrays.items()})
    assert_identical(result, ub.load(lazy.save(tmp_path)))
    assert most_held <= 2 * result["sources"].size
    assert all(isinstance(array, Stored) for array in lazy.arrays.values())


def test_large_results_load_when_used_and_notice_a_change(result, tmp_path, monkeypatch):
    monkeypatch.setattr(export, "LOADED_BYTES", 0)
    loaded = ub.load(result.save(tmp_path))
    np.testing.assert_array_equal(loaded.arrays["sources"][1], result["sources"][1])
    assert_identical(result, ub.load(loaded.save(tmp_path)))
    with pytest.raises(ub.InvalidInput, match="has changed"):
        loaded["sources"]


def test_a_result_saved_in_format_1_keeps_opening(tmp_path):
    old = ub.load(FORMAT_1)
    assert old.spec.components == 2
    assert old.layouts["data"].rows.ids == ["007", "sub-b", "c", "d"]
    assert old.peaks(most=1)[["x", "y", "z"]].to_numpy().tolist() == [[-4, -2, 0], [2, 4, 2]]
    assert_identical(old, ub.load(old.save(tmp_path)))


def test_a_plan_is_described_and_rerun(dataset):
    first = ub.run(ub.ICA(), dataset, grid={"components": [2, 3]}, reruns=3)
    again = first.rerun(dataset)
    assert_identical(first, again)
    assert again.provenance == first.provenance
    for part in ("combination of components = [2, 3]", "run 3 times", "Himberg"):
        assert part in first.report()


def test_provenance_reruns_a_saved_result(dataset, tmp_path):
    confounds = np.arange(6.0)[:, None] ** 2
    first = ub.run(ub.ICA(components=2), dataset, seed=5, confounds=confounds)
    saved = ub.load(first.save(tmp_path))
    assert_identical(first, saved.rerun(dataset, confounds=confounds))
    with pytest.raises(ub.InvalidInput, match="inputs were: data, confounds"):
        saved.rerun(dataset)
    with pytest.raises(ub.InvalidInput, match=r"^confounds is not .* values differ"):
        saved.rerun(dataset, confounds=confounds + 1)
    with pytest.raises(ub.InvalidInput, match=r"^data is not .*\(6, 100\)"):
        saved.rerun(dataset.values[:, :100], confounds=confounds)


@pytest.mark.parametrize("method", sorted(SPECS))
def test_every_method_displays_itself_and_reruns(method):
    simulation = SPECS[method].solver_class().simulate(0)
    first = ub.run(simulation.spec, simulation.data, seed=2)
    assert "<img" in first._repr_html_()
    for name in (name for name in first.arrays if name.rpartition("/")[2] == "sources"):
        strongest = first.peaks(0, most=1, of=name).z_score.abs()
        np.testing.assert_allclose(strongest, np.abs(first.zscores(name)).max(axis=1))
        matches = first.match(first, of=name)
        assert matches.component.equals(matches.template)
    assert_identical(first, first.rerun(simulation.data))
