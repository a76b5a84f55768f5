"""Default settings on studies with the flaws of real data, and on real runs."""

import warnings
from collections.abc import Iterator

import nibabel as nib
import numpy as np
from nilearn.datasets import load_mni152_brain_mask
from nilearn.decomposition import CanICA
from nilearn.image import resample_to_img, smooth_img
from scipy import stats

import unbraid as ub
from benchmarks.flawed_study import FlawedStudy, build_inputs
from benchmarks.harness import DATA, Row
from benchmarks.study import lowest_correlation

SEEDS = range(21, 27)
"""None of them played a part in choosing a default."""
SUBJECT_COUNT, VOLUME_COUNT = 20, 180
NULL_STUDY_COUNT = 60


def compare_recovery(case: str, study: FlawedStudy) -> Iterator[Row]:
    runs = [study.simulate_run(index, VOLUME_COUNT) for index in range(SUBJECT_COUNT)]
    result = ub.run(ub.GroupICA(), build_inputs(runs), progress=False)
    images = [study.build_image(run.values) for run in runs]
    mask = study.build_image(np.ones(study.sources.shape[1]))
    peer_correlations = []
    for fwhm in (6, None):
        peer = CanICA(mask, 20, smoothing_fwhm=fwhm, n_init=3, threshold=None, random_state=0)
        with warnings.catch_warnings(action="ignore"):
            peer.fit(images)
        peer_correlations.append(lowest_correlation(study.sources, peer.components_))
    dummy_counts = result["runs"]["dummy_volumes"]
    correct_count = np.sum(dummy_counts == [run.dummy_count for run in runs])
    detail = (
        "CanICA {:.2f}, and {:.2f} without smoothing".format(*peer_correlations)
        + f"; dummy volumes right in {correct_count} of {len(runs)} runs"
    )
    floor = round(max(0.85, *peer_correlations), 3)
    correlation = lowest_correlation(study.sources, result["sources"])
    yield Row(f"{case}: worst network", correlation, "r", at_least=floor, detail=detail)


def build_template_study(seed: int) -> FlawedStudy:
    """The first 12 UK Biobank networks on a grid of 4 mm, each with a peak near 1."""
    paths = sorted((DATA / "templates" / "ukb").glob("*.nii.gz"))[:12]
    images = [smooth_img(nib.squeeze_image(nib.load(path)), 6) for path in paths]
    mask = resample_to_img(load_mni152_brain_mask(2), images[0], interpolation="nearest")
    networks = np.array([image.get_fdata(dtype=np.float32)[::2, ::2, ::2] for image in images])
    peaks = [np.quantile(network[network > 0], 0.99) for network in networks]
    networks /= np.reshape(peaks, (-1, 1, 1, 1))
    return FlawedStudy(seed, networks=networks, mask=mask.get_fdata()[::2, ::2, ::2] > 0)


def measure_false_positives() -> Iterator[Row]:
    """The subjects of two scanners are compared, which differ only in gain."""
    rates = []
    for seed in range(100, 100 + NULL_STUDY_COUNT):
        study = FlawedStudy(seed, network_count=5, shape=(20, 24, 20))
        inputs = build_inputs([study.simulate_run(index, 100) for index in range(SUBJECT_COUNT)])
        result = ub.run(ub.GroupICA(), inputs, progress=False)
        maps = np.array([result[f"subject_sources/{name}"] for name in inputs])
        tests = [stats.ttest_ind(x[::2], x[1::2]) for x in (result["amplitudes"], maps)]
        rates.append([100 * np.mean(test.pvalue < 0.05) for test in tests])
    for name, rate in zip(["amplitudes", "subject maps"], np.transpose(rates), strict=True):
        case = f"No true effect, two scanners: t tests of {name} with p < 0.05"
        detail = f"{len(rate)} studies of 20 components; standard error {stats.sem(rate):.2f}"
        yield Row(case, rate.mean(), "%", at_least=3, at_most=7, detail=detail)


def count_spikes(sources: np.ndarray) -> int:
    """Maps with half of their variance in 1% of the voxels."""
    squares = np.sort(sources**2, axis=1)
    top = squares[:, -round(sources.shape[1] / 100) :].sum(axis=1)
    return int(np.sum(top >= squares.sum(axis=1) / 2))


def measure_real_runs() -> Iterator[Row]:
    directory = DATA / "fmri"
    run = ub.images(
        directory / "abide_slice/bold.nii.gz", mask=directory / "abide_slice/mask.nii.gz"
    )
    for spec in (ub.ICA(), ub.GroupICA(), ub.DICA(components=14)):
        sources = ub.run(spec, run, progress=False)["sources"]
        spike_count = count_spikes(sources)
        case = f"ABIDE slice, {type(spec).__name__}: components that are spikes"
        detail = f"{spike_count} of {len(sources)}"
        yield Row(case, 100 * spike_count / len(sources), "%", at_most=10, detail=detail)

    result = ub.run(ub.ICA(), directory / "fsl_av/filtered_func_data.nii.gz", progress=False)
    loadings = stats.zscore(result["loadings"])
    for task, period in [("visual", 20), ("auditory", 30)]:
        wave = np.exp(2j * np.pi * np.arange(len(loadings)) / period)
        fits = np.abs(wave @ loadings) * np.sqrt(2) / len(loadings)
        detail = f"component {fits.argmax()} of {len(fits)}"
        case = f"FSL's audio-visual run: a time course with the period of the {task} task"
        yield Row(case, float(fits.max()), "r", at_least=0.65, detail=detail)


def rows() -> Iterator[Row]:
    for seed in SEEDS:
        yield from compare_recovery(f"12 random networks, seed {seed}", FlawedStudy(seed))
    if DATA.is_dir():
        yield from compare_recovery("12 UK Biobank networks", build_template_study(SEEDS[0]))
        yield from measure_real_runs()
    yield from measure_false_positives()
