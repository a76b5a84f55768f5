"""Tests of the terms of one linear model, for many outcomes at once."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy.special import fdtrc

from unbraid_compute.errors import InvalidInput

COLLINEAR = 1e-6
"""The least part of a unit column that others must leave. Single precision cannot tell less."""


@dataclass(frozen=True)
class TermTest:
    """Each array has one value per outcome."""

    df: int
    residual_df: int
    f: np.ndarray
    p: np.ndarray
    partial_eta_squared: np.ndarray
    estimate: np.ndarray
    """The coefficient of a term with one column; otherwise NaN, like its standard error."""
    standard_error: np.ndarray


def term_tests(outcomes: np.ndarray, terms: Mapping[str, np.ndarray]) -> dict[str, TermTest]:
    """F tests of each term (rows x its columns), given an intercept and all other terms.

    `outcomes` is rows x outcomes. One that does not vary has F = 0 and p = 1.
    """
    owners = np.repeat(list(terms), [columns.shape[1] for columns in terms.values()])
    design = np.hstack(list(terms.values())).astype(np.float64)
    residual_df = len(design) - design.shape[1] - 1
    if residual_df < 1:
        widest = max(terms, key=lambda name: terms[name].shape[1])
        raise InvalidInput(
            f"{len(design)} subjects are too few for {design.shape[1] + 1} coefficients, of which "
            f"{widest} takes {terms[widest].shape[1]}. Name fewer terms."
        )
    design -= design.mean(axis=0)
    lengths = np.linalg.norm(design, axis=0)
    basis, triangle = np.linalg.qr(design / lengths)
    if (redundant := np.abs(np.diag(triangle)) < COLLINEAR).any():
        index = redundant.argmax()
        raise InvalidInput(
            f"{owners[index]} follows from {', '.join(dict.fromkeys(owners[:index]))}, so their "
            "effects cannot be told apart. Leave one out."
        )
    varies = np.ptp(outcomes, axis=0) > 0
    centred = (outcomes - outcomes.mean(axis=0, dtype=np.float64)) * varies
    inverse, along = np.linalg.inv(triangle), basis.T @ centred
    coefficients, covariance = inverse @ along, inverse @ inverse.T
    residual = np.sum((centred - basis @ along) ** 2, axis=0)
    # An exact fit leaves only rounding, against which any other term's rounding would look real.
    residual = np.where(varies, np.maximum(residual, 1e-14 * np.sum(centred**2, axis=0)), 1)

    tests = {}
    for name, columns in terms.items():
        own, df = owners == name, columns.shape[1]
        spread = covariance[np.ix_(own, own)]
        explained = np.sum(coefficients[own] * np.linalg.solve(spread, coefficients[own]), axis=0)
        f = (explained / df) / (residual / residual_df)
        unit = 1 / lengths[own][0] if df == 1 else np.nan
        tests[name] = TermTest(
            df,
            residual_df,
            f,
            fdtrc(df, residual_df, f),
            explained / (explained + residual),
            coefficients[own][0] * unit,
            np.where(varies, np.sqrt(spread[0, 0] * residual / residual_df) * unit, np.nan),
        )
    return tests
