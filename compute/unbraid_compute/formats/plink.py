"""One PLINK file set: `.bed` with `.bim` and `.fam`, or the text of `--recode A`."""

import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from bed_reader import open_bed

from unbraid_compute import limits
from unbraid_compute.data.columns.snps import Snps
from unbraid_compute.data.listing import listed
from unbraid_compute.data.matrix import Stacked
from unbraid_compute.data.rows import Rows
from unbraid_compute.errors import InvalidInput
from unbraid_compute.formats.tables import Table, read_table
from unbraid_compute.sources.base import parsing
from unbraid_compute.sources.genotypes import beside, is_bed

PEDIGREE = ("FID", "IID", "SID", "PAT", "MAT", "SEX", "PHENOTYPE")
COUNTED = re.compile(r"(?P<name>.+)_(?P<counted>[^_(]+)(?:\(/(?P<other>.*)\))?")
"""A column of a `.raw` file: rs123_A, or with the other allele rs123_A(/G)."""


@dataclass(frozen=True)
class FileSet:
    rows: Rows
    snps: Snps
    notes: list[str]
    parsed: Stacked | None
    """The calls of a text file, which is parsed only once."""


def open_set(path: Path) -> FileSet:
    if path.suffix in (".pgen", ".ped", ".vcf", ".bgen"):
        raise InvalidInput(f"{path.name} is neither .bed nor .raw. Convert it: plink --make-bed.")
    return _open_bed(path) if is_bed(path) else _open_raw(path)


def read_bed(path: Path, shape: tuple[int, int], subjects: np.ndarray) -> np.ndarray:
    """Counts of the `.bim` file's first allele (subjects x SNPs), NaN where a call is missing."""
    with parsing(path, "PLINK genotypes"), open_bed(path, *shape, num_threads=1) as file:
        return file.read(np.s_[subjects, :], dtype="float32", order="C")


def _open_bed(path: Path) -> FileSet:
    fam, bim = beside(path, ".fam"), beside(path, ".bim")
    for needed in (fam, bim):
        if not needed.exists():
            raise InvalidInput(f"{path.name} needs {needed.name} beside it.")
    families, people, *_ = _fields(fam)
    rows, notes = _subjects(families, people, fam.name)
    snps = _read_bim(bim)
    limits.check_decoded_size(path.name, 4 * rows.count * snps.count)
    with parsing(path, "PLINK genotypes"), open_bed(path, rows.count, snps.count) as file:
        records, each = (
            (snps.count, rows.count) if file.major == "SNP" else (rows.count, snps.count)
        )
    if (size := path.stat().st_size) != (expected := 3 + records * -(-each // 4)):
        raise InvalidInput(
            f"{path.name} has {size:,} bytes, but the {rows.count:,} subjects of {fam.name} and "
            f"{snps.count:,} SNPs of {bim.name} take {expected:,}. Use three files that PLINK "
            "wrote together."
        )
    if each % 4:
        # The size hides up to three lost lines, but PLINK fills each record's spare bits with 0.
        ends = np.memmap(path, np.uint8, "r", 3).reshape(records, -1)[:1000, -1]
        if (ends >> 2 * (each % 4)).any():
            what = f"subjects of {fam.name}" if file.major == "SNP" else f"SNPs of {bim.name}"
            raise InvalidInput(
                f"{path.name} holds more than the {each:,} {what}. Do not delete lines from that "
                "file; use PLINK's --remove or --exclude."
            )
    return FileSet(rows, snps, notes, None)


def _fields(path: Path) -> list[list[str]]:
    """The six columns of a `.fam` or `.bim` file."""
    with parsing(path, "PLINK text"):
        text = path.read_text("utf-8-sig")
    for number, width in enumerate(map(len, map(str.split, text.splitlines())), 1):
        if width not in (0, 6):
            raise InvalidInput(
                f"{path.name}, line {number}: there are {width} fields, where PLINK writes 6."
            )
    if not (cells := text.split()):
        raise InvalidInput(f"{path.name} is empty.")
    return [cells[column::6] for column in range(6)]


def _read_bim(path: Path) -> Snps:
    chromosomes, names, _, positions, counted, other = _fields(path)
    with parsing(path, "a PLINK list of variants"):
        places = [int(float(position)) for position in positions]
    return Snps(
        count=len(names),
        names=names,
        counted_alleles=counted,
        other_alleles=other,
        chromosomes=chromosomes,
        positions=places,
    )


def _subjects(families: list[str], people: list[str], name: str) -> tuple[Rows, list[str]]:
    """PLINK tells subjects apart by family and individual ID. The second is used if it will do."""
    if len(set(people)) == len(people):
        return Rows.of_subjects(people), []
    ids = [f"{family}_{person}" for family, person in zip(families, people, strict=True)]
    if twice := [person for person, times in Counter(ids).items() if times > 1]:
        raise InvalidInput(f"{name} has the same subject twice: {listed(twice)}.")
    note = f"Individual IDs repeat in {name}, so subjects are named FID_IID, such as {ids[0]}."
    return Rows.of_subjects(ids), [note]


def _open_raw(path: Path) -> FileSet:
    table = read_table(path, header=True)
    header = [name.removeprefix("#") for name in table.names or []]
    if "IID" not in header:
        raise InvalidInput(f"{path.name} has no column IID. Write it with plink --recode A.")
    people = table.text(header.index("IID"))
    families = table.text(header.index("FID")) if "FID" in header else ["0"] * len(people)
    rows, notes = _subjects(families, people, path.name)
    columns = [
        column
        for column, name in enumerate(header)
        if name and name not in PEDIGREE and not name.endswith("_HET")
    ]
    snps, calls = _named_snps(table, columns), table.numbers(columns)
    for row, index in np.argwhere((calls < 0) | (calls > 2))[:1]:
        table.refuse(row, columns[index], "is not an allele count from 0 to 2, nor NA")
    if (bim := beside(path, ".bim")).exists():
        if placed := _placed(snps, _read_bim(bim)):
            snps = placed
        else:
            notes.append(f"{bim.name} does not list the SNPs of {path.name}, so it was not used.")
    return FileSet(rows, snps, [*table.notes, *notes], Stacked([calls.astype(np.float32)]))


def _named_snps(table: Table, columns: list[int]) -> Snps:
    if not columns:
        raise InvalidInput(f"{table.name} has no SNPs.")
    found = []
    for label in map(table.label, columns):
        if not (parts := COUNTED.fullmatch(label)):
            raise InvalidInput(
                f"{table.name}: column {label[:60]} does not name a SNP and its counted allele, as "
                "rs123_A does. Write the file with plink --recode A."
            )
        found.append(parts)
    others = [parts["other"] for parts in found]
    return Snps(
        count=len(found),
        names=[parts["name"] for parts in found],
        counted_alleles=[parts["counted"] for parts in found],
        other_alleles=others if all(others) else None,
    )


def _placed(snps: Snps, listing: Snps) -> Snps | None:
    """`snps` with what a `.bim` file knows of them, if it has each one's name and allele."""
    if listing.names != snps.names:
        times = Counter(listing.names)
        index = {name: place for place, name in enumerate(listing.names) if times[name] == 1}
        if not index.keys() >= set(snps.names):
            return None
        listing = listing.take(np.array([index[name] for name in snps.names]))
    assert listing.other_alleles
    others = []
    for counted, *pair in zip(
        snps.counted_alleles, listing.counted_alleles, listing.other_alleles, strict=True
    ):
        if counted not in pair:
            return None
        others.append(pair[counted == pair[0]])
    return listing.model_copy(
        update={"counted_alleles": snps.counted_alleles, "other_alleles": others}
    )
