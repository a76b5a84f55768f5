"""The database and the store by themselves."""

from concurrent.futures import ThreadPoolExecutor
from math import prod

import numpy as np
import pytest
import zarr
from alembic import command
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from sqlalchemy import insert, select, update
from sqlalchemy.exc import IntegrityError

from tests.servers import new_database
from unbraid.errors import Conflict
from unbraid_compute.data.matrix import Stacked
from unbraid_service.database.connection import migration_config
from unbraid_service.database.tables import shares, users
from unbraid_service.lab import open_lab
from unbraid_service.settings import Settings
from unbraid_service.store.arrays import CHUNK_BYTES, StoredArray, chunk_shape
from unbraid_service.store.files import StoredFile, with_companions
from unbraid_service.store.packing import pack, unpack


@pytest.fixture(scope="module")
def opened(tmp_path_factory):
    return open_lab(Settings(data_dir=tmp_path_factory.mktemp("lab"), **new_database()))


def test_migrations_make_the_schema(opened):
    with opened.database.read() as connection:
        command.check(migration_config(connection))
    with pytest.raises(IntegrityError), opened.database.write() as connection:
        connection.execute(insert(shares), {"work": "none", "reader": "a"})


def test_no_concurrent_update_is_lost(opened):
    def increment(_):
        with opened.database.write() as connection:
            stored = connection.scalar(select(users.c.stored))
            connection.execute(update(users).values(stored=stored + 1))

    with opened.database.write() as connection:
        connection.execute(insert(users), {"name": "a"})
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(increment, range(200)))
    with opened.database.read() as connection:
        assert connection.scalar(select(users.c.stored)) == 200


def test_a_database_is_not_used_with_anothers_store(opened, tmp_path):
    with pytest.raises(Conflict, match="does not belong"):
        open_lab(Settings(data_dir=tmp_path, store=opened.store.location))


@given(st.lists(st.integers(0, 10**7), min_size=1, max_size=4), st.sampled_from([1, 4, 8]))
def test_chunks_are_bounded(shape, itemsize):
    assert 0 < prod(chunk_shape(shape, itemsize)) * itemsize <= CHUNK_BYTES


@given(st.data(), st.sampled_from(["f4", "f8", "i1", "i8", "?"]), st.sampled_from("CF"))
def test_arrays_come_back_with_their_type_and_order(opened, data, dtype, order):
    values = np.array(data.draw(arrays(dtype, array_shapes(max_dims=3))), order=order)
    stored = StoredArray.write(opened.store, "work/a/b/1", values)
    np.testing.assert_array_equal(np.asarray(stored), values, strict=True)
    np.testing.assert_array_equal(zarr.open_array(opened.store.folder / stored.key)[...], values)
    assert np.isfortran(np.asarray(stored)) == np.isfortran(values)
    assert stored.finite == np.isfinite(values).all()


def test_a_driver_sees_references_where_a_task_sees_arrays(opened):
    large, keys = np.arange(2e6), iter("123")
    output = {"large": large, "small": large[:3], "lazy": Stacked([large])}
    packed = pack(output, lambda a: StoredArray.write(opened.store, f"work/p/{next(keys)}", a))
    assert len(packed) < 1000
    in_driver = unpack(packed, opened.store)
    in_task = unpack(pack(in_driver), opened.store, np.asarray)
    assert [type(one) for one in in_driver.values()] == [StoredArray, np.ndarray, Stacked]
    assert [type(one) for one in in_task.values()] == [np.ndarray, np.ndarray, Stacked]
    assert (2 * in_driver["large"]).sum() == 2 * in_driver["large"].sum() == 2 * large.sum()
    np.testing.assert_array_equal(in_task["lazy"][5:9], in_task["large"][5:9])


def test_companions_that_are_called_alike_pair_in_order():
    headers = [StoredFile(key, "a.hdr", "") for key in "12"]
    images = [
        StoredFile("3", "a.img", ""),
        StoredFile("4", "b.img", ""),
        StoredFile("5", "a.img", ""),
    ]
    placed = with_companions(headers, images)
    assert [[c.key for c in placed[header].companions] for header in headers] == [["3"], ["5"]]
