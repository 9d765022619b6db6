import subprocess
import sys

import numpy as np
import pytest

import dropworks
from dropworks.comparison.table import text


def test_wrong_answers_give_a_verdict_in_points():
    plain, mine = np.random.default_rng(0).random((2, 5, 2000)) < [[[0.30]], [[0.25]]]
    found = dropworks.compare({"mine": mine, "plain": plain}, baseline="plain")
    assert found.verdict.sentence.startswith("Use mine. It is better than the baseline, plain")
    assert found.items[0].difference.covers == "seeds and examples"
    assert f"{mine.mean():.2%}" in text(found)
    right = dropworks.compare({"plain": ~plain, "mine": ~mine}, higher_is_better=True)
    assert right.verdict.outcome == "better"
    assert dropworks.compare({"a": plain, "b": mine}, trivial=0.2).verdict.outcome == "undecided"


@pytest.mark.parametrize(
    ("other", "options", "message"),
    [
        ([1, 2, 3], {}, r"results\['b'\] has the shape \(3,\), and results\['a'\] \(2,\)"),
        ([1, np.nan], {}, r"has nan at \[1\]"),
        ([1], {}, "has 1 seed"),
        ([[1], [1, 2]], {}, "should be an array of"),
        (3, {}, r"has the shape \(\)"),
        ([1, 2], {"baseline": "c"}, "baseline 'c' is not in results"),
        ([1, 2], {"margin": -1}, "margin is -1"),
        ([1, 2], {"groups": [1, 2]}, "groups has the shape"),
    ],
)
def test_bad_input_is_named(other, options, message):
    with pytest.raises(ValueError, match=message):
        dropworks.compare({"a": [1, 2], "b": other}, **options)


def test_it_needs_no_torch():
    code = "import sys, dropworks; dropworks.compare({'a': [1, 2], 'b': [3, 5]})"
    subprocess.run([sys.executable, "-c", f"{code}; sys.exit('torch' in sys.modules)"], check=True)
