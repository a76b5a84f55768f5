"""One folder per method. Its `spec.py` is all that the rest of the product needs to see."""

from typing import TYPE_CHECKING

from unbraid_compute.methods.spec import Spec
from unbraid_compute.registry import discover, tagged_union

SPECS = discover(Spec, __name__, "{}.spec", "method")

if TYPE_CHECKING:
    AnySpec = Spec
else:
    AnySpec = tagged_union(SPECS, "method")
