"""What a training run reports. The loop, the runners, the service and the client share these."""

from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, ConfigDict

from dropworks import methods
from dropworks.tasks import METRICS

_CLASSES_A_LINE = 10
_SPLITS = {
    "train": "during the epoch's training, as the method measures it.",
    "val": "on the validation split. Null where there is none.",
    "test": "on the test split. Null where there is none.",
}


class Record(BaseModel):
    model_config = ConfigDict(
        use_attribute_docstrings=True, json_schema_serialization_defaults_required=True
    )


def _metric_fields(*splits: str) -> dict[str, str]:
    """The description of each recorded metric, by its field's name."""
    return {
        f"{split}_{name}": f"{metric.description} {_SPLITS[split]}"
        for split in splits
        for name, metric in METRICS.items()
        if split != "train" or metric.total
    }


def _add_values(schema: dict[str, Any], model: type["EpochMetrics"]) -> None:
    """Show the known names among the values, in their places among the fixed fields."""
    values = {
        name: {"anyOf": [{"type": "number"}, {"type": "null"}], "description": description}
        for name, description in model.described_values().items()
    }
    properties = schema["properties"] | values
    schema["properties"] = {name: properties[name] for name in model.names()}


class EpochMetrics(Record):
    """One epoch. Beside the fixed fields it has a value for each metric, such as `val_error`."""

    model_config = ConfigDict(extra="allow", json_schema_extra=_add_values)
    __pydantic_extra__: dict[str, float | None]

    epoch: int
    """The epoch, counted from 1."""
    step: int
    """Optimizer steps since the start of the run."""
    lr: float
    """The learning rate at the epoch's last step."""
    seconds: float
    """The epoch's training time, with data loading and without evaluation."""
    images_per_second: float
    """Training examples over `seconds`. Each counts once, whatever the number of samples."""

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> float | None: ...

    @property
    def values(self) -> dict[str, float | None]:
        """The metrics, and the means of what the method schedules, by name."""
        return self.__pydantic_extra__

    @classmethod
    def described_values(cls) -> dict[str, str]:
        """The values that every epoch has, null where they don't apply. A plugin may add more."""
        scheduled = {
            name: f"{meaning}, averaged over the epoch's steps. Null for other methods."
            for method in methods.built_in().values()
            for name, meaning in method.scheduled.items()
        }
        return _metric_fields("train", "val") | scheduled

    @classmethod
    def names(cls) -> list[str]:
        """The fixed fields and the known values, in the order of a table's columns."""
        epoch = ["epoch", "step", *_metric_fields("train", "val"), "lr"]
        epoch += [*EpochMetrics.described_values(), *EpochMetrics.model_fields]
        return list(dict.fromkeys([*epoch, *cls.described_values(), *cls.model_fields]))


class Summary(EpochMetrics):
    """The kept model: its epoch's metrics, and its result on the test split."""

    test_examples: int
    """The size of the test split. 0 with `dataset.fold: all`, where the test metrics are null."""

    @classmethod
    def described_values(cls) -> dict[str, str]:
        return super().described_values() | _metric_fields("test")


class LeftOut(Record):
    """Part of a data set that takes no part in training or evaluation."""

    name: str
    """The file, folder or rows."""
    reason: str
    """Why."""


class DataSummary(Record):
    """What was read from a data set, after its limits and splits were applied."""

    classes: list[str]
    """The names of the classes, in the order of the model's outputs."""
    train: int
    """The number of training examples."""
    val: int
    """The number of validation examples."""
    test: int
    """The number of test examples."""
    train_counts: list[int]
    """The training examples of each class."""
    val_counts: list[int]
    """The validation examples of each class."""
    test_counts: list[int]
    """The test examples of each class."""
    left_out: list[LeftOut]
    """What was not used, and why."""
    pooled: bool = False
    """Whether the data's own splits were pooled, for cross-validation."""
    integer_range: tuple[float, float] | None = None
    """The values that become 0 and 255, where images hold integers other than bytes."""
    float_range: tuple[float, float] | None = None
    """The same for images that hold floats."""

    def lines(self) -> list[str]:
        """The summary as the log shows it."""
        classes = [f"{name} {train}/{val}/{test}" for name, train, val, test in self.by_class()]
        parts = (classes[n : n + _CLASSES_A_LINE] for n in range(0, len(classes), _CLASSES_A_LINE))
        return [
            f"Data: {self.sizes()}",
            *(f"Classes (train/val/test): {', '.join(part)}" for part in parts),
            *self.notes(),
        ]

    def sizes(self) -> str:
        sizes = f"{self.train:,} training, {self.val:,} validation and {self.test:,} test examples"
        return f"{sizes} in {len(self.classes):,} classes"

    def by_class(self) -> list[tuple[str, int, int, int]]:
        """Each class with its training, validation and test examples."""
        counts = self.train_counts, self.val_counts, self.test_counts
        return list(zip(self.classes, *counts, strict=True))

    def notes(self) -> list[str]:
        """What the counts alone don't show."""
        ranges = {"Integers": self.integer_range, "Floats": self.float_range}
        notes = [
            f"{kind} from {span[0]:g} to {span[1]:g} become the levels 0 to 255"
            for kind, span in ranges.items()
            if span
        ]
        if self.pooled:
            notes.append("The data's own splits were pooled for cross-validation")
        if not self.test:
            notes.append("Trained on every example, so there is no validation or test result")
        if untrained := [
            name for name, train, *others in self.by_class() if not train and any(others)
        ]:
            notes.append(f"Evaluated but never trained on: {', '.join(untrained)}")
        return notes + [f"Left out: {each.name} ({each.reason})" for each in self.left_out]


class Environment(Record):
    """What a result depends on beside its spec."""

    versions: dict[str, str]
    """Of Python, Dropworks and the libraries that compute."""
    device: str
    """The processor or GPU of the first worker."""
    threads: int
    """Threads of each worker."""
    precision: str
    """The floating-point type of the matrix products."""
    data_fingerprint: str
    """A hash of the examples and of how they are split."""
    train_fingerprint: str | None = None
    """A hash of the training examples. Null, like the next two, for runs of release 0.1.0."""
    val_fingerprint: str | None = None
    """A hash of the validation examples."""
    test_fingerprint: str | None = None
    """A hash of the test examples."""
    recipe: str = "1"
    """The version of the training recipe: "1+2" for a run that began under 1 and went on in 2."""


class Checkpoint(Record):
    """A saved position, from which a run goes on exactly."""

    key: str
    """The file's key in the storage."""
    epoch: int
    """Epochs that were complete."""
    step: int
    """Optimizer steps that were taken."""
