"""Progress bars, for terminals and notebooks. Work that is over in half a second shows none."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from unbraid_compute.threads import Progress


def bar(label: str, enabled: bool, **options: Any) -> Any:
    notebook = "ipykernel" in sys.modules
    if notebook and "ipywidgets" in sys.modules:
        from tqdm.auto import tqdm
    else:
        from tqdm import tqdm
    shown = enabled and (notebook or sys.stderr.isatty())
    return tqdm(desc=label, disable=not shown, delay=0.5, leave=False, **options)


@contextmanager
def stage_bar(label: str, enabled: bool) -> Iterator[Progress]:
    """One bar that follows the stages of a job."""
    with bar(label, enabled, unit="task", miniters=0) as shown:

        def show(stage: str, done: int, total: int) -> None:
            shown.set_description(f"{label}: {stage}", refresh=False)
            shown.total = total
            shown.update(done - shown.n)

        yield show
