import pytest
from typer.testing import CliRunner

from dropworks_service.cli import app


@pytest.fixture
def command(service, monkeypatch):
    monkeypatch.setenv("DROPWORKS_URL", service.url)
    monkeypatch.setenv("DROPWORKS_TOKEN", service.settings.admin_token())

    def command(*words):
        result = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
        return result.stdout

    return command
