"""On the path of a test's server and workers, this adds the method `probe`."""

import os

import unbraid_compute
from unbraid_compute import registry

unbraid_compute.__version__ = os.environ.get("PROBE_VERSION", unbraid_compute.__version__)
discover = registry.discover


def discover_with_probe(base, package, pattern, tag):
    found = discover(base, package, pattern, tag)
    if tag == "method":
        from probe.spec import Probe

        found["probe"] = Probe
    return found


registry.discover = discover_with_probe

if os.environ.get("PROBE_STORE_ALL"):
    from unbraid_service.store import packing

    packing.LARGE, packing.READ_WHOLE = 64, 0
