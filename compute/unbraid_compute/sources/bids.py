"""The runs of a BIDS derivatives folder, such as fMRIPrep's, with their masks and confounds."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from unbraid_compute import limits
from unbraid_compute.data.dataset import Dataset
from unbraid_compute.errors import InvalidInput
from unbraid_compute.formats import bids_names
from unbraid_compute.formats.sidecars import find_repetition_times
from unbraid_compute.sources.base import File, Files, PathLike, Source, expand
from unbraid_compute.sources.series import SeriesOptions

USUAL_CONFOUNDS = (
    *(f"{kind}_{axis}" for kind in ("trans", "rot") for axis in "xyz"),
    *("white_matter", "csf", "cosine*", "non_steady_state_outlier*"),
)

Labels = str | int | Sequence[str | int]
_PerRun = Annotated[list[File], Field(max_length=limits.FILES)]
_Name = Annotated[str, Field(min_length=1, max_length=200)]


class Bids(SeriesOptions, Source):
    """Preprocessed runs, each with its own brain mask and its own table of confounds."""

    kind: Literal["bids"] = "bids"
    files: Files
    masks: _PerRun = Field(default_factory=list)
    """One for each run, or one for all. The voxels inside every mask are kept. Without any, the
    mask is automatic."""
    confound_files: _PerRun = Field(default_factory=list)
    """A table for each run, with a row per volume."""
    confounds: list[_Name] = Field(list(USUAL_CONFOUNDS), min_length=1, max_length=1_000)
    """The columns of those tables to regress out of each run as it is read. A name must be there;
    a pattern such as `cosine*` may match nothing."""

    file_fields: ClassVar[tuple[str, ...]] = ("files", "masks", "confound_files")

    @model_validator(mode="after")
    def _paired(self) -> Self:
        runs = len(self.files)
        if len(self.masks) not in (0, 1, runs):
            raise ValueError(f"there are {len(self.masks)} masks for {runs} runs")
        if len(self.confound_files) not in (0, runs):
            raise ValueError(f"there are {len(self.confound_files)} confound_files for {runs} runs")
        return self

    @classmethod
    def of_paths(cls, paths: list[Path], **options: Any) -> Self:
        """From one folder, or from its runs. What the options leave open is found beside them."""
        is_folder = len(paths) == 1 and paths[0].is_dir()
        files = bids_names.find_runs(paths[0], {}) if is_folder else paths
        if "masks" not in options:
            options["masks"] = bids_names.find_masks(files)
        if "confound_files" not in options:
            options["confound_files"] = bids_names.find_confounds(files, "confounds" in options)
        if options.get("repetition_time") is None:
            options["repetition_time"] = find_repetition_times(files)
        return cls(files=files, **options)

    def read(self) -> Dataset:
        from unbraid_compute.formats.bids_runs import read_runs

        if self.runs is not None:
            raise InvalidInput(
                "runs: each file of a BIDS dataset is one run. To choose some, use run=."
            )
        return self.declare_series(read_runs(self))


def bids(
    folder: PathLike,
    *,
    mask: PathLike | None = None,
    confounds: str | Sequence[str] | bool | None = None,
    repetition_time: float | None = None,
    **entities: Labels | None,
) -> Bids:
    """The runs of a derivatives folder, as lists of files.

    `entities` choose runs by the labels in their names, such as `task="rest"`, `space=...`,
    `subject=["01", "02"]`, `session=`, `run=`, `res=` and `desc=`. `mask` replaces the folder's
    masks. `confounds` names the columns to regress out, or is False for none. By default they are
    `USUAL_CONFOUNDS`, if the runs are `desc-preproc` and have tables. `repetition_time`, in
    seconds, replaces that of the sidecars and headers.
    """
    if not (root := Path(folder).expanduser()).is_dir():
        raise InvalidInput(f"{root} is not a folder.")
    wanted = {
        key: [str(one) for one in ([labels] if isinstance(labels, str | int) else labels)]
        for key, labels in entities.items()
        if labels is not None
    }
    options: dict[str, Any] = {} if mask is None else {"masks": expand(mask)}
    options["repetition_time"] = repetition_time
    if confounds is True:
        options["confounds"] = list(USUAL_CONFOUNDS)
    elif confounds:
        options["confounds"] = [confounds] if isinstance(confounds, str) else list(confounds)
    elif confounds is not None:
        options["confound_files"] = []
    return Bids.of_paths(bids_names.find_runs(root, wanted), **options)
