"""Pairing the rows of several datasets."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from unbraid_compute.data.listing import listed
from unbraid_compute.data.rows import Rows
from unbraid_compute.errors import InvalidInput


@dataclass(frozen=True)
class Join:
    """The rows that all datasets share, in the order of the first."""

    rows: Rows
    positions: dict[str, np.ndarray]
    """Per dataset, where each shared row is."""
    unmatched: dict[str, list[str]]
    """Per dataset, its IDs that some other dataset lacks."""

    def notes(self) -> list[str]:
        """A sentence on each dataset that loses rows."""
        return [
            f"{name}: left out {len(ids):,} that another input lacks: {listed(ids)}."
            for name, ids in self.unmatched.items()
        ] + _padding_hints(self.unmatched)


def join_rows(datasets: Mapping[str, Rows]) -> Join:
    """Pair rows by ID, ignoring the BIDS prefix. Rows without IDs pair by position."""
    keyed = {name: _by_key(name, rows.ids) for name, rows in datasets.items() if rows.ids}
    leader = next(iter(keyed or datasets))
    first = datasets[leader]
    if len(keyed) < len(datasets):
        _check_positional(datasets, keyed)
        return Join(first, {name: np.arange(first.count) for name in datasets}, {})
    shared = [key for key in keyed[leader] if all(key in keys for keys in keyed.values())]
    if not shared:
        examples = "; ".join(f"{name} has {next(iter(keys))!r}" for name, keys in keyed.items())
        advice = _padding_hints(keyed) or ["Give them the same IDs."]
        raise InvalidInput(f"The inputs share no ID ({examples}). {advice[0]}")
    positions = {name: np.array([keys[key] for key in shared]) for name, keys in keyed.items()}
    ids = {name: np.array(datasets[name].ids, object) for name in keyed}
    unmatched = {name: np.delete(ids[name], positions[name]).tolist() for name in keyed}
    rows = Rows(kind=first.kind, count=len(shared), ids=ids[leader][positions[leader]].tolist())
    return Join(rows, positions, {name: left for name, left in unmatched.items() if left})


def _by_key(name: str, ids: list[str]) -> dict[str, int]:
    keys: dict[str, int] = {}
    for index, label in enumerate(ids):
        earlier = keys.setdefault(label.removeprefix("sub-"), index)
        if earlier != index:
            raise InvalidInput(f"{name} has the same subject twice: {ids[earlier]} and {label}.")
    return keys


def _padding_hints(unmatched: Mapping[str, Iterable[str]]) -> list[str]:
    """A spreadsheet turns 007 into 7, and nothing shows whether those are one subject."""
    seen: dict[str, tuple[str, str]] = {}
    for name, ids in unmatched.items():
        for key in (label.removeprefix("sub-") for label in ids):
            other, earlier = seen.setdefault(key.lstrip("0"), (name, key))
            if earlier != key and other != name:
                return [
                    f"{earlier} in {other} and {key} in {name} differ only by leading zeros. If "
                    "they are one subject, write the IDs alike."
                ]
    return []


def _check_positional(datasets: Mapping[str, Rows], keyed: Mapping[str, dict[str, int]]) -> None:
    if len({rows.count for rows in datasets.values()}) > 1:
        counts = ", ".join(f"{name} has {rows.count}" for name, rows in datasets.items())
        raise InvalidInput(f"Inputs without IDs pair by row, but the rows differ: {counts}.")
    if len({tuple(keys) for keys in keyed.values()}) > 1:
        bare = ", ".join(name for name in datasets if name not in keyed)
        raise InvalidInput(
            f"{bare} has no IDs, and the other inputs list their subjects differently, so it is "
            "unclear whose rows it has. Give it IDs."
        )
