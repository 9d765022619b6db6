"""A network's training loss under the spec's dropout method."""

import torch
from torch import Tensor, nn

from dropworks.errors import ExperimentError
from dropworks.models.network import VIEWS, Network
from dropworks.nn import Schedule, functional, multi_sample_loss
from dropworks.spec import ExperimentSpec
from dropworks.training.batches import IGNORED
from dropworks.training.seeds import derive
from dropworks.training.team import Team


def view_count(spec: ExperimentSpec) -> int:
    return min(spec.dropout.samples, VIEWS) if spec.dropout.views else 1


class Objective:
    """The trunk runs once, and the head runs on all samples at once."""

    def __init__(self, spec: ExperimentSpec, network: Network, team: Team) -> None:
        self._spec, self._network, self._team = spec, network, team
        self._last = network.sites[-1]
        self._schedule: Schedule | None = None
        self._max_rho = 0
        if schedule := spec.dropout.schedule:
            seed = derive(spec.training.seed, "rho")
            self._schedule = Schedule(**schedule.model_dump(), steps_per_epoch=1, seed=seed)
            try:
                self._max_rho = self._schedule.limit(self._last.in_features)
            except ValueError as error:
                raise ExperimentError(f"dropout.schedule.rho: {error}") from None
        self._owes_scores = False

    def rhos(self, steps: Tensor, epoch: int) -> Tensor:
        """ρ at each of these steps of one epoch. It is 0 for the other methods."""
        if self._schedule is None:
            return torch.zeros_like(steps)
        return self._schedule.at(steps, self._last.in_features, epoch=torch.full_like(steps, epoch))

    def __call__(self, images: Tensor, labels: Tensor, rho: Tensor) -> tuple[Tensor, Tensor]:
        """The sum of the examples' losses, and the number that the mean logits get right."""
        dropout, training = self._spec.dropout, self._spec.training
        repeats = training.batch_repeats
        if repeats > 1:
            images = torch.cat([images] * repeats)
        hidden = self._network.features(images, view_count(self._spec))  # (views, B, n)
        ratios = iter(dropout.ratios)
        unmasked = None
        for layer in self._network.head:
            if not isinstance(layer, nn.Linear):
                hidden = layer(hidden.flatten(0, 1)).unflatten(0, hidden.shape[:2])
            elif dropout.method == "dropconnect":
                hidden = self._samples(hidden, 0)
                hidden = functional.dropconnect(hidden, layer.weight, layer.bias, next(ratios))
            elif self._schedule and layer is self._last:
                hidden = self._samples(hidden, 0)
                with torch.no_grad():
                    # An affine layer's mean output is its output for the mean input.
                    unmasked = layer(hidden.view(-1, len(labels), layer.in_features).mean(0))
                otherwise = next(ratios) if self._schedule.falls_back else 0.0
                hidden = layer(self._malicious(hidden, labels.repeat(repeats), rho, otherwise))
            else:
                hidden = layer(self._samples(hidden, next(ratios)))
        exact = torch.promote_types(hidden.dtype, torch.float32)
        logits = hidden.view(-1, len(labels), hidden.shape[-1]).to(exact)  # (M * repeats, B, C)
        loss = multi_sample_loss(
            logits,
            labels,
            reduction="sum",
            ignore_index=IGNORED,
            label_smoothing=training.label_smoothing,
        )
        predicted = (logits.detach().sum(0) if unmasked is None else unmasked).argmax(1)
        return loss, (predicted == labels).sum()

    def begin_step(self) -> None:
        self._owes_scores = self._spec.dropout.scope == "batch"

    def end_step(self) -> None:
        """A worker whose step failed still takes its part in the sum that the others wait for."""
        if self._owes_scores:
            self._share(self._last.weight.new_zeros(self._last.in_features))

    def _samples(self, hidden: Tensor, ratio: float) -> Tensor:
        """(M, B, n) under fresh masks, from (V, B, n). Sample m takes row m % V."""
        samples = self._spec.dropout.samples
        if len(hidden) == samples and not ratio:
            return hidden
        copies = functional.dropout_samples(hidden, ratio, -(-samples // len(hidden))).flatten(0, 1)
        return copies if len(copies) == samples else copies[:samples]

    def _malicious(self, hidden: Tensor, labels: Tensor, rho: Tensor, otherwise: float) -> Tensor:
        dropout = self._spec.dropout
        keep = functional.malicious_mask(
            hidden,
            self._last.weight,
            labels.unsqueeze(0),
            rho,
            dropout.omega,
            scope=dropout.scope or "example",
            ignore_index=IGNORED,
            max_rho=self._max_rho,
            share=self._share,
        )
        return functional.malicious_dropout(
            hidden, keep, rho, rescale=bool(dropout.rescale), otherwise=otherwise
        )

    def _share(self, scores: Tensor) -> None:
        self._owes_scores = False
        self._team.sum(scores)
