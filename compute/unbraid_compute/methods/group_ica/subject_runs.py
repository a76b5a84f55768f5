"""The runs of each subject, ready to be preprocessed."""

from dataclasses import replace

from unbraid_compute.data.dataset import Inputs
from unbraid_compute.data.matrix import Stacked
from unbraid_compute.methods.group_ica.study import study_of, subjects_of
from unbraid_compute.numerics.series.runs import RowWindow, RunData, split_runs
from unbraid_compute.numerics.series.settings import Preprocessing
from unbraid_compute.numerics.series.smoothing import replace_values


def split_subjects(
    inputs: Inputs, steps: Preprocessing, smoothed: Stacked | None = None
) -> dict[str, list[RunData]]:
    """The runs of each subject. `smoothed` replaces the values of the whole study."""
    study = replace_values(study_of(inputs), smoothed)
    runs = split_runs(study, steps, inputs.extras.get("confounds"))
    if len(inputs.data) > 1:
        for index, dataset in enumerate(inputs.data.values()):
            if (removed := dataset.removed_confounds) is not None:
                window = RowWindow([removed], 0, removed.shape[0])
                runs[index] = replace(runs[index], removed_confounds=window)
    return {name: [runs[i] for i in indices] for name, indices in subjects_of(study.rows).items()}
