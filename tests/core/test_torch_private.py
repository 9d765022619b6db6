"""Each private name of torch that we use still exists, and still means what we take it to."""

import re
from pathlib import Path

import torch
from torch import nn

import dropworks
from dropworks import torch_private


def test_the_processors_support_for_bfloat16_can_be_asked():
    has_flag = "avx512_bf16" in Path("/proc/cpuinfo").read_text()
    assert torch_private.cpu_has_bfloat16() == has_flag


def test_forward_hooks_of_both_kinds_are_seen():
    plain, before, after = nn.ReLU(), nn.ReLU(), nn.ReLU()
    before.register_forward_pre_hook(print)
    after.register_forward_hook(print)
    assert list(map(torch_private.has_forward_hooks, (plain, before, after))) == [False, True, True]


def test_the_optimizers_capture_check_has_one_of_the_known_names():
    assert any(hasattr(torch.optim.Adam, name) for name in torch_private.CAPTURE_CHECKS)


def test_tensors_are_mapped_inside_containers():
    nested = {"a": [torch.ones(2), "text"]}
    assert torch_private.tree_map_only(torch.Tensor, len, nested) == {"a": [2, "text"]}


def test_no_other_file_uses_a_private_name_of_torch():
    files = Path(dropworks.__file__).parents[2].glob("*/dropworks*/**/*.py")
    users = [file.name for file in files if re.search(r"\btorch(\.\w+)*\._[^_]", file.read_text())]
    assert users == ["torch_private.py"]
