"""The kinds of input: how a data set becomes batches of tensors, in training and after export."""

from pathlib import Path
from typing import TYPE_CHECKING

from dropworks.data.progress import Progress
from dropworks.inputs import images, torch_datasets
from dropworks.inputs.base import Input, Outline
from dropworks.spec import ExperimentSpec

if TYPE_CHECKING:
    from dropworks.storage import Storage

__all__ = ["AnyPreprocessing", "Input", "Outline", "outline"]

AnyPreprocessing = images.ImagePreprocessing | torch_datasets.TensorPreprocessing


def outline(
    spec: ExperimentSpec,
    data_dir: Path,
    storage: "Storage | None",
    progress: Progress,
    *,
    image_size: int | None = None,
) -> Outline:
    """Find the spec's data, or raise `DataError`. `image_size` counts where the spec has none."""
    if spec.plugin("dataset"):
        return torch_datasets.outline(spec, progress)
    return images.outline(spec, data_dir, storage, progress, image_size)
