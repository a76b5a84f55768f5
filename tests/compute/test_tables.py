import gzip

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import unbraid as ub
from unbraid_compute.data.join import join_rows
from unbraid_compute.formats import records, tables
from unbraid_compute.formats.csv_out import write_csv
from unbraid_compute.formats.tables import read_table
from unbraid_compute.sources.reading import describe

CLEAN = "subject,group,age,volume\n007,control,21,1200.5\n010,patient,34,-0.25\n9,control,28,3\n"
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
VALUES = [[0, 21, 1200.5], [1, 34, -0.25], [0, 28, 3]]


@pytest.fixture
def saved(tmp_path):
    def save(content, name="table.csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


@pytest.fixture
def load(saved):
    return lambda content, **options: ub.table(saved(content), **options).load()


def assert_clean(data):
    assert data.rows.ids == ["007", "010", "9"]
    assert data.columns.names == ["group", "age", "volume"]
    assert data.columns.levels == {"group": ["control", "patient"]}
    assert_array_equal(data.values, VALUES)


FORMS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "aligned": CLEAN.replace(",", " \t  "),
    "decimal commas": GERMAN,
    "thousands points": GERMAN.replace("1200,5", "1.200,5"),
    "thousands spaces": GERMAN.replace("1200,5", "1\u00a0200,5"),
    "thousands commas": CLEAN.replace("1200.5", '"1,200.5"'),
    "minus sign": CLEAN.replace("-", "\u2212"),
    "byte-order mark": "\ufeff" + CLEAN,
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "spaces": CLEAN.replace(",", " , "),
    "empty rows": CLEAN.replace("\n", "\n\n  \n,,,\n"),
    "empty columns": "".join(f",{line},\n" for line in CLEAN.splitlines()),
    "title": "Study of 2024\n\n" + CLEAN,
    "padded title": "Study,,,\nRows,3,,\n,,,\n" + CLEAN,
    "groups above names": ",Person,,Scan\n" + CLEAN,
    "comments": "# made by a script\n" + CLEAN + "# the end\n",
    "header in a comment": "# " + CLEAN,
    "stated separator": "sep=;\n" + GERMAN,
    "quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    "unnamed IDs": CLEAN.replace("subject", ""),
    "R's row names": CLEAN.replace("subject,", "").replace(",", " "),
    "pandas' index": "".join(
        f"{n - 1 if n else ''},{line}\n" for n, line in enumerate(CLEAN.splitlines())
    ),
    "repeated header": CLEAN.replace("9,", "subject,group,age,volume\n9,"),
    "totals": CLEAN + "Mean,,27.7,401.1\n",
    "letter case": CLEAN.replace("9,control", "9,Control."),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_table_as_people_save_it_is_the_clean_table(load, form):
    assert_clean(load(FORMS[form]))


def test_gzipped_text(saved):
    assert_clean(describe(saved(gzip.compress(CLEAN.encode()), "table.csv.gz")).load())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_accents_survive_each_encoding(load, encoding):
    data = load("id,größe\nMüller,1\nMöller,2\n".encode(encoding))
    assert (data.rows.ids, data.columns.names) == (["Müller", "Möller"], ["größe"])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("id,age\n", "no rows"),
        (bytes(range(256)), "is not text"),
        (CLEAN.replace("34", "about 34"), "line 3, column age: 'about 34' is not a number"),
        (CLEAN.replace("34", "3_4"), "'3_4' is not a number"),
        (CLEAN.replace("34", "inf"), "line 3, column age: 'inf' is not finite"),
        ("#DIV/0!,2.5\n1.5,2\n3,4.5\n", "line 1, column 1"),
        (CLEAN.replace(",34", ""), "line 3: there are 3 cells"),
        (CLEAN.replace(",34", ",34,5"), "line 3: there are 5 cells"),
        ("id;count\na;1,200\nb;3,400\n", "decimal mark or a thousands mark"),
        ("id;count;score\na;1.200;0,5\nb;3.400;1,5\n", "decimal mark or a thousands mark"),
        ("id;score\na;0.5\nb;0,5\n", "decimal mark or a thousands mark"),
        (CLEAN.replace("010", "007"), "lines 2 and 3 have the same ID, '007'"),
        (CLEAN.replace("010", ""), "line 3, column subject: '' is no ID"),
        (CLEAN.replace("010", "1.23457E+19"), "lost digits"),
        ("id,age,age\na,1,2\nb,3,4\n", "several columns named age"),
        ("id,sex\na,F\nb,f\nc,F\n", "'f' may or may not mean 'F'"),
        ("id,size\n" + "".join(f"s{n},{n} mm\n" for n in range(8)), "'0 mm' is not a number"),
    ],
)
def test_a_table_in_doubt_gets_a_message_that_names_the_cause(load, content, message):
    with pytest.raises(ub.InvalidInput, match=message):
        load(content)


@pytest.mark.parametrize(
    ("content", "ids", "names"),
    [
        ("id,x\n12345678901234567890,1\n12345678901234567891,2\n", None, ["x"]),
        ("code,x\n007,1\n008,2\n", ["007", "008"], ["x"]),
        ("RID,x\n7.0,1\n8.0,2\n", ["7", "8"], ["x"]),
        ("name,x\nann,1\nbob,2\n", ["ann", "bob"], ["x"]),
        ("x,participant_id\n1,sub-b\n2,sub-a\n", ["sub-b", "sub-a"], ["x"]),
        ("#FID\tIID\tx\nf\tb\t1\nf\ta\t2\n", ["b", "a"], ["x"]),
        ("#,id,x\n1,b,1.5\n2,a,2.5\n", ["b", "a"], ["#", "x"]),
        ("5 5 0.1\n3 3 0.2\n4 4 0.3\n", ["5", "3", "4"], None),
        ("sub-1,case\nsub-2,control\nsub-3,control\n", ["sub-1", "sub-2", "sub-3"], ["2"]),
        ("id,10,20\na,1,2\nb,3,4\n", ["a", "b"], ["10", "20"]),
    ],
)
def test_ids_are_found_and_stay_strings(load, content, ids, names):
    data = load(content)
    assert data.rows.ids == (ids or ["12345678901234567890", "12345678901234567891"])
    assert data.columns.names == names


@pytest.mark.parametrize(
    "content", [",x\n0,1.5\n1,2.5\n", "group,x\na,1\na,2\nb,3\n", "age,x\n21,1\n34,2\n", "1,2\n3,4"]
)
def test_counters_categories_and_measures_are_no_ids(load, content):
    assert load(content).rows.ids is None


def test_tables_in_different_orders_join_by_id_whatever_the_bids_prefix(load):
    first = load("id,x\nsub-01,1\nsub-02,2\nsub-03,3\n")
    second = load("IID,y\n03,30\n04,40\n01,10\n")
    join = join_rows({"first": first.rows, "second": second.rows})
    assert_array_equal(second.values[join.positions["second"]], [[10], [30]])
    assert join.unmatched == {"first": ["sub-02"], "second": ["04"]}


def test_text_that_looks_like_a_formula_or_markup_comes_back_as_it_was(tmp_path):
    ids = ["=1+1", "<script>", "-a"]
    write_csv(tmp_path / "out.csv", {"id": ids, "x": [1, 2, 3]})
    assert ub.table(tmp_path / "out.csv").load().rows.ids == ids


def test_columns_are_chosen_by_name_pattern_or_position(load):
    text = "id,trans_x,trans_y,Site No,rot_x\na,1,2,3,4\nb,5,6,1,8\n"
    data = load(text, columns=["site_no", "trans_*", 5], exclude="trans_y", categorical="Site No")
    assert data.columns.names == ["Site No", "trans_x", "rot_x"]
    assert data.columns.levels == {"Site No": ["1", "3"]}
    assert_array_equal(data.values, [[1, 1, 4], [0, 5, 8]])
    assert data.layout.counts == {"dropped_columns": 1}
    with pytest.raises(ub.InvalidInput, match=r"columns: .* no column 'age'. It has id, trans_x"):
        load(text, columns="age")


def test_free_text_and_empty_columns_are_left_out_with_a_note(load):
    lines = [f"s{n},{n + 10}.03.2024,{45361 + n},,{n}\n" for n in range(12)]
    data = load("id,seen,scan_date,none,x\n" + "".join(lines))
    assert data.columns.names == ["x"]
    assert "Columns with dates or free text were left out: scan_date, seen." in data.layout.notes
    assert "Columns with no values were left out: none." in data.layout.notes


@pytest.mark.parametrize(
    ("how", "values"),
    [
        ("keep", [[1, 1], [np.nan, 1], [3, np.nan], [8, 0]]),
        ("mean", [[1, 1], [4, 1], [3, 1], [8, 0]]),
        ("zero", [[1, 1], [0, 1], [3, 1], [8, 0]]),
        ("drop", [[1, 1], [8, 0]]),
    ],
)
def test_missing_values(load, how, values):
    data = load("id,x,sex\na,1,M\nb,-999.0,M\nc,3,n/a\nd,8,F\n", missing=how, missing_codes=-999)
    assert_array_equal(data.values, values)
    assert data.layout.counts["missing_values"] == 2
    assert data.rows.ids == (["a", "d"] if how == "drop" else list("abcd"))


def test_minus_nine_is_missing_only_in_plinks_tables(load):
    assert np.isnan(load("FID IID y\n1 1 -9\n2 2 5\n").values[0, 0])
    assert load("id y\n1 -9\n2 5\n").values[0, 0] == -9


def test_fmriprep_confounds_of_several_runs(saved):
    head = "csf\tframewise_displacement\tmotion_outlier00\n"
    first = saved(head + "1.5\tn/a\t0\n2.5\t0.2\t1\n3.5\t0.4\t0\n", "run-1.tsv")
    second = saved("framewise_displacement\tcsf\nn/a\t4.5\n0.7\t5.5\n", "run-2.tsv")
    data = ub.table([first, second]).load()
    assert [(run.name, run.length) for run in data.rows.runs] == [("run-1", 3), ("run-2", 2)]
    assert_allclose(data.values.T, [[1.5, 2.5, 3.5, 4.5, 5.5], [0.3, 0.2, 0.4, 0.7, 0.7]])
    assert data.layout.counts == {"unshared_columns": 1}


def test_a_motion_file_keeps_its_first_row(saved):
    data = describe(saved("0  0  0  \n-1e-3  0.2  3  \n0.1  0.3  4  \n", "mc.par")).load()
    assert_array_equal(data.values, [[0, 0, 0], [-1e-3, 0.2, 3], [0.1, 0.3, 4]])


def test_one_table_per_subject_is_joined_by_its_labels(saved):
    first = saved(",run:,N1\n\nROI,size,fa\n0,9,0.9\n1,10,0.1\n2,20,0.2\n", "007.csv")
    second = saved("ROI,fa,size\n2,0.4,40\n0,0.9,9\n", "008.csv")
    data = ub.table([first, second], columns="fa", exclude=0).load()
    assert (data.rows.ids, data.columns.names) == (["007", "008"], ["fa_1", "fa_2"])
    assert_array_equal(data.values, [[0.1, 0.2], [np.nan, 0.4]])


def test_subjects_in_columns(load):
    data = load("gene,007,008\nA,1.5,2\nB,3,4\nC,5,6\n", transpose=True, header=True)
    assert (data.rows.ids, data.columns.names) == (["007", "008"], ["A", "B", "C"])
    assert_array_equal(data.values, [[1.5, 3, 5], [2, 4, 6]])


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
        for cell in sheet["B"]:
            cell.number_format = "000" if cell.value in (7, 10) else "General"
    book.save(path)
    return path


SHEET = [
    ["A title"],
    [],
    [None, "subject", "group", "age", "volume"],
    [None, 7, "control", 21, 1200.5],
    [None, 10, "patient", "34", -0.25],
    [None, 9, "control", 28.0, 3],
]


def test_a_workbook_with_a_title_a_margin_and_a_sheet_of_remarks(tmp_path):
    path = workbook(tmp_path / "book.xlsx", remarks=[["Read me"], ["first"]], data=SHEET)
    assert_clean(describe(path).load())


def test_a_choice_of_sheets_is_left_to_the_user(tmp_path):
    path = workbook(tmp_path / "book.xlsx", old=[[1, 2], [3, 4]], new=SHEET)
    with pytest.raises(ub.InvalidInput, match="several sheets: old, new"):
        ub.table(path).load()
    assert_clean(ub.table(path, sheet="new").load())


def test_limits_apply_to_the_decoded_table(saved, tmp_path, monkeypatch):
    monkeypatch.setattr(records, "TEXT_BYTES", 10_000)
    monkeypatch.setattr(records, "SHEET_BYTES", 10_000)
    for path in (
        saved(gzip.compress(b"0,0\n" * 10_000), "zeros.csv.gz"),
        workbook(tmp_path / "book.xlsx", data=SHEET),
    ):
        with pytest.raises(ub.InvalidInput, match="decodes to more than"):
            read_table(path)


def test_a_far_cell_does_not_make_a_huge_sheet(tmp_path, monkeypatch):
    monkeypatch.setattr(records, "CELLS", 10**5)
    book = openpyxl.Workbook()
    book.active["XFD1000"] = 1
    book.save(tmp_path / "far.xlsx")
    with pytest.raises(ub.InvalidInput, match="more than 100,000 cells"):
        read_table(tmp_path / "far.xlsx")


@pytest.mark.parametrize("separator", [",", "\t", " ", ";"])
@pytest.mark.parametrize(
    "late", ["0.5", ".5", "+07", "9" * 25, "1e999", "NA", "true", "[1]", "word", "1 2 3,;\t"]
)
def test_a_large_table_reads_as_a_small_one_would(saved, monkeypatch, separator, late):
    rows = [[f"{n:04d}", "ab"[n % 2], *map(str, np.arange(30) / 8 + n)] for n in range(100)]
    rows[90][20] = late
    lines = [["id", "group", *(f"v{n}" for n in range(30))], *rows[:50], [], *rows[50:]]
    path = saved("\n".join(map(separator.join, lines)))

    def outcome():
        try:
            data = ub.table(path).load()
        except ub.InvalidInput as error:
            return str(error)
        return data.layout, data.values.tobytes(), read_table(path).cells.tolist()

    large = outcome()
    monkeypatch.setattr(tables, "SMALL_CELLS", 10**9)
    assert large == outcome()


@given(
    st.integers(2, 30),
    st.integers(2, 300),
    st.sampled_from([(",", "."), ("\t", "."), (" ", "."), (";", ","), ("\t", ",")]),
    st.booleans(),
    st.booleans(),
)
def test_any_matrix_that_pandas_writes_comes_back_exactly(
    tmp_path_factory, rows, columns, marks, header, index
):
    values = np.random.default_rng(rows).normal(size=(rows, columns)) * 100
    path = tmp_path_factory.mktemp("matrix") / "matrix.txt"
    frame = pd.DataFrame(values, [f"s{row}" for row in range(rows)])
    frame.to_csv(path, sep=marks[0], decimal=marks[1], header=header, index=index)
    assert_array_equal(ub.table(path).load().values, values)


def test_a_frame_follows_the_rules_of_a_file(saved):
    frame = pd.read_csv(saved(CLEAN), dtype={"subject": str})
    for own in (frame, frame.set_index("subject"), frame.set_index("subject").rename_axis(None)):
        assert_clean(describe(own))
    assert ub.table(frame[frame.age > 25], columns="age").rows.ids == ["010", "9"]


def test_a_frames_own_types_are_kept():
    ids = [2**60 + 1, 2**60 + 2]
    site, age = pd.Categorical([3, 1]), pd.array([None, 4], "Int64")
    data = describe(pd.DataFrame({"id": ids, "site": site, "age": age}))
    assert data.rows.ids == [str(n) for n in ids]
    assert data.columns.levels == {"site": ["1", "3"]}
    assert_array_equal(data.values, [[1, np.nan], [0, 4]])
    bare = describe(pd.DataFrame(np.ones((4, 3), np.float32)))
    assert (bare.values.dtype, bare.columns.names, bare.rows.ids) == (np.float32, None, None)
    assert describe(pd.Series([1.5, 2.5], ["a", "b"], name="x")).rows.ids == ["a", "b"]


def test_real_tables(real_data):
    pheno = ub.table(real_data / "genetics/pheno.txt").load()
    assert (pheno.shape, pheno.rows.ids[0], pheno.values[0, 0]) == ((199, 1), "6960", 47)
    assert pheno.layout.counts == {"missing_values": 5}
    frontal = ub.table(real_data / "connectivity/frontal.csv").load()
    assert (frontal.shape, list(frontal.columns.levels)) == ((48, 381), ["Group", "Sex"])
    mice = ub.table(real_data / "mice/participants.csv").load()
    measures = ub.table(real_data / "mice/features/*.csv", columns="fa", exclude=0).load()
    assert (measures.shape, measures.values[0, 0]) == ((32, 332), 0.18444577)
    assert join_rows({"mice": mice.rows, "measures": measures.rows}).rows.count == 32
    assert ub.table(real_data / "fmri/haxby_25mm/*moest.txt").load().shape == (484, 6)
