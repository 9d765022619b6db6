"""The service with its storage on a real S3-compatible server."""

import numpy as np

from dropworks.export import load_model
from tests.support.servers import small


def test_an_upload_is_trained_on_forked_exported_and_deleted(stack, tmp_path):
    labels = np.arange(200) % 2
    noise = np.random.default_rng(0).integers(0, 100, (200, 8, 8))
    images = (noise + 150 * labels[:, None, None]).astype(np.uint8)
    split = {"x_train": images[:150], "y_train": labels[:150]}
    np.savez(tmp_path / "shades.npz", **split, x_test=images[150:], y_test=labels[150:])
    stack.client.add_dataset("shades", tmp_path / "shades.npz")

    first = stack.client.submit(small(dataset={"name": "shades"}))
    assert stack.ended(first).status == "succeeded"
    assert stack.s3.names("stack/prepared/shades")
    longer = first.fork({"training": {"epochs": 10}})
    first.delete()
    assert stack.files_of(first.id) == []
    assert stack.ended(longer).summary.test_error == 0
    assert [metrics.epoch for metrics in longer.metrics()] == list(range(1, 11))
    assert list(load_model(longer.export(tmp_path / "model")).classes) == ["0", "1"]
    stack.until(lambda: stack.files_of(longer.id) == ["checkpoint", "model", "predictions"])

    longer.delete()
    stack.client.remove_dataset("shades")
    for folder in (f"experiments/{longer.id}", "datasets", "prepared/shades"):
        assert stack.s3.names(f"stack/{folder}") == []
