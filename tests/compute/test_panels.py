"""The painted panels of networks and genomes."""

import numpy as np
import pytest

from tests.figures import drawn, pixels, svg_of, texts
from unbraid_compute.data.columns.edges import Edges
from unbraid_compute.data.columns.snps import Snps
from unbraid_compute.data.triangle import edge_count, to_edges


@pytest.mark.parametrize("nodes", [10, 1500])
def test_a_hub_shows_along_the_top_and_the_left_however_large_the_network(nodes):
    matrix = np.zeros((nodes, nodes))
    matrix[nodes // 10 + 1, :] = matrix[:, nodes // 10 + 1] = 1
    shown = pixels(drawn(Edges(count=edge_count(nodes)), to_edges(matrix)), 250)
    red = shown[..., 0] - shown[..., 1] > 60
    assert red.sum(axis=1).argmax() < 0.3 * red.shape[0]
    assert red.sum(axis=0).argmax() < 0.35 * red.shape[1]
    assert red.sum(axis=1).max() > 0.5 * red.shape[0]


def test_networks_are_named_as_written():
    edges = Edges(count=6, networks=["$a$", "b", "$a$", "b"])
    assert "$a$" in texts(drawn(edges, np.arange(6.0)))


@pytest.mark.parametrize("chromosomes", [None, ["1"] * 20_000, ["X", "2"] * 10_000])
def test_the_highest_snp_is_named_and_the_dots_are_one_image(chromosomes):
    count = 20_000
    snps = Snps(
        count=count,
        names=[f"rs{index}" for index in range(count)],
        counted_alleles=["A"] * count,
        chromosomes=chromosomes,
        positions=chromosomes and list(range(count)),
    )
    values = np.random.default_rng(0).normal(size=count)
    values[77] = -9
    svg = svg_of(drawn(snps, values))
    assert ">rs77<" in svg
    assert svg.count("<image") == 1
    assert len(svg) < 500_000
