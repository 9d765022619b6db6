"""Scripted runs that store a model and predictions, as real ones do, without Ray or torch."""

import zlib

import numpy as np
import safetensors.numpy

from dropworks import checksums, predictions
from dropworks.protocol import Outcome, attempt_folder
from dropworks.records import Checkpoint, DataSummary, EpochMetrics, LeftOut, Summary
from dropworks.tasks import TASKS
from tests.support.sweeps import ENVIRONMENT, Stage

HOSTILE = '=1+1 <img src="https://example.invalid/x.png"> | *a* \\input{b} 5% ```'
CLASSES = ["cat", "dog", HOSTILE]
LABELS = np.arange(600) % 3
_TASK = TASKS["classification"]


def more_samples_are_better(spec):
    return 1 + np.log2(spec["dropout"]["samples"]) / 3


class Classifiers(Stage):
    """Each run ends at once. The higher `skill(spec)`, the more of `labels` it gets right."""

    def __init__(self, service, skill=more_samples_are_better, labels=LABELS, bias=0):
        super().__init__(service, None)
        self.skill, self.labels, self.bias = skill, labels, bias

    def concluded(self, sweep):
        self.drain()
        assert self.driver(sweep).request("POST", "/conclude").json()
        return sweep

    def _columns(self, spec, skill):
        draw = zlib.crc32(repr((spec["dropout"], spec["training"]["seed"])).encode())
        noise = np.random.default_rng(draw).normal(size=(len(self.labels), len(CLASSES)))
        logits = noise + skill * np.eye(len(CLASSES))[self.labels] + [self.bias, 0, 0]
        return _TASK.columns(logits, self.labels) | {"example": np.arange(len(self.labels))}

    def _train(self, row, report):
        epochs = row.spec["training"]["epochs"]
        for epoch in range(1, epochs + 1):
            progress = 1 - (1 - epoch / epochs) ** 8
            columns = self._columns(row.spec, progress * self.skill(row.spec))
            scores = _TASK.scores(columns)
            fields = dict.fromkeys(EpochMetrics.names(), 1) | {"epoch": epoch, "step": epoch}
            fields |= {f"val_{name}": score for name, score in scores.items()}
            report.metrics.append(EpochMetrics(**fields | {"train_loss": scores["loss"] / 2}))
        fields |= {f"test_{name}": score for name, score in scores.items()}
        report.step, report.environment, report.data = epochs, ENVIRONMENT, self._data()
        report.checkpoints = [Checkpoint(key="none", epoch=epochs, step=epochs)]
        report.outcome = Outcome(
            kind="succeeded",
            summary=Summary(**fields, test_examples=len(self.labels)),
            model_key=self._store(row, columns),
        )

    def _data(self):
        counts = np.bincount(self.labels, minlength=len(CLASSES)).tolist()
        splits = ("train", "val", "test")
        return DataSummary(
            classes=CLASSES,
            **dict.fromkeys(splits, len(self.labels)),
            **{f"{split}_counts": counts for split in splits},
            left_out=[LeftOut(name=HOSTILE, reason="can't be decoded")],
        )

    def _store(self, row, columns):
        key = f"{attempt_folder(row.id, row.attempt)}/model.safetensors"
        metadata = {"version": "2", "experiment": row.id, checksums.KEY: checksums.BLANK}
        model = safetensors.numpy.save({"weight": np.ones(1)}, metadata)
        self.service.storage.write(key, checksums.with_checksum(model))
        trivial = _TASK.trivial_scores(self.labels, self.labels, len(CLASSES))
        content = predictions.encode(
            {"val": columns, "test": columns},
            {"val": trivial, "test": trivial},
            task=_TASK.name,
            classes=CLASSES,
            train_examples=len(self.labels),
        )
        self.service.storage.write(predictions.key_beside(key), content)
        return key
