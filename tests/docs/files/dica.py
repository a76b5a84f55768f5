import nibabel as nib
import numpy as np

from unbraid_compute.data.tensor_entries import as_entries

SHAPE = (9, 8, 7)


def write(folder):
    rng = np.random.default_rng(0)

    def save(name, values):
        nib.save(nib.Nifti1Image(values.astype(np.float32), np.eye(4)), folder / f"{name}.nii.gz")

    values = rng.lognormal(-7, 0.6, (*SHAPE, 1)) * rng.lognormal(0, 0.1, (*SHAPE, 3))
    values[:3, ..., 0] *= 4
    vectors = np.linalg.qr(rng.standard_normal((*SHAPE, 3, 3)))[0]
    save("dti_tensor", as_entries((vectors * values[..., None, :]) @ vectors.mT))
    for index, measure in enumerate(["ndi", "odi", "fiso"]):
        save(f"dti_l{index + 1}", values[..., index])
        save(f"dti_v{index + 1}", vectors[..., index])
        save(measure, rng.random(SHAPE) + np.indices(SHAPE)[index] // 4)
    save("bold", 1000 + rng.laplace(size=(*SHAPE, 16)) @ rng.standard_normal((16, 24)))
    (folder / "lesions").mkdir()
    for subject in range(12):
        damaged = np.indices(SHAPE)[0] // 3 == subject % 2 * 2
        save(f"lesions/sub-{subject:02}", rng.random(SHAPE) < 0.02 + 0.7 * damaged)
