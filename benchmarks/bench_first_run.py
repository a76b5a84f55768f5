"""A method's first run after installing, when its kernels have yet to be compiled."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import unbraid as ub
from benchmarks.bench_interfaces import as_files, run_command
from benchmarks.harness import Row


def rows() -> Iterator[Row]:
    for kind in (ub.ICA, ub.DICA, ub.Locus, ub.ParallelICA, ub.MRFFit, ub.HiddenMRF):
        with tempfile.TemporaryDirectory() as cache:
            simulation = kind.solver_class().simulate(0)
            _, command = as_files(Path(cache), simulation.spec, simulation.data)
            first, later = (run_command(command, Path(cache), NUMBA_CACHE_DIR=cache) for _ in "12")
        detail = f"{first[1]:.0f} MB; the second takes {later[0]:.2g} s"
        yield Row(
            f"{kind.__name__}, its small simulation, to a saved report",
            first[0],
            "s",
            detail=detail,
        )
