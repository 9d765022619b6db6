import psutil
import pytest

from dropworks import machine
from dropworks.data import preparation
from dropworks.training.memory import usable_memory
from tests.core.data.samples import write


@pytest.mark.parametrize("file", ["memory.max", "memory/memory.limit_in_bytes"])
def test_data_and_training_keep_to_the_containers_limit(file, tmp_path, monkeypatch):
    monkeypatch.setattr(machine, "CGROUP", write(tmp_path, {file: b"4096\n"}))
    assert (usable_memory(), preparation.memory_budget.__wrapped__()) == (4096, 1024)
    write(tmp_path, {file: b"max\n"})
    assert machine.memory_limit() == psutil.virtual_memory().total
