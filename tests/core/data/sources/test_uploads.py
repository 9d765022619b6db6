import gzip
import stat
import tarfile
import tempfile
import zipfile

import pytest

from dropworks.data.files.limits import Limits
from dropworks.data.sources import uploads
from dropworks.data.sources.listing import datasets
from dropworks.errors import DataError
from tests.core.data.samples import (
    PETS,
    assert_same,
    noise,
    npz,
    pictures,
    shard,
    tarred,
    write,
    zero_a_stretch,
    zipped,
)

WRAPPED = {f"./my pets/{name}": content for name, content in PETS.items()} | {".DS_Store": b"x"}
FILES = {
    "a.zip": zipped(WRAPPED),
    "a.tar": tarred(WRAPPED, ""),
    "a.tar.gz": tarred(WRAPPED),
    "a.tar.bz2": tarred(WRAPPED, "bz2"),
    "a.npz": npz(images=noise(0, 10, 8, 8), labels=[0, 1] * 5),
    "a.parquet": shard(PETS.values(), [0] * 12 + [1] * 13, ["cat", "dog"]),
    "b.zip": zipped({"x/train.npz": npz(x=noise(0, 10, 8, 8), y=[0, 1] * 5)}),
    "c.zip": zipped({"x/train.parquet": shard(PETS.values(), [0] * 12 + [1] * 13)}),
}


@pytest.fixture
def upload(storage, tmp_path, monkeypatch):
    (tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temporary"))

    def upload(content, name="sent", **options):
        uploads.store(storage, name, write(tmp_path, {"body": content}) / "body", **options)

    return upload


def files_below(folder):
    return {path.name for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("storage", ["folder", "remote"], indirect=True)
@pytest.mark.parametrize("file", FILES)
def test_an_upload_loads_as_it_would_from_the_data_directory(upload, load, data_dir, file):
    upload(FILES[file])
    write(data_dir, {file: FILES[file]})
    assert_same(load("sent"), load(file))


def test_a_packed_folder_loads_as_the_folder_does(storage, load, data_dir):
    folder = write(data_dir / "pets", PETS | {"notes.txt": b"private"})
    (folder / "val").symlink_to(folder / "test")
    with uploads.pack(folder) as file:
        assert "notes.txt" not in zipfile.ZipFile(file).namelist()
        uploads.store(storage, "mes bêtes $(x)", file)
    assert not file.exists()
    assert_same(*(load(name, duplicates="keep") for name in ("mes bêtes $(x)", "pets")))


def test_packing_refuses_what_the_server_would(tmp_path):
    folder = write(tmp_path / "pets", PETS)
    for path, message in ((folder, "limit of 99 bytes"), (tmp_path / "gone", "gone can't be read")):
        with (
            pytest.raises(DataError, match=message),
            uploads.pack(path, limits=Limits(file_bytes=99)),
        ):
            pass


@pytest.mark.parametrize("encoding", ["utf-8", "cp437"])
def test_accents_survive_a_zip_that_does_not_mark_its_encoding(upload, load, encoding):
    name = "café".encode(encoding)
    stand_in = "z" * len(name)
    upload(zipped(pictures(**{stand_in: 3, "dog": 3})).replace(stand_in.encode(), name))
    assert load("sent").classes == ["café", "dog"]


@pytest.mark.parametrize(
    ("encoding", "classes"),
    [
        ("shift_jis", ["表面", "表裏"]),
        ("shift_jis", ["犬", "猫"]),
        ("gbk", ["猫", "狗"]),
        ("cp866", ["кот", "пёс"]),
    ],
)
def test_a_zip_in_an_unknown_code_page_is_refused(upload, encoding, classes):
    names = [name.encode(encoding) for name in classes]
    stand_ins = [letter * len(name) for letter, name in zip("yz", names, strict=True)]
    content = zipped(pictures(**{f"set_{each}": 3 for each in stand_ins}))
    for stand_in, name in zip(stand_ins, names, strict=True):
        content = content.replace(f"set/{stand_in}/".encode(), b"set/" + name + b"/")
    with pytest.raises(DataError, match=r"Windows code page.*pack it again with UTF-8"):
        upload(content)


@pytest.mark.parametrize("stretch", [(0.3, 0.31), (0.2, 0.6), (0.97, 0.98), (0.9, 1)])
@pytest.mark.parametrize("file", ["a.zip", "a.npz", "b.zip", "a.parquet"])
def test_a_damaged_upload_is_refused_with_advice_that_works(upload, load, storage, file, stretch):
    upload(FILES[file], "my set")
    before = load("my set")
    zero_a_stretch(storage.local_path("datasets/my set.v1.zip"), *stretch)
    with pytest.raises(DataError, match=r"is damaged .*`dropworks datasets remove 'my set'`"):
        load("my set")
    uploads.remove(storage, "my set")
    upload(FILES[file], "my set")
    assert_same(load("my set"), before)


def special(kind, size=0):
    entry = tarfile.TarInfo("train/cat/odd.png")
    entry.type, entry.linkname, entry.size = kind, "0.png", size
    return gzip.compress(entry.tobuf() + bytes(1024))


LINK = zipfile.ZipInfo("train/cat/odd.png")
LINK.external_attr = stat.S_IFLNK << 16
REFUSALS = [
    ("points outside", zipped(PETS | {"../out.png": b"x"}), {}),
    ("points outside", zipped(PETS | {"a\\..\\..\\out.png": b"x"}), {}),
    ("points outside", zipped(PETS | {"C:/out.png": b"x"}), {}),
    ("points outside", tarred(PETS | {"/out.png": b"x"}), {}),
    ("a link", zipped(PETS | {LINK: b"0.png"}), {}),
    ("a link", special(tarfile.SYMTYPE), {}),
    ("a link", special(tarfile.LNKTYPE), {}),
    ("twice", zipped(PETS | {"./train/cat/0.png": b"x"}), {}),
    ("limit of 100 bytes,", FILES["a.zip"], {"file_bytes": 100}),
    ("limit of 900 bytes when expanded", FILES["a.zip"], {"expanded_bytes": 900}),
    ("limit of 900 bytes when expanded", FILES["a.tar.gz"], {"expanded_bytes": 900}),
    (
        "limit of 900 bytes when expanded",
        zipped({"a.npz": npz(x=[0] * 999)}),
        {"expanded_bytes": 900},
    ),
    ("limit of 268,435,456 bytes when expanded", special(tarfile.REGTYPE, 2**30), {}),
    ("list of files is over", special(tarfile.XHDTYPE, 2**30), {}),
    ("limit of 9 files", FILES["a.zip"], {"members": 9}),
    ("limit of 9 labels", FILES["a.npz"], {"members": 9}),
    ("limit of 9 labels", FILES["a.parquet"], {"members": 9}),
    ("limit of 9 bytes of labels", FILES["a.npz"], {"label_bytes": 9}),
    ("limit of 9 bytes of labels", FILES["a.parquet"], {"label_bytes": 9}),
    ("limit of 99 bytes of images in one row group", FILES["a.parquet"], {"row_group_bytes": 99}),
    ("all alike", zipped(dict.fromkeys(PETS, PETS["test/cat/0.png"])), {}),
    ("limit of 9 files", FILES["a.tar"], {"members": 9}),
    ("can't be read", FILES["a.zip"][:-40], {}),
    ("cut short", FILES["a.tar"][: 1024 * 20], {}),
    ("CRC", FILES["a.tar.gz"][:-8] + bytes(8), {}),
    ("should be a zip, tar", b"", {}),
    ("no usable data", zipped({"notes.txt": b"x"}), {}),
    ("no test split", zipped(pictures(cat=1, dog=1)), {}),
    (r"sent/train/cat/\d\.png can't be read", zipped(dict.fromkeys(PETS, b"x")), {}),
]


@pytest.mark.parametrize(("message", "content", "limits"), REFUSALS, ids=[r[0] for r in REFUSALS])
def test_a_bad_upload_is_refused_and_leaves_nothing(upload, tmp_path, message, content, limits):
    with pytest.raises(DataError, match=message):
        upload(content, limits=Limits(**limits))
    assert files_below(tmp_path) == {"body"}


@pytest.mark.parametrize("name", ["cifar10", " digits ", "../x", ".x", "", "a\nb"])
def test_a_built_in_name_or_a_path_is_refused(upload, tmp_path, name):
    with pytest.raises(DataError):
        upload(FILES["a.zip"], name)
    assert files_below(tmp_path) == {"body"}


def test_a_name_is_taken_until_its_upload_is_removed(upload, storage, load, tmp_path):
    upload(FILES["a.zip"])
    with pytest.raises(FileExistsError):
        upload(FILES["a.npz"])
    assert load("sent").classes == ["cat", "dog"]
    uploads.remove(storage, "sent")
    assert not files_below(tmp_path / "storage")
    with pytest.raises(FileNotFoundError):
        uploads.remove(storage, "sent")
    with pytest.raises(DataError, match="no data set"):
        load("sent")
    upload(FILES["a.npz"])
    assert load("sent").classes == ["0", "1"]


def test_an_upload_never_shadows_the_data_directory(upload, load, data_dir):
    write(data_dir / "sent", PETS)
    with pytest.raises(FileExistsError):
        upload(FILES["a.npz"], data_dir=data_dir)
    upload(FILES["a.npz"])
    with pytest.raises(DataError, match="or an upload: rename or remove one"):
        load("sent")


def test_the_listing_names_each_data_set_once(upload, storage, data_dir):
    assert {entry.source for entry in datasets(data_dir, storage)} == {"built_in"}
    upload(FILES["a.zip"])
    present = ["pets/x", "a.npz", "notes.txt", ".hidden/x", "cifar-10-batches-bin/x", "MNIST/x"]
    write(data_dir, dict.fromkeys(present, b""))
    own = [(e.name, e.source) for e in datasets(data_dir, storage) if e.source != "built_in"]
    assert own == [("a.npz", "directory"), ("pets", "directory"), ("sent", "upload")]
