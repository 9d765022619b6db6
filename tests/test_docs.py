"""The manual's commands, programs, specs and links work."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from dropworks.models.network import Blueprint
from dropworks.spec import ExperimentSpec, documents
from dropworks.spec.sweep import SweepSpec

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

LIBRARY = ROOT / "docs" / "python.md"
# These need the reader's files or ids, a download, or a terminal of their own.
ONLY_PARSED = re.compile(r"~/|\b[A-Z_]*ID\b|examples/(\S+/|fast|tpe)|\bserve\b|\bpredict\b")
# A whole comparison takes a minute, and tests/end_to_end has a short one.
ONLY_PLANNED = re.compile(r"^dropworks ask (?!.*--set)")


def blocks(page, language):
    found = re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.M | re.S)
    return [block for block in found if block not in files(page).values()]


def files(page):
    """A block whose first line is a file's name, in a comment, is a file for the commands."""
    found = re.findall(r"^```\w+\n(# (\w+\.(?:py|yaml))\n.*?)^```", page.read_text(), re.M | re.S)
    return {name: block for block, name in found}


def having(*languages, but=None):
    found = [page for page in PAGES if page != but and any(blocks(page, x) for x in languages)]
    return pytest.mark.parametrize("page", found, ids=lambda page: page.name)


def commands(page):
    for line in "".join(blocks(page, "sh")).replace("\\\n", "").splitlines():
        command = line.partition(" #")[0]
        if command.startswith("dropworks"):
            command += " --dry-run" * bool(ONLY_PLANNED.search(command))
            yield f"{command} --help" if ONLY_PARSED.search(command) else command
        elif command.startswith(("curl", "URL=")):  # the rest sets up, as CI and other tests do
            yield command


@having("sh", "python", but=LIBRARY)
def test_commands_and_programs_run(page, server, tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    for name, text in files(page).items():
        (tmp_path / name).write_text(text)
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = server.environment | {"PATH": path, "DROPWORKS_URL": server.url}
    script, program = "\n".join(commands(page)), "\n".join(blocks(page, "python"))
    for command in (["bash", "-exc", script], [sys.executable, "-c", program]):
        done = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr


def test_a_users_model_and_method_take_under_30_lines_to_a_verdict():
    page = ROOT / "docs" / "plugins.md"
    opening = [files(page)["my_work.py"], files(page)["jitter.yaml"], blocks(page, "sh")[0]]
    assert len("".join(opening).splitlines()) < 30


def test_the_librarys_examples_run_without_a_server(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(blocks(LIBRARY, "python")), names := {})
    assert names["longer"].summary.epoch == 20
    assert names["model"].classes == list("0123456789")
    assert len(names["build"](Blueprint("tiny", 3, 8, 2)).sites) == len(names["TINY"].ratios)


@having("yaml")
def test_whole_specs_are_valid(page):
    for block in blocks(page, "yaml"):
        document = documents.parse(block.encode())
        assert isinstance(document, dict)
        if "base" in document or "dataset" in document:
            (SweepSpec if "base" in document else ExperimentSpec).parse(document)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]
