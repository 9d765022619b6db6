import re
from pathlib import Path

from dropworks.models.network import Blueprint

PAGE = Path(__file__).parents[3] / "docs" / "python.md"


def test_the_examples_of_the_python_page_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for example in re.findall(r"```python\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.DOTALL):
        exec(example, names)
    assert names["longer"].summary.epoch == 20
    assert names["model"].classes == list("0123456789")
    assert len(names["build"](Blueprint("tiny", 3, 8, 2)).sites) == len(names["TINY"].ratios)
