import json
import pickle
import shutil
import struct
import zipfile
import zlib

import h5py
import numcodecs
import numpy as np
import pytest
import zarr
from numpy.testing import assert_array_equal
from scipy import io, sparse

import unbraid as ub
from unbraid_compute import limits, tasks
from unbraid_compute.data.columns.variables import Variables
from unbraid_compute.data.dataset import Layout
from unbraid_compute.data.rows import Rows
from unbraid_compute.formats import matrix_files
from unbraid_compute.formats.arrays import read_array
from unbraid_compute.sources.reading import describe

MATRIX = np.arange(24.0).reshape(4, 6) / 4


def save_v73(path, **variables):
    """As MATLAB does: a block of text first, and the axes reversed."""
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, values in variables.items():
            stored = file.create_dataset(name, data=values.T, compression="gzip")
            stored.attrs["MATLAB_class"] = np.bytes_("char" if values.dtype == "u2" else "double")
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")


def save_hdf5(path, values):
    with h5py.File(path, "w") as file:
        file.create_dataset("group/x", data=values, compression="gzip", shuffle=True)


def save_zarr(path, values, **options):
    zarr.create_array(path, data=values, **{"chunks": (3, 4)} | options)


def save_zipped(path, values, inside=False):
    save_zarr(folder := path.with_suffix(""), values)
    shutil.make_archive(str(folder), "zip", *((folder.parent, folder.name) if inside else [folder]))


WRITERS = {
    "c.npy": np.save,
    "fortran-big-endian.npy": lambda path, x: np.save(path, np.asfortranarray(x, ">f8")),
    "one.npz": lambda path, x: np.savez_compressed(path, x=x, tr=2.0, order=np.arange(4)),
    "v4.mat": lambda path, x: io.savemat(path, {"x": x}, format="4"),
    "v5.mat": lambda path, x: io.savemat(path, {"x": x, "tr": 2, "by": "me"}, do_compression=True),
    "struct.mat": lambda path, x: io.savemat(path, {"s": {"in": {"x": x}, "n": 1, "by": "me"}}),
    "packed.mat": lambda path, x: io.savemat(path, {"s": {"x": x}}, do_compression=True),
    "sparse.mat": lambda path, x: io.savemat(path, {"x": sparse.csc_array(x)}),
    "v73.mat": lambda path, x: save_v73(path, x=x, names=np.ones((3, 9), "u2")),
    "text.mat": np.savetxt,
    "plain.h5": save_hdf5,
    "zstd.zarr": save_zarr,
    "blosc.zarr": lambda path, x: save_zarr(path, x, compressors=zarr.codecs.BloscCodec()),
    "gzip.zarr": lambda path, x: save_zarr(path, x, compressors=zarr.codecs.GzipCodec()),
    "shards.zarr": lambda path, x: save_zarr(path, x, chunks=(1, 2), shards=(2, 4)),
    "v2.zarr": lambda path, x: save_zarr(path, x, zarr_format=2, order="F"),
    "lz4.zarr": lambda path, x: save_zarr(path, x, zarr_format=2, compressors=numcodecs.LZ4()),
    "group.zarr": lambda path, x: zarr.save_group(path, x=x, time=np.arange(4)),
    "content.zarr.zip": save_zipped,
    "folder.zarr.zip": lambda path, x: save_zipped(path, x, inside=True),
    "trailing.npy": lambda path, x: np.save(path, x[..., None]),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_matrix(tmp_path, monkeypatch, name):
    monkeypatch.setattr(matrix_files, "TASK_BYTES", 150)
    WRITERS[name](tmp_path / name, MATRIX)
    values = describe(tmp_path / name).load().values
    assert_array_equal(values, MATRIX, strict=True)
    assert_array_equal(ub.matrix(tmp_path / name, transpose=True).load().values, MATRIX.T)


def test_both_matlab_versions_agree_on_three_axes(tmp_path):
    cube = MATRIX.reshape(2, 3, 4)
    io.savemat(tmp_path / "v5.mat", {"x": cube})
    save_v73(tmp_path / "v73.mat", x=cube)
    assert_array_equal(read_array(tmp_path / "v5.mat"), cube)
    assert_array_equal(read_array(tmp_path / "v73.mat"), cube)
    with pytest.raises(ub.InvalidInput, match=r"shape \(2, 3, 4\), but must be a matrix"):
        ub.matrix(tmp_path / "v73.mat").load()


def test_a_choice_of_variables_is_left_to_the_user(tmp_path):
    io.savemat(path := tmp_path / "two.mat", {"a": MATRIX, "s": {"b": MATRIX.T}})
    with pytest.raises(
        ub.InvalidInput, match=r"variable: two.mat holds a \(4 x 6\), s.b \(6 x 4\)"
    ):
        ub.matrix(path).load()
    with pytest.raises(ub.InvalidInput, match="no array 'c'"):
        ub.matrix(path, "c").load()
    assert_array_equal(ub.matrix(path, "s.b").load().values, MATRIX.T)


def test_text_loses_its_header_and_ids(tmp_path):
    (tmp_path / "m.csv").write_text(",id,a,b\n0,7,1.5,2\n1,8,3,NA\n")
    assert_array_equal(read_array(tmp_path / "m.csv"), [[1.5, 2], [3, np.nan]])


class Counting(tasks.Runner):
    count = 0

    def map(self, stage, work, batch):
        self.count += len(work)
        return super().map(stage, work, batch)


@pytest.mark.parametrize("dtype", ["u1", "i1", "i2", "i8", "f4", "f8"])
def test_a_dataset_travels_as_npy_and_layout_in_one_task(tmp_path, dtype):
    columns = Variables(count=6, names=list("abcdef"), levels={"a": ["x", "y"]})
    layout = Layout(rows=Rows.of_subjects(["007", "é", "=", "4"]), columns=columns, notes=["Hm."])
    np.save(tmp_path / "array.npy", values := MATRIX.astype(dtype))
    (tmp_path / "layout.json").write_text(layout.model_dump_json(), "utf-8")
    with (runner := Counting()).active():
        data = ub.matrix(tmp_path / "array.npy", layout=tmp_path / "layout.json").read()
    assert (runner.count, data.layout) == (1, layout)
    assert_array_equal(np.asarray(data.values), values, strict=True)


def test_a_large_file_is_read_by_ranges_of_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(matrix_files, "TASK_BYTES", 100)
    np.save(tmp_path / "x.npy", MATRIX)
    assert [part.shape for part in ub.matrix(tmp_path / "x.npy").read().values.parts] == [
        (2, 6)
    ] * 2


@pytest.mark.parametrize("name", ["a.npy", "a.npz", "a.mat", "a.h5", "a.zarr.zip"])
def test_a_damaged_file_is_named(tmp_path, name):
    (tmp_path / name).write_bytes(bytes(range(256)) * 4)
    with pytest.raises(ub.InvalidInput, match=name):
        read_array(tmp_path / name)


def test_complex_numbers_are_refused(tmp_path):
    io.savemat(tmp_path / "z.mat", {"z": MATRIX * 1j})
    with pytest.raises(ub.InvalidInput, match="not real numbers"):
        read_array(tmp_path / "z.mat")


def test_nothing_is_unpickled(tmp_path, monkeypatch):
    objects = MATRIX.astype(object)
    np.save(tmp_path / "a.npy", objects)
    np.savez(tmp_path / "a.npz", x=objects)
    for name, field in (("b.zarr", "compressor"), ("c.zarr", "filters")):
        save_zarr(tmp_path / name, MATRIX, zarr_format=2, compressors=None)
        metadata = json.loads((tmp_path / name / ".zarray").read_text())
        metadata[field] = {"id": "pickle"} if field == "compressor" else [{"id": "pickle"}]
        (tmp_path / name / ".zarray").write_text(json.dumps(metadata))
    for function in ("load", "loads"):
        monkeypatch.setattr(pickle, function, lambda *_, **__: pytest.fail("unpickled"))
    for path in tmp_path.iterdir():
        with pytest.raises(ub.InvalidInput, match=path.name):
            read_array(path)


@pytest.mark.parametrize("way", ["link", "virtual", "raw"])
def test_hdf5_does_not_lead_to_other_files(tmp_path, way):
    save_hdf5(other := str(tmp_path / "other.h5"), MATRIX)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        if way == "link":
            file["x"] = h5py.ExternalLink(other, "group/x")
        elif way == "virtual":
            layout = h5py.VirtualLayout(MATRIX.shape, "f8")
            layout[:] = h5py.VirtualSource(other, "group/x", MATRIX.shape)
            file.create_virtual_dataset("x", layout)
        else:
            file.create_dataset("x", (4, 6), "u1", external=[(other, 0, 24)])
    for variable in (None, "x"):
        with pytest.raises(ub.InvalidInput, match=r"no full array|other files"):
            read_array(tmp_path / "a.h5", variable)


@pytest.mark.parametrize("name", ["one.npz", "v5.mat", "packed.mat", "v73.mat", "zstd.zarr"])
def test_the_limit_applies_to_the_decoded_size(tmp_path, monkeypatch, name):
    WRITERS[name](tmp_path / name, np.zeros((300, 300)))
    monkeypatch.setattr(limits, "DECODED_BYTES", 500_000)
    with pytest.raises(ub.InvalidInput, match="decodes to"):
        read_array(tmp_path / name)


@pytest.mark.parametrize("codec", ["zstd", "blosc", "gzip", "zlib", "lz4"])
def test_a_zarr_chunk_cannot_hold_more_than_its_shape(tmp_path, codec):
    compressor = numcodecs.get_codec({"id": codec})
    save_zarr(tmp_path / "a.zarr", MATRIX, zarr_format=2, compressors=compressor)
    (tmp_path / "a.zarr/0.0").write_bytes(compressor.encode(bytes(10**6)))
    with pytest.raises(ub.InvalidInput, match=r"damaged|too small"):
        read_array(tmp_path / "a.zarr")


def test_an_hdf5_chunk_cannot_hold_more_than_its_shape(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "DECODED_BYTES", 10**5)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        stored = file.create_dataset("x", (4, 6), "f8", chunks=(4, 6), compression="gzip")
        stored.id.write_direct_chunk((0, 0), zlib.compress(bytes(10**6)))
    with pytest.raises(ub.InvalidInput, match="more than its header says"):
        read_array(tmp_path / "a.h5")


def test_countless_empty_chunks_are_refused(tmp_path):
    zarr.create_array(tmp_path / "a.zarr", shape=(2000, 2000), chunks=(1, 1), dtype="u1")
    with pytest.raises(ub.InvalidInput, match="4,000,000 chunks"):
        read_array(tmp_path / "a.zarr")


def test_a_struct_cannot_claim_more_cells_than_it_has(tmp_path):
    io.savemat(path := tmp_path / "a.mat", {"s": {"c": np.full((3, 7), "a", object), "x": MATRIX}})
    assert_array_equal(read_array(path), MATRIX)
    path.write_bytes(
        path.read_bytes().replace(struct.pack("2i", 3, 7), struct.pack("2i", 3, 10**6))
    )
    with pytest.raises(ub.InvalidInput, match="more cells than bytes"):
        read_array(path)


def test_a_zip_file_that_zipfile_cannot_bound_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.npz", "w", zipfile.ZIP_BZIP2) as archive:
        archive.writestr("x.npy", b"")
    with pytest.raises(ub.InvalidInput, match="unusual way"):
        read_array(tmp_path / "a.npz")


def test_real_matlab_files(real_data):
    cube = read_array(real_data / "formats/test3dmatrix_6.1_SOL2.mat")
    assert_array_equal(cube, np.arange(1.0, 25).reshape((2, 3, 4), order="F"), strict=True)
    angles = read_array(real_data / "formats/testhdf5_7.4_GLNX86.mat")
    assert np.allclose(angles, np.linspace(0, 2 * np.pi, 9)[None]) and angles.shape == (1, 9)
