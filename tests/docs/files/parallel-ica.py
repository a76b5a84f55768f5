"""A simulated imaging genetics study, as files."""

import pandas as pd
from bed_reader import to_bed

from unbraid_compute.methods.parallel_ica.simulate import simulate_study


def write(folder):
    datasets, _ = simulate_study(0, subjects=60)
    ids, snps = datasets["snp"].rows.ids, datasets["snp"].columns
    for name in ("smri", "fmri"):
        (folder / name).mkdir()
        for subject, values in zip(ids, datasets[name].values, strict=True):
            datasets[name].columns.write(folder / name / subject, values[None], [subject])
    properties = {
        "iid": ids,
        "sid": snps.names,
        "chromosome": snps.chromosomes,
        "bp_position": snps.positions,
    }
    to_bed(folder / "study.bed", datasets["snp"].values, properties=properties)
    participants = {"age": range(20, 80), "sex": ["F", "M"] * 30, "site": ["A", "B", "C"] * 20}
    table = pd.DataFrame({"participant_id": ids, **participants})
    table.to_csv(folder / "participants.tsv", sep="\t", index=False)
