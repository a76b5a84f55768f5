import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from unbraid import InvalidInput
from unbraid_compute.data.join import join_rows
from unbraid_compute.data.rows import Rows

LABELS = st.lists(st.integers(1, 12).map(str), unique=True)


def join(**ids):
    return join_rows(
        {n: Rows(count=x) if isinstance(x, int) else Rows.of_subjects(x) for n, x in ids.items()}
    )


@given(LABELS, LABELS, LABELS)
def test_each_row_is_paired_with_its_id_or_listed(a, b, c):
    ids = {"a": [*a, "x"], "b": ["x", *b], "c": [*c, "x"]}
    found = join(**ids)
    assert found.rows.ids == [
        label for label in ids["a"] if label in ids["b"] and label in ids["c"]
    ]
    for name, own in ids.items():
        assert np.array(own)[found.positions[name]].tolist() == found.rows.ids
        assert sorted(found.rows.ids + found.unmatched.get(name, [])) == sorted(own)


def test_ids_stay_text_and_the_bids_prefix_is_ignored():
    long = "12345678901234567890"
    found = join(a=["sub-54776", "007", long], b=[long[:-1] + "1", "7", "54776", long])
    assert found.rows.ids == ["sub-54776", long]
    assert found.unmatched == {"a": ["007"], "b": [long[:-1] + "1", "7"]}
    assert "007 in a and 7 in b differ only by leading zeros" in found.notes()[-1]


def test_bare_rows_pair_by_position_and_take_the_ids():
    found = join(a=2, b=["y", "x"])
    assert found.rows.ids == ["y", "x"]
    assert found.positions["a"].tolist() == found.positions["b"].tolist() == [0, 1]


@pytest.mark.parametrize(
    ("ids", "message"),
    [
        ({"a": ["sub-1", "1"], "b": ["1"]}, "same subject twice"),
        ({"a": ["x"], "b": ["y"]}, "share no ID.*'x'.*'y'"),
        ({"a": ["sub-001", "sub-002"], "b": ["1", "2"]}, "leading zeros"),
        ({"a": 3, "b": ["x", "y"]}, "a has 3, b has 2"),
        ({"a": 2, "b": ["x", "y"], "c": ["y", "x"]}, "a has no IDs"),
    ],
)
def test_unclear_pairings_are_refused(ids, message):
    with pytest.raises(InvalidInput, match=message):
        join(**ids)
