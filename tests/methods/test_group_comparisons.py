"""Amplitudes and subject maps differ between groups only where the truth does."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal, stats

import unbraid as ub
from tests.truth import recovery

COLUMNS = np.arange(2400)
NODES = np.array([np.exp(-(((COLUMNS - 150 - 230 * k) / 45) ** 2)) for k in range(9)])
NETWORKS = NODES[:3] + NODES[3:6] + NODES[6:]
SPEC = ub.GroupICA(components=3)


def simulate_subject(index, maps=NETWORKS, mean=500):
    rng = np.random.default_rng(index)
    return mean + 5 * rng.standard_normal((100, len(maps))) @ maps + rng.normal(size=(100, 2400))


def fit_groups(patient_maps, mean=500):
    """The result for 12 controls and 12 patients, and the component of each network."""
    maps = [NETWORKS] * 12 + [patient_maps] * 12
    result = ub.run(SPEC, {f"sub-{i:02}": simulate_subject(i, m, mean) for i, m in enumerate(maps)})
    return result, np.corrcoef(NETWORKS, result["sources"])[:3, 3:].argmax(axis=1)


@pytest.mark.parametrize("mean", [500, 0])
def test_a_stronger_network_changes_only_its_own_amplitude(mean):
    result, components = fit_groups(NETWORKS * [[1.5], [1], [1]], mean)
    amplitudes = result["amplitudes"][:, components]
    ratios = amplitudes[12:].mean(axis=0) / amplitudes[:12].mean(axis=0)
    np.testing.assert_allclose(ratios, [1.5, 1, 1], rtol=0.07)
    assert result.summary["intensity_scale"] == ("mean" if mean else "noise")


def test_a_weaker_node_makes_no_other_node_stronger():
    patient_maps = NETWORKS.copy()
    patient_maps[0] -= 0.6 * NODES[0]
    result, components = fit_groups(patient_maps)
    maps = np.array([result[f"subject_sources/sub-{i:02}"][components[0]] for i in range(24)])
    weakened, *others = (maps[:, NODES[k] > 0.5].mean(axis=1) for k in (0, 3, 6))
    assert weakened[12:].mean() / weakened[:12].mean() == pytest.approx(0.4, abs=0.04)
    for node in others:
        assert stats.ttest_ind(node[:12], node[12:]).pvalue > 0.05
    # A response of 5 on a mean of 500 is 1 percent at the peak.
    assert maps[:12, NODES[3].argmax()].mean() == pytest.approx(1, rel=0.1)


@pytest.mark.parametrize("mean", [500, 0])
@given(exponents=st.lists(st.floats(-3, 3), min_size=3, max_size=3))
def test_gains_change_no_array(mean, exponents):
    runs = {f"sub-{i}": simulate_subject(i, mean=mean) for i in range(3)}
    scaled = {name: run * 10**e for (name, run), e in zip(runs.items(), exponents, strict=True)}
    result, expected = ub.run(SPEC, scaled), ub.run(SPEC, runs)
    for name in set(expected.arrays) - {"column_means"}:
        tolerance = 5e-3 * np.abs(expected[name]).max()
        np.testing.assert_allclose(result[name], expected[name], atol=tolerance, err_msg=name)


def test_a_demeaned_run_among_others():
    runs = {"sub-0": simulate_subject(0), "sub-1": simulate_subject(1, mean=0)}
    result = ub.run(SPEC, runs)
    assert "no mean intensity: sub-1" in result.summary["notes"][0]
    np.testing.assert_allclose(result["runs"]["intensity_unit"], 1, rtol=0.05)
    with pytest.raises(ub.InvalidInput, match=r'"mean" needs .* sub-1 has a mean of'):
        ub.run(SPEC.replace(intensity_scale="mean"), runs)
    unscaled = ub.run(SPEC.replace(intensity_scale="none"), runs)
    assert list(unscaled["runs"]["intensity_unit"]) == [1, 1]


def test_vessels_that_all_subjects_share_do_not_displace_weak_networks():
    vessels = np.array([np.exp(-((COLUMNS - 2200 - 30 * v) ** 2) / 2) for v in range(5)])
    maps = np.vstack([0.1 * NODES[:6], 4 * vessels])
    runs = {f"sub-{i}": simulate_subject(i, maps) for i in range(16)}
    assert recovery(NODES[:6], ub.run(ub.GroupICA(components=7), runs)["sources"]).min() > 0.85


def test_slow_networks_outrank_white_artefacts_that_are_shared_as_much():
    def simulate_run(seed):
        rng = np.random.default_rng(seed)
        courses = rng.standard_normal((150, 9))
        courses[:, :4] = signal.lfilter([0.7], [1, -0.7], courses[:, :4], axis=0)
        return 500 + 2 * courses @ NODES + rng.standard_normal((150, 2400))

    spec = ub.GroupICA(components=5, subject_components=12)
    result = ub.run(spec, {f"sub-{i}": simulate_run(i) for i in range(8)})
    assert recovery(NODES[:4], result["sources"]).min() > 0.9
