"""The agent's model cache."""

import hashlib
import os
import shutil

import pytest

import lite
from lite_tools.agent.store import Store


def get_digest_and_size(contents):
    return hashlib.sha256(contents).hexdigest(), len(contents)


def store_model(store, contents):
    stored_bytes = store.reserve_model(*get_digest_and_size(contents))
    return store.write_chunk(*get_digest_and_size(contents), stored_bytes, contents[stored_bytes:])


def test_store_evicts_lru_models_and_keeps_other_files(tmp_path):
    (tmp_path / "notes.model").write_bytes(bytes(1000))
    store, models = Store(tmp_path, 250), [bytes([n]) * 100 for n in range(3)]
    for age, model in enumerate(models[:2]):
        assert store_model(store, model) == 100
        os.utime(store.get_path(get_digest_and_size(model)[0]), (age, age))
    assert store.reserve_model(*get_digest_and_size(models[0])) == 100
    store_model(store, models[2])
    assert [store.get_path(get_digest_and_size(model)[0]).exists() for model in models] == [
        True,
        False,
        True,
    ]
    assert (tmp_path / "notes.model").stat().st_size == 1000


def test_store_evicts_on_full_disk_only_if_model_fits(tmp_path, monkeypatch):
    store, usage = Store(tmp_path, 1000), shutil.disk_usage(tmp_path)
    store_model(store, old := bytes(100))
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=20))
    with pytest.raises(lite.FileError, match="has 120 available"):
        store_model(store, bytes(121))
    assert store.reserve_model(*get_digest_and_size(old)) == 100
    assert store_model(store, bytes(50)) == 50
    assert [path.stat().st_size for path in tmp_path.iterdir()] == [50]


def test_store_keeps_model_pinned_by_other_agent(tmp_path):
    first_store, second_store = Store(tmp_path, 100), Store(tmp_path, 100)
    store_model(first_store, first := bytes(80))
    store_model(second_store, bytes(90))
    assert first_store.get_path(get_digest_and_size(first)[0]).exists()


def test_store_keeps_partial_upload_across_agents(tmp_path):
    store, model = Store(tmp_path, 100), b"0123456789"
    store.reserve_model(*get_digest_and_size(model))
    store.write_chunk(*get_digest_and_size(model), 0, model[:4])
    assert Store(tmp_path, 100).reserve_model(*get_digest_and_size(model)) == 4


def test_store_treats_corrupt_entry_as_missing(tmp_path):
    store, model = Store(tmp_path, 100), b"0123456789"
    store_model(store, model)
    store.get_path(get_digest_and_size(model)[0]).write_bytes(bytes(10))
    assert store.reserve_model(*get_digest_and_size(model)) == 0


def test_store_accepts_concurrent_uploads_of_one_model(tmp_path):
    stores, model = [Store(tmp_path, 100), Store(tmp_path, 100)], b"0123456789"
    assert [store.reserve_model(*get_digest_and_size(model)) for store in stores] == [0, 0]
    for start, stored_bytes in ((0, 5), (5, 10)):
        assert {
            store.write_chunk(*get_digest_and_size(model), start, model[start:][:5])
            for store in stores
        } == {stored_bytes}


def test_store_rejects_writes_outside_reservation(tmp_path):
    store, (digest, size) = Store(tmp_path, 100), get_digest_and_size(b"0123")
    with pytest.raises(lite.FileError, match="--cache-size"):
        store.reserve_model(digest, 101)
    with pytest.raises(lite.InputError, match="SHA-256"):
        store.reserve_model("../model", size)
    store.reserve_model(digest, size)
    with pytest.raises(lite.InputError, match="exceeds the upload's size"):
        store.write_chunk(digest, size, 0, b"01234")
    assert store.write_chunk(digest, size, 2, b"2") == 0


def test_store_rejects_world_writable_directory(tmp_path):
    tmp_path.chmod(0o777)
    with pytest.raises(lite.FileError, match="private directory"):
        Store(tmp_path, 100)
