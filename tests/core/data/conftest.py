import pytest

from dropworks.data import cache, loading
from dropworks.data.progress import silent
from dropworks.data.sources import built_in
from dropworks.spec.experiment import DatasetSpec
from dropworks.storage import Storage


class Remote(Storage):
    """Like S3, it has no local paths."""

    def local_path(self, key):
        return None


@pytest.fixture(autouse=True)
def _cold_and_offline(monkeypatch):
    loading.forget()
    monkeypatch.setattr(built_in, "DOWNLOADS", {})


@pytest.fixture
def data_dir(tmp_path):
    return tmp_path / "data"


@pytest.fixture
def storage(request, tmp_path):
    kinds = {"folder": Storage, "remote": Remote, "none": lambda _: None}
    return kinds[getattr(request, "param", "folder")](tmp_path / "storage")


@pytest.fixture
def load(data_dir, storage):
    def load(name, size=8, *, crop=False, progress=silent, data_dir=data_dir, **fields):
        spec = DatasetSpec.parse({"name": name, "augment": {"crop": crop}, **fields})
        where = {"data_dir": data_dir, "storage": storage}
        return loading.open_dataset(spec, image_size=size, progress=progress, **where).load()

    return load


@pytest.fixture
def shrink(monkeypatch):
    """Take away the room for data in `memory`, or in memory and on `disk`."""

    def shrink(what):
        loading.forget()
        monkeypatch.setattr(loading, "memory_budget", lambda: 0)
        if what == "disk":
            monkeypatch.setattr(cache, "DISK_SHARE", 0)

    return shrink
