from benchmarks.study import write_study
from tests.compute.test_bids import RUNS, write_run


def write(folder):
    small = {"volumes": 40, "networks": 4, "shape": (16, 18, 16)}
    write_study(folder / "study", subjects=3, suffix=".nii.gz", **small)
    for index, run in enumerate(RUNS):
        write_run(folder / "derivatives" / "fmriprep", run, index)
