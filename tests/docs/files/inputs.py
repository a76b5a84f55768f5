import nibabel as nib
import numpy as np
import pandas as pd
from scipy import io


def write(folder):
    rng = np.random.default_rng(0)
    bold = rng.laplace(size=(8, 8, 8, 3)) @ rng.normal(size=(3, 30))
    bold += 0.1 * rng.normal(size=bold.shape)
    nib.save(nib.Nifti1Image(bold, np.eye(4)), folder / "bold.nii.gz")
    nib.save(nib.Nifti1Image(np.ones((8, 8, 8)), np.eye(4)), folder / "mask.nii.gz")
    io.savemat(folder / "study.mat", {"results": {"signals": bold[0, 0]}})
    (folder / "participants.tsv").write_text(
        "participant_id\tgroup\tage\tsite\nsub-01\tcontrol\t31\t2\nsub-02\tpatient\tn/a\t1\n"
    )
    names = ["trans_x", "trans_y", "framewise_displacement"]
    confounds = pd.DataFrame(rng.random((30, 3)), columns=names)
    confounds.iloc[0, 2] = np.nan
    confounds.to_csv(folder / "confounds.tsv", sep="\t", index=False, na_rep="n/a")
    (folder / "regions").mkdir()
    for name in ("01", "02"):
        (folder / f"regions/{name}.csv").write_text("ROI,size,fa\n0,90,0.1\n1,5,0.4\n2,7,0.5\n")
