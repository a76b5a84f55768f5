"""The HTTP API. Routes only translate; `records` does the work."""

from pydantic import BaseModel

from unbraid import wire
from unbraid_compute.model import Model


def _build(model: type[BaseModel]) -> None:
    """Models put off building to keep `import unbraid` quick. No request should wait for that."""
    for subclass in model.__subclasses__():
        subclass.model_config["defer_build"] = False
        subclass.model_rebuild()
        _build(subclass)


_build(Model)
_build(wire.Reply)
