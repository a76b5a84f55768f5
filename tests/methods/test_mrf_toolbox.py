import json
import subprocess
import sys
from pathlib import Path
from typing import get_args

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure

import unbraid as ub
from tests.lattices import pairs_of
from unbraid_compute.methods.mrf.families import Family

REFERENCE = json.loads((Path(__file__).parent / "reference" / "mrf.json").read_text())
FAMILIES = get_args(Family)
NEAREST = [(1, 0), (0, 1)]


@pytest.mark.parametrize("key", REFERENCE["neighbourhoods"])
def test_neighbourhoods_match_mrf2d(key):
    size, norm = key.split()
    found = ub.mrf.neighbourhood(int(size), norm)
    assert [list(pair) for pair in found] == REFERENCE["neighbourhoods"][key]


def test_neighbourhoods_add_and_subtract_up_to_opposites():
    nearest = ub.mrf.neighbourhood(1)
    assert list(nearest + [(4, 4), (-1, 0), (-4, -4)]) == [*NEAREST, (4, 4)]  # noqa: RUF005
    assert list(nearest - (0, -1)) == [(1, 0)]
    assert list(ub.mrf.neighbourhood(2) - nearest) == [(2, 0), (-1, 1), (1, 1), (0, 2)]
    assert str(ub.mrf.neighbourhood(0, positions=[(2, -1)])) == "{(2,-1)}"


@pytest.mark.parametrize(
    "positions", [[], [(0, 0)], [(1, 0), (-1, 0)], [(1.5, 0)], [(1, 0, 0)], "near", [(1, 0), (1,)]]
)
def test_bad_positions_are_refused(positions):
    with pytest.raises(ub.InvalidInput, match="positions"):
        ub.MRFFit(positions=positions)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("case", ["full", "with_holes"])
def test_values_and_fits_match_mrf2d(case, family):
    field, positions = np.array(REFERENCE[case]["field"], float), REFERENCE[case]["positions"]
    theirs = REFERENCE[case]["families"][family]
    assert ub.mrf.cooccurrence(field, positions).tolist() == REFERENCE[case]["cooccurrence"]
    assert ub.mrf.statistics(field, positions, family).tolist() == theirs["statistics"]
    theta = ub.mrf.expand(theirs["parameters"], family, positions, 3)
    assert theta.tolist() == theirs["theta"]
    assert ub.mrf.contract(theta, family).tolist() == theirs["parameters"]
    assert len(set(ub.mrf.parameter_names(family, positions, 3))) == len(theirs["parameters"])
    value = ub.mrf.log_pseudo_likelihood(field, positions, theta)
    assert value == pytest.approx(theirs["log_pseudo_likelihood"], abs=1e-7)
    chances = ub.mrf.conditional(field, positions, theta, (20, 15))
    assert chances == pytest.approx(theirs["conditional_at_row20_col15"], abs=1e-9)

    fit = ub.run(ub.MRFFit(positions=positions, family=family), field)
    assert fit.summary["converged"]
    assert fit.summary["log_pseudo_likelihood"] >= theirs["fitted_log_pseudo_likelihood"] - 1e-8
    fitted = ub.mrf.expand(theirs["fitted_parameters"], family, positions, 3)
    assert fit["contrasts"] == pytest.approx(ub.mrf.contrasts(fitted), abs=0.02)


@given(st.integers(0, 2**32), st.sampled_from(FAMILIES))
def test_counts_and_conditionals_follow_their_definitions(seed, family):
    rng = np.random.default_rng(seed)
    shape, labels = rng.integers(1, 9, 2), int(rng.integers(2, 6))
    positions = ub.mrf.neighbourhood(0, positions=[(0, 1), (1, -9), *rng.integers(1, 5, (2, 2))])
    field = np.where(rng.random(shape) < 0.2, np.nan, rng.integers(labels, size=shape))
    counts = np.zeros((labels, labels, len(positions)), int)
    for one, other, k in pairs_of(shape, positions):
        if not np.isnan(field[one] + field[other]):
            counts[int(field[one]), int(field[other]), k] += 1
    listed = list(range(labels))
    assert np.array_equal(ub.mrf.cooccurrence(field, positions, labels=listed), counts)

    statistics = ub.mrf.statistics(field, positions, family, labels=listed)
    parameters = rng.normal(size=len(statistics))
    theta = ub.mrf.expand(parameters, family, positions, labels)
    assert parameters @ statistics == pytest.approx(np.sum(theta * counts))
    inside = ~np.isnan(field)
    chances = ub.mrf.conditional(field, positions, theta)[inside]
    expected = np.log(chances[np.arange(len(chances)), field[inside].astype(int)]).sum()
    assert ub.mrf.log_pseudo_likelihood(field, positions, theta) == pytest.approx(expected)


def test_labels_need_not_start_at_zero_and_a_mask_is_nan():
    field = np.array(REFERENCE["with_holes"]["field"], float)
    expected = ub.mrf.cooccurrence(field, NEAREST)
    masked = np.ma.array(np.nan_to_num(field).astype(int), mask=np.isnan(field))
    for same in (field + 1, field * 127 - 3, field * 1.00000006, masked):
        assert np.array_equal(ub.mrf.cooccurrence(same, NEAREST), expected)


def test_labels_that_theta_does_not_explain_are_refused():
    with pytest.raises(ub.InvalidInput, match="labels"):
        ub.mrf.log_pseudo_likelihood([[1, 3], [3, 1]], NEAREST, np.zeros((3, 3, 2)))


def test_theta_outside_its_family_is_refused():
    with pytest.raises(ub.InvalidInput, match="oneeach"):
        ub.mrf.contract(ub.mrf.expand([1, 2], "dif", [(1, 0)], 2), "oneeach")


def test_names_follow_the_parameters():
    assert ub.mrf.parameter_names("dif", [(1, 0)], 2) == ["(1,0) b-a=-1", "(1,0) b-a=1"]
    names = ub.mrf.parameter_names("free", [(0, 1)], [5, 7])
    assert names == ["(0,1) 7,5", "(0,1) 5,7", "(0,1) 7,7"]


def test_plots_return_the_axes_that_they_draw_into():
    left, middle, right = Figure().subplots(1, 3)
    assert ub.mrf.plot_field([[1, 5], [None, 5]], ax=left) is left
    assert [text.get_text() for text in left.get_legend().get_texts()] == ["1", "5"]
    assert ub.mrf.plot_image(np.eye(3) / 2, ax=middle, cmap="magma").images[0].cmap.name == "magma"
    assert len(ub.mrf.plot_neighbourhood(3, ax=right).patches) == 25


def test_building_a_spec_loads_no_heavy_library():
    script = (
        "import sys, unbraid as ub; ub.MRFFit(positions=ub.mrf.neighbourhood(2));"
        "assert not {'numba', 'scipy', 'matplotlib', 'PIL'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
