import json

import pytest

from dropworks.client import ClientError
from dropworks.data.sources import built_in, listing
from dropworks.spec import SpecError
from tests.core.data.samples import PETS, noise, npz, pictures, write

MESSY = PETS | pictures(test_images=2) | {"train/cat/empty.png": b""}


def test_adding_and_showing_give_the_classes_the_sizes_and_what_is_left_out(command, tmp_path):
    added = command("datasets", "add", "my pets", write(tmp_path / "pets", MESSY))
    assert [" ".join(line.split()) for line in added.splitlines()] == [
        "my pets added",
        "18 training, 2 validation and 5 test examples in 2 classes",
        "class train val test",
        "cat 9 1 2",
        "dog 9 1 3",
        "Left out: 2 images in test/images/ (no labels, as train has no class of this name)",
        "Left out: train/cat/empty.png (can't be decoded: it is empty)",
    ]
    assert command("datasets", "show", "my pets").splitlines()[1:] == added.splitlines()[1:]
    shown = json.loads(command("datasets", "show", "my pets", "--json"))
    assert (shown["source"], shown["decoded"]) == ("upload", True)
    assert shown["data"]["test_counts"] == [2, 3]


def test_the_data_directory_and_built_in_sets_are_described_without_a_download(
    client, service, monkeypatch
):
    monkeypatch.delattr(built_in, "download")
    write(service.settings.data_dir, {"a.npz": npz(x=noise(0, 10, 8, 8), y=[0, 1] * 5)})
    assert client.dataset("a").data == client.dataset("a.npz").data
    assert client.dataset("a").data.test_counts == [1, 1]
    digits = client.dataset("digits").data
    assert (digits.train, digits.val, digits.test) == (1294, 144, 359)
    assert client.dataset("cifar10").data is None


def test_too_many_files_are_counted_and_not_decoded(client, service, monkeypatch):
    monkeypatch.setattr("dropworks.data.summary.MOST_DECODED", 20)
    write(service.settings.data_dir / "pets", MESSY)
    found = client.dataset("pets")
    assert (found.decoded, found.data.train + found.data.val) == (False, 21)


def test_unknown_and_unusable_data_sets_are_refused_with_the_cause(client, http, service):
    data_dir = write(service.settings.data_dir, {"pets/notes.txt": b"", "a.npz": b""})
    assert http.get("/datasets/pest").status_code == 404
    for name, message in (("pest", "did you mean 'pets'"), ("pets", "no usable data")):
        with pytest.raises(ClientError, match=message):
            client.dataset(name)
    for name in ("pets", "a", "a.npz", "cifar10"):
        listing.check_exists(name, data_dir, service.storage)
    with pytest.raises(SpecError, match=r"^dataset\.name: .*did you mean 'cifar10'"):
        listing.check_exists("cifar-10", data_dir, service.storage)
