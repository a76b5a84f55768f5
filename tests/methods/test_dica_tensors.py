"""Invalid and outlying tensors must not shape DICA's components."""

import numpy as np
import pytest

import unbraid as ub
from tests.methods.test_dica import as_series, run, series, tracts
from tests.truth import recovery
from unbraid_compute.numerics.mixtures import statistics

INVALID_INDICES = np.arange(1000, 1040)


def build_invalid_tensors():
    tensors = tracts()[0]
    tensors[1000:1020, 2, 2] *= -0.1
    tensors[1020:1030] *= -3
    tensors[1030] = 0
    tensors[1031:1039] *= 30
    tensors[1039] *= 1e25
    return tensors


@pytest.mark.parametrize("mixtures", [1, 4])
def test_invalid_tensors_change_no_component(mixtures):
    tensors = build_invalid_tensors()
    result = run(ub.tensors(tensors), mixtures=mixtures)
    assert result.summary["invalid_tensors"] == result.summary["repaired_tensors"] == 40
    assert [note[:10] for note in result.summary["notes"]] == ["31 tensors", "9 tensors "]
    assert np.all(result["sources"][:, INVALID_INDICES] == 0)
    np.testing.assert_array_equal(np.flatnonzero(result["class_labels"] == -1), INVALID_INDICES)
    np.testing.assert_allclose(result["sources"].std(axis=1), 1, rtol=1e-4)
    projected = result.project(ub.tensors(tracts()[0]))
    np.testing.assert_allclose(projected, result["loadings"], atol=1e-7)

    expected = run(ub.tensors(np.delete(tensors, INVALID_INDICES, axis=0)), mixtures=mixtures)
    sources = np.delete(result["sources"], INVALID_INDICES, axis=1)
    assert recovery(expected["sources"], sources).min() > 0.9999
    for name, tolerance in [("loadings", 1e-6), ("mixing", 0.1)]:
        fitted = expected[name] @ expected["sources"]
        np.testing.assert_allclose(result[name] @ sources, fitted, atol=tolerance)
    explained = expected.summary["variance_explained"]
    assert result.summary["variance_explained"] == pytest.approx(explained, rel=1e-3)


@pytest.mark.parametrize("held_bytes", [2**26, 2**15])
def test_reruns_exclude_invalid_tensors(monkeypatch, held_bytes):
    monkeypatch.setattr(statistics, "HELD_BYTES", held_bytes)
    result = run(ub.tensors(build_invalid_tensors()), reruns=ub.Reruns(3, vary="bootstrap"))
    assert np.all(result["sources"][:, INVALID_INDICES] == 0)
    assert recovery(tracts()[1], result["sources"]).min() > 0.85


def test_valid_outliers_do_not_become_spikes():
    tensors, tract = tracts()
    tensors[1000:1005] = np.diag([6e-3, 1e-5, 1e-5])
    sources = run(ub.tensors(tensors), components=4, mixtures=10)["sources"]
    assert np.mean(sources[:, 1000:1005] ** 2, axis=1).max() * 5 / len(tensors) < 0.05
    assert recovery(tract, sources).min() > 0.85


def test_only_pooled_tensors_get_the_lower_bound():
    dataset = ub.tensors(tracts(600)[0])
    pooled, explicit = run(dataset), run(dataset, log_odds_bound=300)
    assert (pooled.spec.log_odds_bound, explicit.spec.log_odds_bound) == (12, 300)
    assert not np.allclose(pooled["sources"], explicit["sources"], atol=0.1)
    assert "exp(-12)" in pooled.report()
    assert run(dataset, mixtures=1).spec.log_odds_bound == 300
    assert run(as_series(series(600, 20)[0])).spec.log_odds_bound == 300
