import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dropworks.spec import SpecError, documents

CLEAN = "name: café\noptimizer: {lr: 1e-3}\n"


def test_yaml_is_read_as_version_1_2():
    found = documents.parse(b"{lr: 1e-3, name: no, day: 2027-01-02, seed: 010, time: 1:30}")
    assert found == {"lr": 0.001, "name": "no", "day": "2027-01-02", "seed": 10, "time": "1:30"}


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n").encode(),
        f"---\n{CLEAN}\n\n".encode(),
        b'{\n\t"name": "caf\\u00e9",\n\t"optimizer": {"lr":1e-3}\n}',
    ],
)
def test_a_file_as_editors_save_it_reads_like_a_clean_one(content):
    assert documents.parse(content) == {"name": "café", "optimizer": {"lr": 0.001}}


@pytest.mark.parametrize(
    ("content", "is_json", "said"),
    [
        (b'{"optimizer": {"lr": NaN}}', True, "optimizer.lr: should be a finite number"),
        (b'{"optimizer": {"lr": 1e999}}', True, "optimizer.lr: should be a finite number"),
        (b"optimizer: {lr: .nan}", False, "optimizer.lr: should be a finite number"),
        (b'{"name": "a", "name": "b"}', True, "name: is given twice"),
        (b"name: a\nname: b", False, 'duplicate key "name"'),
        (b"dataset:\n\tname: digits", False, "line 2 column 1"),
        (b'{"name": "a",}', True, "line 1 column"),
        ("name: café".encode("cp1252"), False, "UTF-8"),
        (b'{"name": "\\u0000"}', True, "name: should be text without NUL"),
        (b"name: !!python/object/apply:os.getpid []", False, "not valid YAML"),
        (b"name: !!binary aGk=", False, "name: should be text"),
        (b"[" * 50_000, False, "nests deeper"),
        (b"[" * 50_000, True, "nests deeper"),
        (b"a: &a [*a]", False, "nests deeper"),
        (b"#" * (documents.MAX_BYTES + 1), False, "larger than the limit"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_document_is_refused_with_its_cause(content, is_json, said):
    with pytest.raises(SpecError, match=said):
        documents.parse(content, is_json=is_json)


def test_aliases_work_until_they_expand_past_the_limit():
    assert documents.parse(b"a: &x {b: 1}\nc: {<<: *x, d: 2}")["c"] == {"b": 1, "d": 2}
    lines = ["a0: &a0 [x]"] + [f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]" for n in range(9)]
    with pytest.raises(SpecError, match="aliases expanded"):
        documents.parse("\n".join(lines).encode())


@given(st.text("abc019:-[]{}&*!|>'\"%@#,? \n\t.~<", max_size=30))
def test_any_text_gives_json_data_or_a_spec_error(text):
    try:
        found = documents.parse(text.encode())
    except SpecError:
        return
    assert json.loads(json.dumps(found, allow_nan=False)) == found
