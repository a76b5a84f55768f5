"""`python -m benchmarks [NAME...]` runs benchmarks, each in a new process, and prints one table."""

import compileall
import os
import sys
from importlib import import_module
from pathlib import Path

from benchmarks.harness import Row, in_new_process

THREADS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS")


def line(name: str, row: Row) -> str:
    bounds = [
        f"{sign} {bound:g}"
        for sign, bound in [("≥", row.at_least), ("≤", row.at_most)]
        if bound is not None
    ]
    target = ", ".join(bounds) + ("" if row.met else " **missed**")
    figure = f"{row.figure:,.0f}" if abs(row.figure) >= 1000 else f"{row.figure:.3g}"
    return f"| {name} | {row.case} | {figure} {row.unit} | {target} | {row.detail} |"


def run(name: str) -> int:
    missed = 0
    for row in import_module(f"benchmarks.bench_{name}").rows():
        print(line(name, row), flush=True)
        missed += not row.met
    return missed


if __name__ == "__main__":
    from benchmarks.__main__ import run as importable

    for package in ("client", "compute", "service"):  # As installing does.
        compileall.compile_dir(Path(__file__).parents[1] / package, quiet=1)
    os.environ.update(dict.fromkeys(THREADS, "1"))
    every = sorted(path.stem[6:] for path in Path(__file__).parent.glob("bench_*.py"))
    print("| Benchmark | Case | Figure | Target | Measured |\n|---|---|---|---|---|", flush=True)
    sys.exit(any([in_new_process(importable, name) for name in sys.argv[1:] or every]))  # noqa: C419
