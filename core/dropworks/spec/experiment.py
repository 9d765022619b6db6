"""The spec of one experiment."""

import math
import re
import unicodedata
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    SerializeAsAny,
    ValidationInfo,
    field_validator,
    model_validator,
)

from dropworks.data.catalog import AUTO_VALIDATION, BUILT_IN, FOLD_VALIDATION, Fit, dataset_info
from dropworks.messages import suggest
from dropworks.methods import Method
from dropworks.models.catalog import TIMM_PREFIX, ModelInfo, models
from dropworks.plugins.description import Kind, Plugin
from dropworks.plugins.registry import Plugins
from dropworks.spec.dropout import DropoutSchema, parse_dropout
from dropworks.spec.optimizer import OptimizerSpec
from dropworks.tasks import METRICS, TASKS, Task
from dropworks.validation import NotBoolean, Section, Text, refuse

_STORED = object()


def _dataset_name(name: str) -> str:
    if name.startswith(".") or "/" in name or "\\" in name or len(name.encode()) > 200:
        raise ValueError("should name a data set in the data directory, not a path")
    return unicodedata.normalize("NFC", name)


def _model_name(name: str) -> str:
    timm_name = name.removeprefix(TIMM_PREFIX)
    if timm_name != name and not re.fullmatch(r"\w[\w.-]*", timm_name, re.ASCII):
        raise ValueError("should name a timm model, such as timm/resnet18.a1_in1k")
    return name


def _validation(value: Any) -> Any:
    if value in ("test", "auto") or (type(value) in (int, float) and 0 <= value < 1):
        return value
    raise ValueError('should be a fraction from 0 to below 1, "test" or "auto"')


def _fold(value: Any) -> Any:
    if value in (None, "all") or (type(value) is int and value >= 0):
        return value
    raise ValueError('should be a fold\'s number, counted from 0, or "all"')


def _class_weights(value: Any) -> Any:
    if isinstance(value, dict):  # YAML reads the name of a class such as 3 as a number
        value = {str(name): weight for name, weight in value.items()}
    weights = list(value.values()) if isinstance(value, dict) else value
    if value in (None, "balanced") or (
        isinstance(weights, list)
        and weights
        and all(type(weight) in (int, float) and 0 < weight < math.inf for weight in weights)
    ):
        return value
    raise ValueError('should be "balanced", or numbers above 0 in a list or by class name')


if TYPE_CHECKING:
    ObjectiveName = str
else:
    ObjectiveName = Literal[tuple(f"val_{name}" for name in METRICS)]
ClassWeights = Annotated[
    Literal["balanced"] | dict[str, float] | list[float] | None, BeforeValidator(_class_weights)
]
Count = Annotated[int, Field(ge=1, le=10**9), NotBoolean]
Seed = Annotated[int, Field(ge=0, lt=2**32), NotBoolean]
Priority = Annotated[int, Field(ge=-(10**6), le=10**6), NotBoolean]
Tags = Annotated[list[Text], Field(max_length=50)]
DatasetName = Annotated[Text, AfterValidator(_dataset_name)]


class AugmentSpec(Section):
    """Random changes to the training images."""

    crop: bool = True
    """Train on random crops of 7/8 of the side, and evaluate on the centre crop."""
    flip: bool = False
    """Mirror half of the images. By default on for built-in photographs and clothes only."""


class DatasetSpec(Section):
    """The data."""

    name: DatasetName
    """A built-in data set, an uploaded one, or a folder or file in the data directory."""
    train_limit: Count | None = None
    """Use a stratified subset of this size, the same for every seed. Validation comes out of it."""
    test_limit: Count | None = None
    """Test on a stratified subset of this size."""
    validation: Annotated[float | Literal["test", "auto"], BeforeValidator(_validation)] = "auto"
    """The share held out of train; "test"; or "auto": the data's own split, or else 0.1."""
    validation_from: Literal["subset", "all"] = "subset"
    """With train_limit: hold the share out of the subset, or out of all of train before it."""
    duplicates: Literal["drop", "keep"] = "drop"
    """Use one of each set of identical images. By default keep for built-in and plugins' data."""
    folds: Annotated[int, Field(ge=2, le=100), NotBoolean] | None = None
    """Cross-validate: pool the data's splits, set a quarter aside to validate, fold the rest."""
    fold: Annotated[int | Literal["all"] | None, BeforeValidator(_fold)] = None
    """With folds, the one to test on, 0 by default. "all" trains on every example, untested."""
    fit: Fit = "pad"
    """How an image becomes square. By default pad, which keeps all of it; crop if built in."""
    image_size: Annotated[int, Field(ge=1, le=1024), NotBoolean] | None = None
    """The side of the model's input, after the crop. By default the data's, or the model's."""
    augment: AugmentSpec = Field(default_factory=AugmentSpec)
    """Random changes to the training images. The defaults follow the data set."""

    @model_validator(mode="after")
    def _keep_official_splits(self) -> Self:
        if self.name in BUILT_IN:
            self._default(duplicates="keep")
        return self

    @model_validator(mode="after")
    def _resolve_folds(self) -> Self:
        if self.folds is None:
            self._only_for("dataset.folds", "fold")
            return self
        self._default(fold=0)
        if isinstance(self.fold, int) and self.fold >= self.folds:
            refuse("fold", self.fold, f'should be from 0 to {self.folds - 1}, or "all"')
        if self.validation == "test":
            refuse("validation", "test", "should be a fraction with dataset.folds, or left out")
        if self.validation == "auto":
            self.validation = FOLD_VALIDATION
        if self.test_limit:
            message = "has no effect with dataset.folds, where train_limit limits all examples"
            refuse("test_limit", self.test_limit, f"{message}: leave it out", inert=True)
        return self

    def data_size(self, model: ModelInfo) -> int | None:
        """The input size that needs the least resizing of the data. None if image sizes vary."""
        size = dataset_info(self.name).input_size(crop=self.augment.crop)
        return size and max(size, model.min_image_size)

    def resolve(self, model: ModelInfo, *, pretrained: bool) -> None:
        """Fill in and check what depends on the data set and the model."""
        data = dataset_info(self.name)
        self.augment._default(crop=data.crop, flip=data.flip)
        self._default(fit=data.fit)
        if self.validation == "auto" and self.name in BUILT_IN:
            self.validation = AUTO_VALIDATION
        if model.image_size is not None and not pretrained:
            self._default(image_size=self.data_size(model))
        self._default(image_size=model.image_size)
        if self.image_size is not None and self.image_size < model.min_image_size:
            message = f"should be at least {model.min_image_size} for this model"
            refuse("dataset.image_size", self.image_size, message)

    def resolve_for_plugin(self) -> None:
        """Refuse the image settings, because a plugin's Datasets apply their own transforms."""
        self.augment._default(crop=False)
        self._default(duplicates="keep")  # its tensors may be a table's rows, which can be equal
        image_settings = {"image_size": self.image_size, "fit": self.fit != "pad" and self.fit}
        image_settings |= {f"augment.{name}": value for name, value in self.augment}
        for name, value in image_settings.items():
            if value:
                message = "has no effect on a plugin's data set, which has its own transforms"
                refuse(f"dataset.{name}", value, f"{message}: leave it out", inert=True)


class ModelSpec(Section):
    """The network."""

    name: Annotated[Text, AfterValidator(_model_name)] = "cnn8"
    """cnn8, poster_cnn, mlp, vgg16, squeezenet, timm/<name>, or a plugin's model."""
    pretrained: bool = False
    """Start the backbone from its published weights, which are downloaded once."""
    freeze: bool = False
    """Train the head only. Needs pretrained weights."""

    def check(self, plugins: Plugins) -> None:
        """Refuse an unknown model or unusable options. Call this inside a pydantic validator."""
        try:
            info = plugins.model_info(self.name)
        except KeyError:
            known = [*models(), *plugins.names("model")]
            refuse("name", self.name, f"is not a known model: {suggest(self.name, known)}")
        if self.pretrained and not info.has_pretrained:
            refuse("pretrained", True, f"should be false: {self.name} has no published weights")
        if self.freeze and not self.pretrained:
            refuse("freeze", True, "would keep random weights: set pretrained: true as well")


class TrainingSpec(Section):
    """The training loop."""

    epochs: Annotated[int, Field(ge=1, le=100_000), NotBoolean] = 10
    """Passes over the training split."""
    batch_size: Annotated[int, Field(ge=1, le=2**20), NotBoolean] = 100
    """Examples in a step, over all workers together."""
    seed: Seed = 0
    """Decides the initial weights, the order of the data, the augmentation and the masks."""
    batch_repeats: Annotated[int, Field(ge=1, le=1024), NotBoolean] = 1
    """Repeat each augmented batch this many times: the paper's baseline for several samples."""
    label_smoothing: Annotated[float, Field(ge=0, lt=1), NotBoolean] = 0.0
    """The share of each training label that is spread over all classes."""
    keep: Literal["last", "best"] = "last"
    """Which epoch's model is tested and exported: the last, or the best on validation."""
    monitor: ObjectiveName | None = None
    """With keep: best, what chooses the epoch. By default val_error, and then val_loss."""
    class_weights: ClassWeights = None
    """Weights of the classes in the training loss: "balanced", a list, or a mapping by name."""
    precision: Literal["auto", "float32", "mixed"] = "auto"
    """With auto, mixed precision is used where the hardware and the model gain from it."""


class ResourcesSpec(Section):
    """What the experiment takes of the cluster."""

    workers: Annotated[int, Field(ge=1, le=1024), NotBoolean] = 1
    """Processes that share each batch."""
    cpus_per_worker: Annotated[int, Field(ge=1, le=1024), NotBoolean] | None = None
    """Cores, and so threads, for each worker. By default its share of a node, up to 8."""
    gpus_per_worker: Annotated[float, Field(ge=0, le=1024), NotBoolean] | None = None
    """0, a fraction of a GPU, or 1. By default 1 where the cluster has GPUs."""


class ExperimentSpec(Section):
    """One training run. Only `dataset.name` is required."""

    model_config = ConfigDict(
        json_schema_extra={
            "examples": [
                {"dataset": {"name": "digits"}, "model": {"name": "mlp"}, "dropout": {"samples": 8}}
            ]
        }
    )

    name: Text = ""
    """A name for the history and the dashboard. By default the model, data and method."""
    tags: Tags = Field(default_factory=list)
    """Labels to filter the history by."""
    priority: Priority = 0
    """Higher runs first."""
    plugins: list[Plugin] = Field(default_factory=list)
    """The versions of the plugins that it uses. Dropworks fills this in."""
    dataset: DatasetSpec
    """The data."""
    model: ModelSpec = Field(default_factory=ModelSpec)
    """The network."""
    dropout: Annotated[SerializeAsAny[Method], DropoutSchema] = Field(
        default={}, validate_default=True
    )
    """The method under study."""
    optimizer: OptimizerSpec = Field(default_factory=OptimizerSpec)
    """The optimizer."""
    training: TrainingSpec = Field(default_factory=TrainingSpec)
    """The training loop."""
    resources: ResourcesSpec = Field(default_factory=ResourcesSpec)
    """What the experiment takes of the cluster."""

    @classmethod
    def stored(cls, document: object) -> Self:
        """Parse a stored spec, whose defaults are filled in. Its plugins need not be loaded."""
        return cls.model_validate(document, context=_STORED)

    @property
    def available(self) -> Plugins:
        """The models, methods and data sets that this spec's names refer to in this process."""
        return Plugins(self.plugins)

    @property
    def model_info(self) -> ModelInfo:
        return self.available.model_info(self.model.name)

    @property
    def task(self) -> Task:
        return TASKS["classification"]

    def plugin(self, kind: Kind) -> Plugin | None:
        return next((each for each in self.plugins if each.kind == kind), None)

    @field_validator("model")
    @classmethod
    def _check_model(cls, model: ModelSpec, info: ValidationInfo) -> ModelSpec:
        if info.context is not _STORED:
            model.check(Plugins(info.data.get("plugins", ())))
        return model

    @field_validator("dropout", mode="wrap")
    @classmethod
    def _parse_dropout(cls, section: object, _: object, info: ValidationInfo) -> Method:
        recorded = info.data.get("plugins", ())
        return parse_dropout(section, Plugins(recorded, with_code=info.context is not _STORED))

    @model_validator(mode="after")
    def _resolve(self, info: ValidationInfo) -> Self:
        """Fill in and check what depends on several sections."""
        if info.context is _STORED:
            return self
        named: dict[Kind, str] = {
            "dataset": self.dataset.name,
            "model": self.model.name,
            "method": self.dropout.method,
        }
        found = [self.available.find(kind, name) for kind, name in named.items()]
        self.plugins = [plugin for plugin in found if plugin]
        model, pretrained, frozen = self.model_info, self.model.pretrained, self.model.freeze
        if self.plugin("dataset"):
            self.dataset.resolve_for_plugin()
        else:
            self.dataset.resolve(model, pretrained=pretrained)
        flip = self.dataset.augment.flip
        self.dropout.resolve(model, flip=flip, epochs=self.training.epochs, frozen=frozen)
        self.optimizer.resolve(model, pretrained=pretrained, frozen=frozen)
        self._default(name=f"{self.model.name}-{self.dataset.name}-{self.dropout.method}"[:200])
        if self.training.keep == "best" and self.dataset.fold == "all":
            message = "has no effect with dataset.fold: all, which leaves nothing to validate on"
            refuse("training.keep", "best", f"{message}: leave it out", inert=True)
        if self.training.keep == "best" and self.dataset.validation in ("test", 0):
            message = "needs a validation split apart from the test split: use last, or a fraction"
            refuse("training.keep", "best", message)
        if self.training.monitor and self.training.keep != "best":
            message = "applies only with keep: best: set that, or leave it out"
            refuse("training.monitor", self.training.monitor, message, inert=True)
        copies_differ = self.dropout.masks_each_example and any(self.dropout.random_ratios)
        if self.training.batch_repeats > 1 and not copies_differ:
            message = (
                "would give identical copies, since no dropout site draws a mask for each "
                "example: use 1, or standard dropout with a ratio above 0"
            )
            refuse("training.batch_repeats", self.training.batch_repeats, message, inert=True)
        if self.training.batch_size < self.resources.workers:
            message = f"should be at least the number of workers, {self.resources.workers}"
            refuse("training.batch_size", self.training.batch_size, message)
        return self
