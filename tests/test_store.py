import numpy as np
import pytest

from gemsbok import generations
from gemsbok.errors import Damaged
from gemsbok.store import Store
from gemsbok_schemas.records import Generation, StoredFile


@pytest.fixture(params=["folder", "object store"])
def store(request, tmp_path):
    if request.param == "folder":
        return Store(str(tmp_path / "a store"), "model", tmp_path / "cache")
    store = Store("mock:///", tmp_path.name, tmp_path / "cache")
    store._system.create_dir(f"{store._root}/{generations.FOLDER}")  # a bucket needs no folders
    return store


def test_arrays_come_back_mapped_and_read_only(store):
    pieces = [np.arange(6, dtype="f4").reshape(3, 2), np.zeros((0, 2), "f4"), np.ones((1, 2), "f4")]
    stored = generations.save(store, {"long": iter(pieces), "none": np.zeros(0, "i8")})
    arrays = generations.map_arrays(store, Generation(1, 1, "", 0, 0, 0, 0, stored))
    assert arrays["long"].tolist() == np.concatenate(pieces).tolist()
    assert (arrays["none"].shape, arrays["long"].flags.writeable) == ((0,), False)
    assert sorted(store.paths(generations.FOLDER)) == sorted(each.file.path for each in stored)
    store.drop_copies([])
    assert (list(store.cache.glob("*")), arrays["long"].sum()) == ([], 17)


def test_python_objects_cannot_be_stored(store):
    with pytest.raises(TypeError, match="must hold numbers"):
        generations.save(store, {"objects": np.array([{}])})


def test_a_changed_or_missing_file_is_damage(store):
    file = store.add(generations.FOLDER, ".bin", [b"whole"])
    store.put(file.path, [b"wh0le"])
    for read in (store.read, store.map):
        with pytest.raises(Damaged, match="checksum"):
            read(file)
    store.delete(file.path)
    for read in (store.read, store.map):
        with pytest.raises(Damaged, match="missing"):
            read(file)


@pytest.mark.parametrize("path", ["../other/file", "/etc/passwd", "a/../../b", "a//b", ""])
def test_a_record_cannot_name_a_file_outside_its_model(store, path):
    with pytest.raises(Damaged, match="not a path inside"):
        store.read(StoredFile(path, 0, ""))
