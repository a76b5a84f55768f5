import gzip

import numpy as np
import pytest
from bed_reader import to_bed

import unbraid as ub
from tests.figures import drawn, texts
from unbraid_compute.formats import genotypes

IDS = [f"{number:03}" for number in range(30)]
NAMES = [f"rs_{number}" for number in range(8)]


@pytest.fixture
def calls():
    values = np.random.default_rng(0).binomial(2, 0.4, (30, 8)).astype(float)
    values[3, 1] = np.nan
    return values


def write_bed(stem, calls, ids=IDS, names=NAMES, **more):
    size = len(names)
    properties = {
        "iid": ids,
        "sid": names,
        "chromosome": ["10", "2"] * (size // 2),
        "bp_position": range(100, 100 + size),
        "allele_1": ["A"] * size,
        "allele_2": ["G"] * size,
    }
    to_bed(f"{stem}.bed", calls.copy(), properties=properties | more)
    return stem.with_name(f"{stem.name}.bed")


def raw_text(calls, allele="A", separator=" "):
    lines = [["FID", "IID", "PAT", "MAT", "SEX", "PHENOTYPE", *(f"{n}_{allele}" for n in NAMES)]]
    for person, row in zip(IDS, calls, strict=True):
        counts = ["NA" if np.isnan(count) else f"{count:g}" for count in row]
        lines.append(["0", person, "0", "0", "0", "-9", *counts])
    return "".join(separator.join(line) + "\n" for line in lines)


def imputed(calls):
    return np.where(np.isnan(calls), np.nanmean(calls, axis=0), calls).astype(np.float32)


def test_bed_and_raw_give_the_same_dataset(tmp_path, calls):
    bed = ub.genotypes(write_bed(tmp_path / "study.v1", calls)).load()
    (tmp_path / "study.v1.raw").write_text(raw_text(calls))
    raw = ub.genotypes(tmp_path / "study.v1.raw").load()
    np.testing.assert_array_equal(bed.values, imputed(calls))
    np.testing.assert_array_equal(raw.values, bed.values)
    assert raw.layout == bed.layout == ub.genotypes(tmp_path / "study.v1").load().layout
    assert bed.rows.ids == IDS
    assert (bed.columns.names, bed.columns.counted_alleles) == (NAMES, ["A"] * 8)
    assert bed.layout.counts["imputed_calls"] == 1


@pytest.mark.parametrize(
    ("name", "encode"),
    [
        ("a.raw", lambda calls: raw_text(calls, "A(/G)").encode()),
        ("a.raw", lambda calls: ("#" + raw_text(calls, separator="\t")).encode()),
        ("a.raw", lambda calls: (raw_text(calls) + "\n").replace("\n", "\r\n").encode("utf-8-sig")),
        ("a.raw.gz", lambda calls: gzip.compress(raw_text(calls).encode())),
    ],
)
def test_raw_files_as_they_are_saved(tmp_path, calls, name, encode):
    (tmp_path / name).write_bytes(encode(calls))
    found = ub.genotypes(tmp_path / name).load()
    np.testing.assert_array_equal(found.values, imputed(calls))
    assert (found.columns.names, found.columns.counted_alleles) == (NAMES, ["A"] * 8)
    assert found.columns.positions is None


def test_a_raw_file_keeps_the_allele_that_it_counts(tmp_path, calls):
    bed = ub.genotypes(write_bed(tmp_path / "a", calls)).load().columns
    (tmp_path / "a.raw").write_text(raw_text(2 - calls, "G"))
    raw = ub.genotypes(tmp_path / "a.raw").load().columns
    assert (raw.counted_alleles, raw.other_alleles) == (["G"] * 8, ["A"] * 8)
    assert raw.positions == bed.positions
    assert (bed.locate(raw) == -1).all()
    assert bed.locate(bed.take(np.array([5, 0]))).tolist() == [1, -1, -1, -1, -1, 0, -1, -1]


@pytest.mark.parametrize("calls_per_task", [8, 56, 2**25])
def test_filters_count_what_they_leave_out(tmp_path, calls, monkeypatch, calls_per_task):
    monkeypatch.setattr(genotypes, "CALLS_PER_TASK", calls_per_task)
    calls[:5, 2], calls[:, 4], calls[:, 5], calls[0, 5], calls[9, 1:] = np.nan, 1, 2, 1, np.nan
    found = ub.genotypes(write_bed(tmp_path / "a", calls), min_maf=0.05).load()
    assert list(found.layout.counts.values()) == [1] * 5
    assert "009" in found.layout.notes[0] and "009" not in found.rows.ids
    assert found.columns.names == [NAMES[i] for i in (0, 1, 3, 6, 7)]
    np.testing.assert_array_equal(found.values, imputed(np.delete(calls, 9, 0)[:, [0, 1, 3, 6, 7]]))


def test_chromosome_files_are_joined_by_subject(tmp_path, calls):
    write_bed(tmp_path / "chr1", calls[:, :4], names=NAMES[:4])
    write_bed(tmp_path / "chr2", calls[::-1, 4:], IDS[::-1], NAMES[4:])
    found = ub.genotypes(tmp_path / "chr*").load()
    np.testing.assert_array_equal(found.values, imputed(calls))
    assert found.columns.names == NAMES
    write_bed(tmp_path / "chr2", calls[1:, 4:], IDS[1:], NAMES[4:])
    with pytest.raises(ub.InvalidInput, match="another file lacks: 000"):
        ub.genotypes(tmp_path / "chr*.bed").load()
    write_bed(tmp_path / "chr2", calls)
    with pytest.raises(ub.InvalidInput, match="Give each SNP once"):
        ub.genotypes(tmp_path / "chr*.bed").load()


def test_individual_ids_that_repeat_take_their_family(tmp_path, calls):
    path = write_bed(tmp_path / "a", calls, ["1"] * 30, fid=IDS)
    assert ub.genotypes(path).load().rows.ids[:2] == ["000_1", "001_1"]
    with pytest.raises(ub.InvalidInput, match="same subject twice"):
        ub.genotypes(write_bed(tmp_path / "a", calls, ["1"] * 30)).load()


@pytest.mark.parametrize(
    ("suffix", "spoil", "message"),
    [
        (".fam", None, "needs a.fam"),
        (".bed", lambda data: data[:-1], "has 66 bytes"),
        (".bed", lambda data: b"chr1\t10\t20\n", "cannot be read as PLINK"),
        (".bim", lambda data: data.split(b"\n", 1)[1], "7 SNPs of a.bim"),
        (".fam", lambda data: data.split(b"\n", 1)[1], "more than the 29 subjects"),
        (".fam", lambda data: b"0 1\n" + data, "line 1: there are 2 fields"),
        (".bim", lambda data: b"", "a.bim is empty"),
    ],
)
def test_a_broken_file_set_is_refused(tmp_path, calls, suffix, spoil, message):
    path = write_bed(tmp_path / "a", calls)
    if spoil:
        path.with_suffix(suffix).write_bytes(spoil(path.with_suffix(suffix).read_bytes()))
    else:
        path.with_suffix(suffix).unlink()
    with pytest.raises(ub.InvalidInput, match=message):
        ub.genotypes(path).load()


def test_other_codes_for_a_missing_call_are_refused(tmp_path, calls):
    calls[3, 1] = -9
    (tmp_path / "a.raw").write_text(raw_text(calls))
    with pytest.raises(ub.InvalidInput, match=r"line 5, column rs_1_A.*not an allele count"):
        ub.genotypes(tmp_path / "a.raw").load()


def test_manhattan_plot_orders_chromosomes_and_names_the_peak(tmp_path, calls):
    path = write_bed(tmp_path / "a", calls, names=[*NAMES[:7], "$x^{$"])
    shown = texts(drawn(ub.genotypes(path).load().columns, -np.arange(8.0)))
    assert shown[shown.index("Chromosome") - 2 :][:2] == ["2", "10"]
    assert shown[shown.index("|Weight|") + 1] == "$x^{$"


def test_real_bed_and_raw_agree(real_data):
    bed, raw = (ub.genotypes(real_data / f"genetics/chr1.{end}").load() for end in ("bed", "raw"))
    np.testing.assert_array_equal(bed.values, raw.values)
    assert bed.layout == raw.layout
    hapmap = ub.genotypes(real_data / "genetics/HM3_thinned_autosomal_overlap.bed").load()
    assert hapmap.layout.counts["imputed_calls"] > 0
    assert np.isfinite(hapmap.values).all()
