"""What the columns of a dataset are. Each kind writes and draws maps in its own way."""

from typing import TYPE_CHECKING

from unbraid_compute.data.columns.base import Columns
from unbraid_compute.registry import discover, tagged_union

if TYPE_CHECKING:
    AnyColumns = Columns
else:
    AnyColumns = tagged_union(discover(Columns, __name__, "{}", "kind"), "kind")
