"""From a file to an answer, through a real Ray Tune and real runners."""

import json

import numpy as np
from sklearn.datasets import load_digits

from dropworks.export import load_model
from tests.support.plugins import plugin_file


def test_a_file_becomes_a_recommendation_a_report_and_a_model(server, tmp_path):
    digits = load_digits()
    np.savez(tmp_path / "scans.npz", images=digits.images.astype("f4"), labels=digits.target)
    quick = ["--set", "training.epochs=3", "--set", "folds=null", "--set", "confirmation=4"]
    asked = server.command(
        "ask", "scans.npz", "--methods", "multi-sample", *quick, "--json", cwd=tmp_path
    )
    assert asked.returncode == 0, asked.stderr
    assert "1,797 images of about 8 pixels a side" in asked.stderr
    verdict = json.loads(asked.stdout)["verdict"]
    assert verdict["sentence"].startswith("Use ")
    [report], [model] = tmp_path.glob("scans-*.html"), tmp_path.glob("scans-*.safetensors")
    assert verdict["recommended"]["label"] in report.read_text()
    assert load_model(model).classes == list("0123456789")


def test_a_plugins_data_is_read_on_a_runner_and_its_method_joins(server, tmp_path, request):
    server.client.add_plugins(plugin_file(tmp_path))
    request.addfinalizer(lambda: server.client.remove_plugins("my_work.py"))
    asked = server.command("ask", "blobs", "--model", "tiny", "--dry-run", "--json")
    assert asked.returncode == 0, asked.stderr
    assert "300 examples, in 2 classes" in asked.stderr
    assert "jitter" in [
        each["dropout.method"] for each in json.loads(asked.stdout)["configurations"]
    ]
    assert not list(server.client.experiments("name = 'Reading blobs'"))
