"""Simulated data as files."""

import numpy as np

import unbraid as ub


def write_run(folder):
    """Write `bold.nii.gz`, with 40 volumes of six networks, and `mask.nii.gz`."""
    dataset = ub.ICA.solver_class().simulate(0).data
    dataset.columns.write(folder / "bold", dataset.values[:40], [""] * 40)
    dataset.columns.write(folder / "mask", np.ones((1, dataset.shape[1])), [""])
    return folder / "bold.nii.gz"
