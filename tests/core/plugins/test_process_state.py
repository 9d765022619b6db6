import os
from pathlib import Path

import torch

from dropworks.plugins.process_state import restored_settings


def settings():
    made = torch.ones(1, requires_grad=True) * 2
    return (
        (made.dtype, made.device, made.requires_grad),
        (torch.get_num_threads(), torch.are_deterministic_algorithms_enabled()),
        (torch.get_float32_matmul_precision(), torch.backends.cudnn.benchmark),
        (torch.is_autocast_enabled("cpu"), Path.cwd()),
    )


def test_changes_to_global_settings_end_with_the_block(tmp_path):
    before = settings()
    with restored_settings():
        torch.set_default_dtype(torch.float64)
        torch.set_default_device("meta")
        torch.set_grad_enabled(False)
        torch.set_num_threads(torch.get_num_threads() + 1)
        torch.use_deterministic_algorithms(True)
        torch.set_float32_matmul_precision("medium")
        torch.backends.cudnn.benchmark = True
        torch.set_autocast_enabled("cpu", True)
        os.chdir(tmp_path)
    assert settings() == before
