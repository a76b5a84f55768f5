"""Markov random fields against exact answers, mrf2d's values and known truth."""

import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

import unbraid as ub
from benchmarks.harness import Row
from tests.lattices import enumerate_fields, free_statistics
from tests.rare_classes import RARE_CLASS_IMAGES, compute_dice

REFERENCE = Path(__file__).parents[1] / "tests" / "methods" / "reference" / "mrf.json"
TEXTURE = [(1, 0), (0, 1), (4, 4)]
TRUTH = [-0.8, -0.6, 0.3]

run = partial(ub.run, progress=False)


def rows() -> Iterator[Row]:
    yield from _reference()
    yield _enumeration()
    yield from _coverage()
    yield _selection()
    yield from _measure_rare_classes()


def _measure_rare_classes() -> Iterator[Row]:
    """None of these images played a part in choosing a default."""
    for name, case in RARE_CLASS_IMAGES.items():
        ratios, dice = [], []
        for image, is_rare in map(case.simulate_image, range(100, 108)):
            for seed in range(4):
                labels = run(ub.HiddenMRF(classes=case.class_count), image, seed=seed)["labels"]
                ratios.append(np.sum(labels == case.rare_label) / is_rare.sum())
                dice.append(compute_dice(labels == case.rare_label, is_rare))
        detail = (
            f"8 images x 4 seeds; median {np.median(ratios):.2f}, least {min(ratios):.2f}; "
            f"median Dice {np.median(dice):.2f}, lowest {min(dice):.2f}"
        )
        label = f"Hidden field, rare class, {name}: largest size"
        yield Row(label, float(max(ratios)), "x the truth", at_most=3, detail=detail)


def _reference() -> Iterator[Row]:
    reference, gaps, gains = json.loads(REFERENCE.read_text()), [], []
    for key, positions in reference.pop("neighbourhoods").items():
        gaps.append(np.subtract(ub.mrf.neighbourhood(int(key[0]), key[-1]), positions))
    for case in reference.values():
        field, positions = np.array(case["field"], float), case["positions"]
        gaps.append(ub.mrf.cooccurrence(field, positions) - case["cooccurrence"])
        for family, theirs in case["families"].items():
            theta = ub.mrf.expand(theirs["parameters"], family, positions, 3)
            ours = {
                "theta": theta,
                "statistics": ub.mrf.statistics(field, positions, family),
                "log_pseudo_likelihood": ub.mrf.log_pseudo_likelihood(field, positions, theta),
                "conditional_at_row20_col15": ub.mrf.conditional(field, positions, theta, (20, 15)),
            }
            gaps += [np.subtract(value, theirs[name]) for name, value in ours.items()]
            fit = run(ub.MRFFit(positions=positions, family=family), field).summary
            gains.append(fit["log_pseudo_likelihood"] - theirs["fitted_log_pseudo_likelihood"])
    largest = max(np.abs(gap).max() for gap in gaps)
    yield Row("Largest gap to mrf2d's values", largest, "", at_most=1e-7)
    case, detail = "Least gain in log pseudo-likelihood over mrf2d's fits", f"most {max(gains):.3g}"
    yield Row(case, min(gains), "", at_least=-1e-7, detail=detail)


def _enumeration() -> Row:
    positions, draws = [(1, 0), (0, 1), (1, -1)], 200_000
    theta = np.random.default_rng(0).normal(0, 0.6, (3, 3, 3))
    _, counts, chances = enumerate_fields(np.eye(3), np.ones((3, 3), bool), positions, theta)
    spec = ub.MRFSample(
        shape=(3, 3), positions=positions, theta=theta, family="free", draws=draws, thinning=1
    )
    table = run(spec)["mixing"]
    gaps = np.abs(table["mean"] - chances @ free_statistics(counts))
    worst = np.max(gaps / table["deviation"] * np.sqrt(table["effective_draws"]))
    case = "Sampler against enumeration of 3 x 3, asymmetric potentials, 24 statistics"
    return Row(case, worst, "standard errors", at_most=4, detail=f"largest gap {gaps.max():.2g}")


def _coverage() -> Iterator[Row]:
    likelihood = "stochastic_approximation"
    for estimator, family, positions, truth, labels, shape, count in [
        ("pseudo_likelihood", "onepar", 1, -0.9, 3, (64, 64), 500),
        ("pseudo_likelihood", "oneeach", TEXTURE, TRUTH, 2, (45, 131), 300),
        ("pseudo_likelihood", "oneeach", 3, -0.1, 3, (64, 64), 100),
        ("pseudo_likelihood", "free", 1, -0.7, 3, (64, 64), 200),
        (likelihood, "onepar", 1, -0.9, 3, (64, 64), 150),
        (likelihood, "oneeach", TEXTURE, TRUTH, 2, (64, 64), 80),
        (likelihood, "free", 1, -0.7, 3, (48, 48), 40),
    ]:
        model = {"positions": positions, "family": family, "labels": labels}
        sample = run(ub.MRFSample(shape=shape, theta=truth, sweeps=600, fields=count, **model))
        fit = run(ub.MRFFit(estimator=estimator, **model), ub.lattice(sample["field"]))
        errors = np.abs(fit["contrasts"] - ub.mrf.contrasts(sample["theta"][0]))
        covered = 100 * np.mean((errors < 1.96 * fit["contrast_errors"])[:, 1:, 1:])
        case = f"95% intervals, {estimator}, {family}, {fit['theta'].shape[-1]} positions"
        detail = f"{count} fields, of which {fit['lattices']['converged'].sum()} converged"
        yield Row(case, covered, "% cover", at_least=90, at_most=98, detail=detail)


def _selection() -> Row:
    model = {"family": "oneeach", "labels": 2}
    sample = ub.MRFSample(shape=(100, 100), positions=TEXTURE, theta=TRUTH, fields=50, **model)
    candidates = ub.mrf.neighbourhood(6, "m")
    fit = run(
        ub.MRFFit(positions=candidates, select=True, **model), ub.lattice(run(sample)["field"])
    )
    exact = np.all(fit["selected"] == [pair in TEXTURE for pair in candidates], axis=1)
    return Row("Search finds just the 3 true positions of 84", 100 * exact.mean(), "% of 50 fields")
