"""Comparing results with known answers, and with each other."""

import numpy as np
from scipy import fft


def recovery(truth, found):
    """For each row of the truth, its best absolute correlation with a row that was found."""
    truth, found = np.atleast_2d(truth), np.atleast_2d(found)
    return np.abs(np.corrcoef(truth, found)[: len(truth), len(truth) :]).max(axis=1)


def remove_slow_cosines(values, repetition_time, cutoff=1 / 128):
    """Rows without their mean and the frequencies up to `cutoff` hertz."""
    coefficients = fft.dct(np.asarray(values, float), axis=0, norm="ortho")
    coefficients[: 1 + int(2 * len(values) * repetition_time * cutoff)] = 0
    return fft.idct(coefficients, axis=0, norm="ortho")


def assert_identical(one, other):
    assert one.keys() == other.keys()
    for name in one.arrays:
        np.testing.assert_array_equal(one[name], other[name], err_msg=name, strict=True)
    assert one.summary == other.summary
    assert one.table_columns == other.table_columns
    assert one.layouts == other.layouts
