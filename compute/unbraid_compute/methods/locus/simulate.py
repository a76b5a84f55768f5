"""Studies with known networks."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from unbraid_compute.data.columns.edges import Edges
from unbraid_compute.data.dataset import Dataset, Layout
from unbraid_compute.data.rows import Rows
from unbraid_compute.data.triangle import edge_count, to_edges


@dataclass(frozen=True)
class Study:
    """data = loadings @ sources + noise"""

    data: np.ndarray
    """(subjects x edges) float32"""
    sources: np.ndarray
    """(components x edges)"""
    loadings: np.ndarray
    """(subjects x components)"""

    def dataset(self) -> Dataset:
        """The data with made-up IDs."""
        subjects, edges = self.data.shape
        rows = Rows.of_subjects([f"sub-{index + 1:03}" for index in range(subjects)])
        return Dataset(self.data, Layout(rows=rows, columns=Edges(count=edges)))


def manual_sources() -> np.ndarray:
    """The example in the R package's manual: on 50 nodes, three blocks, a cross and a bridge."""
    blocks, cross, bridge = matrices = np.zeros((3, 50, 50), np.float32)
    for first, last, weight in (5, 20, 4), (23, 37, 3), (40, 48, 3):
        blocks[first - 1 : last, first - 1 : last] = weight
    cross[14:20] = cross[:, 14:20] = -3
    bridge[35:45, 14:25] = 3
    return to_edges(matrices)


def random_sources(
    nodes: int,
    components: int,
    *,
    shape: Literal["blocks", "graded", "dense"] = "blocks",
    seed: int = 0,
) -> np.ndarray:
    """Overlapping networks (components x edges), each of one to three cliques or bridges.

    Their nodes have equal weights, or graded ones. "dense" networks involve every node.
    """
    rng = np.random.default_rng([seed, 1])

    def group() -> np.ndarray:
        if shape == "dense":
            return rng.normal(0, 0.6, nodes)
        members = rng.permutation(nodes) < max(3, nodes * rng.uniform(0.08, 0.25))
        return members * (rng.normal(1, 0.5, nodes) if shape == "graded" else 1.0)

    sources = np.zeros((components, edge_count(nodes)), np.float32)
    for source in sources:
        for _ in range(rng.integers(1, 4)):
            one = group()
            part = np.outer(one, one / 2 if rng.random() < 0.5 else group())
            source += to_edges(part + part.T) * rng.uniform(1.5, 4) * rng.choice([-1, 1])
    return sources


def simulate_study(
    sources: np.ndarray | None = None, *, subjects: int = 100, noise: float = 1.0, seed: int = 0
) -> Study:
    """Mix `sources`, by default the manual's, with standard normal loadings, and add noise."""
    sources = manual_sources() if sources is None else np.asarray(sources, np.float32)
    rng = np.random.default_rng(seed)
    loadings = rng.standard_normal((subjects, len(sources)), np.float32)
    data = loadings @ sources
    for row in data:
        row += np.float32(noise) * rng.standard_normal(len(row), np.float32)
    return Study(data, sources, loadings)
