"""What every benchmark measures with."""

import multiprocessing
import os
import re
import shutil
import subprocess
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

DATA = Path(os.environ.get("UNBRAID_REAL_DATA", Path(__file__).parents[2] / "shared" / "data"))
"""Public data sets. Rows that need one are left out when it is absent."""


@dataclass(frozen=True)
class Row:
    """One figure and its target."""

    case: str
    figure: float
    unit: str
    at_least: float | None = None
    at_most: float | None = None
    detail: str = ""

    @property
    def met(self) -> bool:
        high_enough = self.at_least is None or self.figure >= self.at_least
        return high_enough and (self.at_most is None or self.figure <= self.at_most)


def seconds(work: Callable[[], Any], repeats: int = 5, budget: float = 3.0) -> float:
    """The best of several runs. It stops early once `budget` seconds are spent."""
    times: list[float] = []
    while len(times) < repeats and sum(times) < budget:
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def speedup(case: str, ours: float, peer: str, theirs: float, at_least: float | None = 2) -> Row:
    detail = f"{ours:.3g} s; {peer} {theirs:.3g} s"
    return Row(case, theirs / ours, "x", at_least=at_least, detail=detail)


def resident(pid: int | str = "self", field: str = "VmHWM") -> int:
    """The peak resident bytes of a process, or with "VmRSS" the present ones. Linux only."""
    found = re.search(rf"{field}:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())
    assert found
    return int(found[1]) * 1024


def added_memory(work: Callable[[], Any]) -> int:
    """Bytes by which `work` raises this process's resident memory at its peak."""
    Path("/proc/self/clear_refs").write_text("5")
    before = resident(field="VmRSS")
    work()
    return resident() - before


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    """For figures that earlier work would distort, such as peak memory."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


@cache
def has_r_package(name: str) -> bool:
    command = ["Rscript", "-e", f"library({name})"]
    return (
        bool(shutil.which("Rscript"))
        and not subprocess.run(command, capture_output=True).returncode
    )
