"""The commands, with no server up."""

import json

import pytest
from typer.testing import CliRunner

from dropworks.errors import ExperimentError
from dropworks.spec import SpecError
from dropworks_service.cli import app, connection, running
from tests.support.plugins import plugin_file
from tests.support.servers import small


@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.setenv("DROPWORKS_HOME", str(tmp_path / "home"))
    monkeypatch.setattr(connection, "stop_on_sigterm", lambda: None)

    def command(*words):
        return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False).stdout

    return command


def test_adding_listing_and_removing(command, tmp_path):
    talkative = plugin_file(tmp_path, ("import dropworks\n", "import dropworks\nprint('hello')\n"))
    added = json.loads(command("plugins", "add", talkative, "--json"))
    assert [each["name"] for each in added] == ["blobs", "jitter", "tiny"]
    row = ["model", "tiny", "my_work.py", added[0]["sha256"][:8], "One", "hidden", "layer."]
    assert command("plugins", "list").splitlines()[-1].split() == row

    edited = plugin_file(tmp_path, ("@dropworks.dataset\n", ""))
    assert "The dataset blobs is removed" in command("plugins", "add", edited)
    command("plugins", "remove", edited)
    assert json.loads(command("plugins", "--json")) == []


def test_a_file_that_fails_to_import_gives_the_users_traceback(command, tmp_path):
    broken = plugin_file(tmp_path, ("import torch\n", "import no_such_package\n"))
    with pytest.raises(ExperimentError, match=r'(?s)my_work.py", line 1.*import no_such_package'):
        command("plugins", "add", broken)


def test_the_check_before_ray_starts_knows_the_added_plugins(command, tmp_path):
    spec = small(model={"name": "tiny"}, dropout={"method": "jitter"})
    with pytest.raises(SpecError, match="not a known model"):
        running._check_before_ray_starts(spec)
    command("plugins", "add", plugin_file(tmp_path))
    running._check_before_ray_starts(spec)
    running._check_before_ray_starts({"base": spec, "space": {"dropout.width": {"values": [1, 2]}}})
    with pytest.raises(SpecError, match="did you mean 'tiny'"):
        running._check_before_ray_starts(small(model={"name": "tinny"}))
