"""Genotypes."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

from pydantic import Field

from unbraid_compute.data.dataset import Dataset
from unbraid_compute.errors import InvalidInput
from unbraid_compute.sources.base import Files, PathLike, Source, expand

BESIDE = (".bim", ".fam")


class Genotypes(Source):
    """PLINK genotypes as allele counts (subjects x SNPs). A missing call gets its SNP's mean."""

    kind: Literal["genotypes"] = "genotypes"
    files: Files
    """A `.bed` file with its `.bim` and `.fam` as companions, or a `.raw` file, whose positions
    come from a `.bim` of the same name if there is one. Several files, such as one per chromosome,
    hold different SNPs of the same subjects."""
    min_call_rate: float = Field(0.95, ge=0, le=1)
    """SNPs that are called in a smaller share of the subjects are left out."""
    min_maf: float = Field(0.01, ge=0, le=0.5)
    """SNPs whose minor allele is rarer are left out. So are those that do not vary."""
    min_subject_call_rate: float = Field(0.5, ge=0, le=1)
    """Subjects with a smaller share of the SNPs called are left out, before any SNP is."""

    file_fields: ClassVar[tuple[str, ...]] = ("files",)
    suffixes: ClassVar[tuple[str, ...]] = (".bed", ".raw", ".raw.gz")

    @classmethod
    def of_paths(cls, paths: list[Path], **options: Any) -> Self:
        files = [path for path in paths if path.suffix not in BESIDE]
        if not files:
            raise InvalidInput("files: give the .bed file. Its .bim and .fam are found beside it.")
        wanted = [
            beside(path, end) for path in files for end in (BESIDE if is_bed(path) else [".bim"])
        ]
        return cls(files=files, **{"companions": [p for p in wanted if p.exists()], **options})

    def read(self) -> Dataset:
        from unbraid_compute.formats.genotypes import read_genotypes

        return read_genotypes(self)


def genotypes(
    files: PathLike | Sequence[PathLike],
    *,
    min_call_rate: float = 0.95,
    min_maf: float = 0.01,
    min_subject_call_rate: float = 0.5,
) -> Genotypes:
    """Genotypes from a path, a glob pattern, a list, or a name without `.bed` as PLINK takes it.

    See `Genotypes` for the options.
    """
    if isinstance(files, str | Path) and Path(f"{files}.bed").expanduser().exists():
        files = f"{files}.bed"
    return Genotypes.of_paths(
        expand(files),
        min_call_rate=min_call_rate,
        min_maf=min_maf,
        min_subject_call_rate=min_subject_call_rate,
    )


def is_bed(path: Path) -> bool:
    return path.name.lower().endswith(".bed")


def beside(path: Path, suffix: str) -> Path:
    """The file of the same set that has another ending."""
    return path.with_name(path.name.removesuffix(".gz")).with_suffix(suffix)
