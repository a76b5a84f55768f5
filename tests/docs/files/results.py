"""Maps of 24 subjects, in which patients have more of one network."""

import nibabel as nib
import numpy as np
import pandas as pd

from unbraid_compute.methods.ica.simulate import simulate_fmri


def write(folder):
    rng = np.random.default_rng(0)
    dataset, sources = simulate_fmri(0, volumes=2)
    ids = [f"sub-{index:02d}" for index in range(24)]
    group = np.resize(["control", "patient"], 24)
    people = {"participant_id": ids, "group": group, "age": rng.integers(20, 70, 24)}
    pd.DataFrame(people).to_csv(folder / "participants.tsv", sep="\t", index=False)

    def save(maps, name):
        affine = np.array(dataset.columns.grid.affine)
        nib.save(nib.Nifti1Image(dataset.columns.volumes(maps), affine), folder / name)

    loadings = rng.standard_normal((24, 6))
    loadings[:, 0] += 3 * (group == "patient")
    (folder / "maps").mkdir()
    for name, values in zip(ids, loadings @ sources, strict=True):
        save(values + rng.normal(5, 0.05, values.shape), f"maps/{name}.nii.gz")
    save(sources, "networks.nii.gz")
