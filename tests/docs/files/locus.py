import numpy as np
import pandas as pd

import unbraid as ub


def write(folder):
    study = ub.locus.simulate(subjects=24)
    ids = [f"sub-{index:02}" for index in range(24)]
    (folder / "matrices").mkdir()
    for label, matrix in zip(ids, ub.locus.to_matrices(np.tanh(study.data / 40)), strict=True):
        np.savetxt(folder / "matrices" / f"{label}.csv", matrix, "%.4f", ",")
    atlas = {"name": [f"region{node}" for node in range(50)], "network": np.repeat([*"ABCDE"], 10)}
    pd.DataFrame(atlas).to_csv(folder / "atlas.csv", index=False)
    people = {"participant_id": ids, "age": 40 + 5 * study.loadings[:, 0]}
    pd.DataFrame(people).to_csv(folder / "participants.csv", index=False)
