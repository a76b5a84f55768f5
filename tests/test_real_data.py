"""Public data sets go from their files to a report in one command."""

import shlex
import sys

import numpy as np
import pytest

import unbraid as ub
from unbraid_service.cli import main


@pytest.fixture
def run(real_data, tmp_path, monkeypatch):
    def run(command):
        monkeypatch.chdir(real_data)
        words = ["unbraid", "run", *shlex.split(command), "--out", str(tmp_path)]
        monkeypatch.setattr(sys, "argv", words)
        with pytest.raises(SystemExit) as end:
            main()
        assert end.value.code == 0
        assert "<img" in (tmp_path / "report.html").read_text("utf-8")
        result = ub.load(tmp_path)
        assert result.summary["converged"]
        return result

    return run


def test_ica_finds_the_task_of_an_audio_visual_run(run):
    result = run("ica fmri/fsl_av/filtered_func_data.nii.gz")
    best = result.match("fmri/fsl_av/zstat1.nii.gz").iloc[0]
    assert best.correlation > 2 * best.runner_up


def test_ica_of_a_slice(run):
    result = run("ica fmri/haxby_1slice/bold.nii.gz --mask fmri/haxby_1slice/mask.nii.gz")
    assert (len(result["loadings"]), result["sources"].shape[1]) == (1452, 530)


def test_group_ica_with_motion(run):
    result = run("group-ica fmri/haxby_25mm/run*.nii.gz --confounds fmri/haxby_25mm/*moest.txt")
    motion = np.loadtxt("fmri/haxby_25mm/run002_bold_moest.txt")
    between = np.corrcoef(motion.T, result["loadings"][121:242].T)[:6, 6:]
    assert np.abs(between).max() < 1e-3


def test_locus_on_a_table_that_also_holds_the_covariates(run):
    table = "connectivity/frontal.csv"
    result = run(f"locus {table} --components 3 --covariates {table}")
    assert result.summary["nodes"] == 28
    assert set(result["associations"]["term"]) == {"Group", "Sex", "Age"}
    np.testing.assert_allclose(result.project(table), result["loadings"], atol=1e-5)


def test_locus_on_a_matlab_stack(run):
    result = run("locus connectivity/sample_group_fmri.mat --components 3")
    assert result["coordinates"].shape[:2] == (3, 219)
    assert len(result["loadings"]) == 8


def test_locus_tells_strains_of_mice_apart(run):
    result = run("locus mice/edgelists --components 4 --covariates mice/participants.csv")
    strongest = result["associations"].iloc[0]
    assert (strongest["term"], strongest["subjects"]) == ("genotype", 32)
    assert strongest["q"] < 1e-10


def test_parallel_ica_links_measures_of_mice(run):
    result = run(
        "parallel-ica fa=mice/features/*.csv volume=mice/features/*.csv --permutations 99 "
        "--read fa.columns=fa --read fa.exclude=0 "
        "--read volume.columns=volume_mm3 --read volume.exclude=0"
    )
    assert result["fa/sources"].shape[1] == 332
    assert result.summary["p_value"] == 0.01


def test_ica_of_genotypes(run):
    result = run("ica genetics/HM3_thinned_autosomal_overlap.bed")
    assert len(result["loadings"]) == 957
    assert "SNPs" in result.report()


def test_potts_potential_is_recovered(run):
    result = run("mrf-fit mrf/Z_potts.csv")
    assert result["parameters"] == pytest.approx([-1], abs=0.03)
    assert "a lattice of 150 \N{MULTIPLICATION SIGN} 150 pixels" in result.report()


def test_a_texture_under_a_trend_is_segmented(run):
    labels = run("hidden-mrf mrf/hfield1.csv --classes 2")["labels"]
    assert np.mean(labels == np.loadtxt("mrf/field1.csv", delimiter=",")) > 0.85


@pytest.mark.parametrize(
    ("arguments", "maps"),
    [
        ("functional.nii", "sources.nii.gz"),
        ("task.func.gii", "sources.func.gii"),
        ("Conte69*.dtseries.nii --components 1", "sources.dscalar.nii"),
    ],
)
def test_maps_are_written_in_kind(run, tmp_path, arguments, maps):
    run(f"ica formats/{arguments}")
    assert (tmp_path / maps).is_file()
