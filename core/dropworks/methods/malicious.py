"""Malicious dropout (Maris and Pashayev)."""

from typing import TYPE_CHECKING, Annotated, ClassVar, Literal

from pydantic import Field

from dropworks.errors import ExperimentError
from dropworks.methods.base import Entrant, Method
from dropworks.models.catalog import ModelInfo
from dropworks.rho_schedules import ScheduleSpec
from dropworks.validation import NotBoolean

if TYPE_CHECKING:
    from torch import Tensor, nn

    from dropworks.nn import Schedule
    from dropworks.training.forward import Forward


class Malicious(Method):
    """Drops the last Linear's inputs that help the true class most. Earlier sites are standard."""

    schedule: ScheduleSpec = Field(default_factory=ScheduleSpec)
    """The ρ schedule. By default static, at 0.5%."""
    omega: Annotated[float, Field(ge=0, le=1e6), NotBoolean] | None = None
    """The weight of the other classes in a unit's score. By default 1/(C-1)."""
    scope: Literal["example", "batch"] = "example"
    """Rank units for each example (the default), or once for the batch."""
    rescale: bool = False
    """Scale the kept units up, as ordinary dropout does. By default false."""

    capturable = True
    scheduled: ClassVar = {"rho": "Units that malicious dropout dropped"}
    dependents: ClassVar = {
        "schedule.kind": (
            "schedule.offset",
            "schedule.rate",
            "schedule.period",
            "schedule.otherwise",
        )
    }

    @classmethod
    def entrants(cls) -> list[Entrant]:
        schedules = [
            ("static", "0.5%"),
            ("periodic", "2%"),
            ("static", "2%"),
            ("forward_annealing", "2%"),
        ]
        return [Entrant([{"schedule.kind": kind, "schedule.rho": rho} for kind, rho in schedules])]

    @property
    def random_ratios(self) -> list[float]:
        return self.ratios if self.schedule.falls_back else self.ratios[:-1]

    def resolve(self, model: ModelInfo, *, flip: bool, epochs: int, frozen: bool) -> None:
        self.schedule.span(epochs)
        super().resolve(model, flip=flip, epochs=epochs, frozen=frozen)

    def attach(self, forward: "Forward") -> None:
        from dropworks.nn import MaliciousDropout

        linear = _output_layer(forward)
        last = next((site for site in forward.sites if linear in site.linears), forward.sites[-1])
        for site in forward.sites:
            forward.insert(site, self.layer(site), not_before=[linear])
        is_random = self.views or self.schedule.falls_back or any(each.p for each in forward.layers)
        if self.samples > 1 and not is_random:
            raise ExperimentError(
                f"dropout.samples: the {self.samples} samples would be identical, since malicious "
                "dropout takes this model's only random site: use 1, or a periodic schedule"
            )
        try:
            layer = MaliciousDropout(
                linear,
                self._schedule(forward),
                self.omega,
                scope=self.scope,
                rescale=self.rescale,
                p=last.ratio,
                ignore_index=forward.task.padding,
                group=forward.worker_sum(linear.in_features) if self.scope == "batch" else None,
            )
        except ValueError as error:
            raise ExperimentError(f"dropout.schedule.rho: {error}") from None

        def call(features: "Tensor") -> "Tensor":
            labels = forward.targets
            by_sample = features.unflatten(0, (-1, len(labels)))  # (M, B, n)
            # The mask has seen the label, so the training metrics use the logits without it.
            # An affine layer's mean output is its output for the mean input.
            forward.predictions = linear(by_sample.detach().mean(0)).detach()
            logits: Tensor = layer(by_sample, labels.unsqueeze(0), rho=forward.scheduled["rho"])
            return logits.flatten(0, 1)

        forward.replace(linear, layer, call)

    def schedule_values(self, forward: "Forward", steps: "Tensor", epoch: int) -> "list[Tensor]":
        units, epochs = _output_layer(forward).in_features, steps.new_full(steps.shape, epoch)
        return [self._schedule(forward).at(steps, units, epoch=epochs)]

    def _schedule(self, forward: "Forward") -> "Schedule":
        from dropworks.nn import Schedule

        return Schedule(**self.schedule.model_dump(), steps_per_epoch=1, seed=forward.seed("rho"))


def _output_layer(forward: "Forward") -> "nn.Linear":
    if (linear := forward.network.output_layer) is None:
        raise ExperimentError(
            "dropout.method: malicious scores units by the weights of the last layer, so the "
            "model should end in an nn.Linear from (batch, features) to one output for each class"
        )
    return linear
