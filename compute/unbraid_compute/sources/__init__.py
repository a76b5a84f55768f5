"""Sources describe files. The same code reads them in process and on the server."""

from typing import TYPE_CHECKING

from unbraid_compute.registry import discover, tagged_union
from unbraid_compute.sources.base import Source

SOURCES = discover(Source, __name__, "{}", "kind")

if TYPE_CHECKING:
    AnySource = Source
else:
    AnySource = tagged_union(SOURCES, "kind")
