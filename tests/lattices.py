"""Exact answers for lattices that are small enough to enumerate."""

import itertools

import numpy as np


def pairs_of(shape, positions):
    """Every (pixel, pixel, position) that interacts."""
    for k, (a, b) in enumerate(positions):
        for i, j in np.ndindex(*shape):
            if 0 <= i + a < shape[0] and 0 <= j + b < shape[1]:
                yield (i, j), (i + a, j + b), k


def enumerate_fields(template, free, positions, theta):
    """All fields that differ from `template` on `free`, with their counts and probabilities."""
    labels = len(theta)
    choices = np.array(list(itertools.product(range(labels), repeat=int(free.sum()))))
    fields = np.repeat(template[None].astype(float), len(choices), axis=0)
    fields[:, free] = choices
    counts = np.zeros((len(fields), *theta.shape))
    for one, other, k in pairs_of(template.shape, positions):
        a, b = fields[:, *one], fields[:, *other]
        if not np.isnan(a[0] + b[0]):
            counts[np.arange(len(fields)), a.astype(int), b.astype(int), k] += 1
    weights = np.exp(np.tensordot(counts, theta, 3))
    return fields, counts, weights / weights.sum()


def free_statistics(counts):
    """Those of the family "free", from fields x labels x labels x positions."""
    by_columns = counts.transpose(0, 3, 2, 1).reshape(len(counts), counts.shape[3], -1)
    return by_columns[..., 1:].reshape(len(counts), -1)
