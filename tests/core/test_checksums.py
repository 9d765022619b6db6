import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dropworks import checksums, tensorfile
from dropworks.records import Checkpoint

HEADER = Checkpoint(key=f'"sha256":"{checksums.BLANK}"', epoch=1, step=2)
FILE = tensorfile.encode("model", HEADER, {"a": torch.arange(40.0), "b": torch.ones(0)})


def in_blocks(content, size):
    return [content[start : start + size] for start in range(0, len(content), size)]


@given(st.integers(1, len(FILE)))
def test_a_whole_file_passes_unchanged_in_blocks_of_any_size(size):
    assert b"".join(checksums.checked(in_blocks(FILE, size), "file")) == FILE


def test_a_file_cut_anywhere_is_refused():
    for length in range(len(FILE)):
        with pytest.raises(checksums.DamagedFile, match="damaged"):
            checksums.check(in_blocks(FILE[:length], 64), "file")


def test_a_file_with_any_bit_flipped_is_refused():
    for bit in range(8 * len(FILE)):
        content = bytearray(FILE)
        content[bit // 8] ^= 1 << bit % 8
        with pytest.raises(checksums.DamagedFile, match="damaged"):
            checksums.check([bytes(content)], "file")
