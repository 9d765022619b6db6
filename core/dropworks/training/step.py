"""One optimizer step. It reads only tensors and never waits for them, so it can be captured."""

from collections import defaultdict

import torch
from torch import Tensor, nn

from dropworks.export import Classifier
from dropworks.training.batches import LABEL, Batch, augmented
from dropworks.training.objective import Objective
from dropworks.training.optimizers import build_optimizer
from dropworks.training.team import Team


class Step:
    def __init__(
        self, model: Classifier, team: Team, precision: torch.dtype, *, capturable: bool = False
    ) -> None:
        self.model, self._team, self._precision = model, team, precision
        self.device = model.mean.device
        self.objective = Objective(model.spec, model.network, team)
        self.weights = {
            name: weight
            for name, weight in model.network.named_parameters()
            if weight.requires_grad
        }
        groups = self._by_lr_factor()
        self._lr_factors = torch.tensor(list(groups), device=self.device)
        self._lrs = torch.zeros_like(self._lr_factors)
        self.optimizer = build_optimizer(
            model.spec.optimizer, list(groups.values()), self._lrs, capturable=capturable
        )
        self.scaler = torch.amp.GradScaler(self.device.type, enabled=precision == torch.float16)
        # The scaler makes its state in its first `scale`. A worker whose first forward pass fails
        # never gets there, and still has to step with the others.
        self.scaler.scale(torch.zeros((), device=self.device))
        self.totals = torch.zeros(2, dtype=torch.float64, device=self.device)
        """The loss and the right answers in this epoch so far, summed over all workers."""
        self._shared = self._pool_gradients() if team.size > 1 else None

    def __call__(self, batch: Batch) -> None:
        torch.mul(batch.settings[0], self._lr_factors, out=self._lrs)
        if (shared := self._shared) is None:
            self.totals += self._backward(batch)
        else:
            shared.zero_()
            self.objective.begin_step()
            with self._team.holding_faults():
                shared[-2:] = self._backward(batch)
            self.objective.end_step()
            self._team.sum(shared)
            self.totals += shared[-2:]
        with self._team.holding_faults():
            self.scaler.step(self.optimizer)
            self.scaler.update()
        if shared is None:
            self.drop_gradients()

    def drop_gradients(self) -> None:
        for weight in self.weights.values():
            weight.grad = None

    def _backward(self, batch: Batch) -> Tensor:
        """This worker's part of the global batch's mean gradient. Gives its part of the totals."""
        model, (_, rho, examples) = self.model, batch.settings
        flips = model.spec.dataset.augment.flip
        images = model.normalized(augmented(batch, model.preprocessing.image_size, flips=flips))
        if self._precision == torch.float32:
            loss, right = self.objective(images, batch.rows[:, LABEL], rho)
        else:
            # A cached cast would outlive a captured graph's memory.
            with torch.autocast(self.device.type, self._precision, cache_enabled=False):
                loss, right = self.objective(images, batch.rows[:, LABEL], rho)
        self.scaler.scale(loss / examples).backward()
        return torch.stack([loss.detach(), right])

    def _by_lr_factor(self) -> dict[float, list[nn.Parameter]]:
        last = set(self.model.network.sites[-1].parameters())
        groups = defaultdict(list)
        for weight in self.weights.values():
            groups[self.model.spec.optimizer.last_lr_factor if weight in last else 1.0].append(
                weight
            )
        return groups

    def _pool_gradients(self) -> Tensor:
        """One buffer for all gradients and the totals, so that a step needs one collective."""
        weights = self.weights.values()
        sizes = [weight.numel() for weight in weights]
        pool = torch.zeros(sum(sizes) + 2, device=self.device)
        for weight, part in zip(weights, pool[:-2].split(sizes), strict=True):
            weight.grad = part.as_strided(weight.shape, weight.stride())
        return pool
