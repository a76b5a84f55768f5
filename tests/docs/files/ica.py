import numpy as np

from unbraid_compute.methods.ica.simulate import simulate_fmri


def write(folder):
    for seed, (run, motion) in enumerate([("bold", "motion"), ("second_run", "second_motion")]):
        dataset = simulate_fmri(seed, volumes=40)[0]
        dataset.columns.write(folder / run, dataset.values, [""] * 40)
        np.savetxt(folder / f"{motion}.txt", np.random.default_rng(seed).standard_normal((40, 6)))
