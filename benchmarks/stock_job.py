"""The stock Ray stack, as a Job: a TorchTrainer that fits an MLP on digits, reporting once.

It writes the time of its first step to the file that its argument names.
"""

import os
import sys
import tempfile
import time
from pathlib import Path

import ray
import torch
from ray import train
from ray.train.backend import Backend
from ray.train.torch import TorchConfig, TorchTrainer
from sklearn.datasets import load_digits
from torch import nn


class Ungrouped(TorchConfig):
    # One worker needs no process group, and a group's store would listen beyond loopback.
    backend_cls = Backend


def loop(config) -> None:
    pixels, labels = (torch.as_tensor(part) for part in load_digits(return_X_y=True))
    pixels = pixels.float() / 16
    hidden = [nn.Linear(64, 256), nn.ReLU(), nn.Dropout(0.3)]
    hidden += [nn.Linear(256, 256), nn.ReLU(), nn.Dropout(0.3)]
    model = nn.Sequential(*hidden, nn.Linear(256, 10))
    optimizer = torch.optim.Adam(model.parameters())
    Path(config["first_step"]).write_text(str(time.time()))
    for _ in range(10):
        for rows in torch.randperm(1294).split(100):
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(model(pixels[rows]), labels[rows])
            loss.backward()
            optimizer.step()
    train.report({"loss": loss.item()})


if __name__ == "__main__":
    # Only a Ray Job has RAY_ADDRESS, so this joins an existing Ray and never starts one.
    ray.init(address=os.environ["RAY_ADDRESS"])
    with tempfile.TemporaryDirectory() as folder:
        TorchTrainer(
            loop,
            train_loop_config={"first_step": sys.argv[1]},
            torch_config=Ungrouped(),
            run_config=train.RunConfig(storage_path=folder),
        ).fit()
