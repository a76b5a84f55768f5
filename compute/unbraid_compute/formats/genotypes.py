"""PLINK file sets as one dataset: filtered, imputed, and read a few subjects at a time."""

from collections import Counter
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np

from unbraid_compute import tasks
from unbraid_compute.data.columns.snps import Snps
from unbraid_compute.data.dataset import Dataset, Layout
from unbraid_compute.data.join import join_rows
from unbraid_compute.data.listing import listed
from unbraid_compute.data.matrix import Stacked, spans
from unbraid_compute.data.rows import Rows
from unbraid_compute.errors import InvalidInput
from unbraid_compute.formats.plink import FileSet, open_set, read_bed
from unbraid_compute.sources.genotypes import Genotypes

CALLS_PER_TASK = 2**25
SEX_CHROMOSOMES = {"X", "Y", "23", "24"}


@dataclass(frozen=True)
class _Reader:
    """The calls of one file set, with its subjects in the order of the first set."""

    path: Path
    shape: tuple[int, int]
    order: np.ndarray
    parsed: Stacked | None

    def read(self, span: slice) -> np.ndarray:
        tasks.checkpoint()
        subjects = self.order[span]
        if self.parsed is None:
            return read_bed(self.path, self.shape, subjects)
        return self.parsed[subjects.min() : subjects.max() + 1][subjects - subjects.min()]


@dataclass(frozen=True)
class _Tally:
    """Of some subjects. Only those that are `kept` count towards the figures of each SNP."""

    kept: np.ndarray
    called: np.ndarray
    sums: np.ndarray
    lowest: np.ndarray
    highest: np.ndarray


@dataclass(frozen=True)
class _Choice:
    subjects: np.ndarray
    snps: np.ndarray
    means: np.ndarray


def read_genotypes(source: Genotypes) -> Dataset:
    sets = tasks.map("read", open_set, source.files)
    orders = tasks.call("read", _subject_orders, sets, [path.name for path in source.files])
    readers = [
        _Reader(path, (each.rows.count, each.snps.count), order, each.parsed)
        for path, each, order in zip(source.files, sets, orders, strict=True)
    ]
    step = max(1, CALLS_PER_TASK // sum(each.snps.count for each in sets))
    blocks = spans(sets[0].rows.count, step)
    tallies = tasks.map("survey", partial(_tally, readers, source.min_subject_call_rate), blocks)
    layout, choice, used = tasks.call(
        "filter", _choose, sets, tallies, source.min_call_rate, source.min_maf
    )
    parts = tasks.map("read", partial(_impute, readers, choice), [blocks[i] for i in used])
    return Dataset(Stacked(parts), layout)


def _subject_orders(sets: list[FileSet], names: list[str]) -> list[np.ndarray]:
    """Where each file has the subjects of the first."""
    labels = [
        f"{name} (file {n})" if names.count(name) > 1 else name for n, name in enumerate(names, 1)
    ]
    join = join_rows({label: each.rows for label, each in zip(labels, sets, strict=True)})
    for label, ids in join.unmatched.items():
        raise InvalidInput(
            f"files: {label} has subjects that another file lacks: {listed(ids)}. The files must "
            "hold different SNPs of the same subjects."
        )
    times = Counter(chain.from_iterable(set(each.snps.names) - {"."} for each in sets))
    if twice := sorted(name for name, count in times.items() if count > 1):
        raise InvalidInput(f"files: several of them hold {listed(twice)}. Give each SNP once.")
    return list(join.positions.values())


def _read(readers: list[_Reader], span: slice) -> np.ndarray:
    parts = [reader.read(span) for reader in readers]
    return parts[0] if len(parts) == 1 else np.hstack(parts)


def _tally(readers: list[_Reader], least_rate: float, span: slice) -> _Tally:
    calls = _read(readers, span)
    called = ~np.isnan(calls)
    kept = called.mean(axis=1) >= least_rate
    if not kept.all():
        calls, called = calls[kept], called[kept]
    return _Tally(
        kept,
        called.sum(axis=0, dtype=np.int32),
        calls.sum(axis=0, dtype=np.float64, where=called),
        np.fmin.reduce(calls, axis=0, initial=2),
        np.fmax.reduce(calls, axis=0, initial=0),
    )


def _choose(
    sets: list[FileSet], tallies: list[_Tally], least_rate: float, least_maf: float
) -> tuple[Layout, _Choice, list[int]]:
    """The layout after filtering, what to read, and which tallies have a subject left."""
    subjects, ids = np.concatenate([t.kept for t in tallies]), np.array(sets[0].rows.ids, object)
    if not subjects.any():
        raise InvalidInput("min_subject_call_rate: no subject has that many calls. Lower it.")
    called, sums = sum(t.called for t in tallies), sum(t.sums for t in tallies)
    chances = 2 * np.maximum(called, 1)
    often = called / subjects.sum() >= least_rate
    varying = often & (
        np.min([t.lowest for t in tallies], axis=0) < np.max([t.highest for t in tallies], axis=0)
    )
    kept = varying & (np.minimum(sums, chances - sums) / chances >= least_maf)
    counts = {
        "poorly_called_subjects": int(np.sum(~subjects)),
        "poorly_called_snps": int(np.sum(~often)),
        "constant_snps": int(np.sum(often & ~varying)),
        "rare_snps": int(np.sum(varying & ~kept)),
        "imputed_calls": int(np.sum((subjects.sum() - called)[kept])),
    }
    reasons = {
        "poorly_called_subjects": f"subjects have too few calls and were left out: "
        f"{listed(ids[~subjects].tolist())}.",
        "poorly_called_snps": f"SNPs were left out for a call rate below {least_rate:g}.",
        "constant_snps": "SNPs were left out because they do not vary.",
        "rare_snps": f"SNPs were left out for a minor allele frequency below {least_maf:g}.",
        "imputed_calls": "missing calls were replaced by their SNP's mean.",
    }
    notes = [f"{count:,} {reasons[name]}" for name, count in counts.items() if count]
    if not kept.any():
        raise InvalidInput(f"No SNP is left. {' '.join(notes)} Lower min_call_rate or min_maf.")
    snps = _joined([each.snps for each in sets]).take(np.flatnonzero(kept))
    if SEX_CHROMOSOMES & {name.upper().removeprefix("CHR") for name in set(snps.chromosomes or [])}:
        notes.append("Some SNPs lie on the sex chromosomes, so sex belongs among the covariates.")
    layout = Layout(
        rows=Rows.of_subjects(ids[subjects].tolist()),
        columns=snps,
        notes=[*dict.fromkeys(note for each in sets for note in each.notes), *notes],
        counts=counts,
    )
    choice = _Choice(subjects, np.flatnonzero(kept), (2 * sums / chances)[kept].astype(np.float32))
    return layout, choice, [index for index, tally in enumerate(tallies) if tally.kept.any()]


def _joined(parts: list[Snps]) -> Snps:
    """What any part lacks, such as positions, the whole lacks."""
    fields = {
        name: [value for part in parts for value in getattr(part, name)]
        for name, _ in parts[0]
        if all(isinstance(getattr(part, name), list) for part in parts)
    }
    return Snps.model_validate({"count": sum(part.count for part in parts), **fields})


def _impute(readers: list[_Reader], choice: _Choice, span: slice) -> Stacked:
    calls, kept = _read(readers, span), choice.subjects[span]
    calls = (calls if kept.all() else calls[kept]).take(choice.snps, axis=1)
    np.copyto(calls, choice.means, where=np.isnan(calls))
    return Stacked([calls])
