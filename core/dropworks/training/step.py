"""One optimizer step. It reads only tensors and never waits for them, so it can be captured."""

from collections import defaultdict
from contextlib import nullcontext

import torch
from torch import Tensor, nn

from dropworks.inputs import Input
from dropworks.plugins.tracebacks import blaming
from dropworks.training.batches import Batch
from dropworks.training.forward import Forward
from dropworks.training.optimizers import build_optimizer
from dropworks.training.workers import WorkerGroup


class Step:
    def __init__(
        self,
        forward: Forward,
        data: Input,
        workers: WorkerGroup,
        precision: torch.dtype,
        *,
        capturable: bool = False,
    ) -> None:
        self.forward, self.device = forward, workers.device
        self._data, self._workers, self._precision = data, workers, precision
        self._plugin_paths = forward.spec.available.paths()
        network = forward.network.to(memory_format=forward.network.memory_format).to(self.device)
        forward.layers.to(self.device)
        named = dict(network.named_parameters()) | forward.method_state()
        self.weights = {
            name: weight
            for name, weight in named.items()
            if isinstance(weight, nn.Parameter) and weight.requires_grad
        }
        groups = self._by_lr_factor()
        self._lr_factors = torch.tensor(list(groups), device=self.device)
        self._lrs = torch.zeros_like(self._lr_factors)
        self.optimizer = build_optimizer(
            forward.spec.optimizer, list(groups.values()), self._lrs, capturable=capturable
        )
        self.scaler = torch.amp.GradScaler(self.device.type, enabled=precision == torch.float16)
        # The scaler makes its state in its first `scale`. A worker whose first forward pass fails
        # never gets there, and still has to step with the others.
        self.scaler.scale(torch.zeros((), device=self.device))
        self.metrics = forward.task.training_metrics
        self.totals = torch.zeros(len(self.metrics), dtype=torch.float64, device=self.device)
        """The sum of each metric over this epoch's examples so far, on all workers."""
        self._gradients = self._pool_gradients() if workers.size > 1 else None

    def __call__(self, batch: Batch) -> None:
        torch.mul(batch.settings[0], self._lr_factors, out=self._lrs)
        if (gradients := self._gradients) is None:
            self.totals += self._backward(batch)
        else:
            totals = gradients.zero_()[-len(self.totals) :]
            with self._workers.deferring_errors():
                totals.copy_(self._backward(batch))
            self.forward.finish_worker_sums()
            self._workers.sum(gradients)
            self.totals += totals
        with self._workers.deferring_errors():
            self.scaler.step(self.optimizer)
            self.scaler.update()
        if gradients is None:
            self.drop_gradients()

    def drop_gradients(self) -> None:
        for weight in self.weights.values():
            weight.grad = None

    def _backward(self, batch: Batch) -> Tensor:
        """Compute this worker's part of the global batch's mean gradient, and give its totals."""
        forward, examples, scheduled = self.forward, batch.settings[1], batch.settings[2:]
        inputs = self._data.augmented(batch.examples, batch.rows)
        with blaming(self._plugin_paths), forward.attached():
            with self._autocast():
                loss = forward.loss(inputs, batch.targets, scheduled)
            self.scaler.scale(loss / examples).backward()
            assert forward.predictions is not None, "a method's loss should call forward()"
            totals = (each.total for each in self.metrics[1:] if each.total)
            others = (total(forward.predictions, batch.targets) for total in totals)
            return torch.stack([loss.detach(), *others])

    def _autocast(self) -> "torch.autocast | nullcontext[None]":
        if self._precision == torch.float32:
            return nullcontext()
        # A cached cast would outlive a captured graph's memory.
        return torch.autocast(self.device.type, self._precision, cache_enabled=False)

    def _by_lr_factor(self) -> dict[float, list[nn.Parameter]]:
        linear = self.forward.network.layout.last_linear
        last = set(linear.parameters()) if linear else set()
        groups = defaultdict(list)
        for weight in self.weights.values():
            factor = self.forward.spec.optimizer.last_lr_factor if weight in last else 1.0
            groups[factor].append(weight)
        return groups

    def _pool_gradients(self) -> Tensor:
        """One buffer for all gradients and then the totals, so that a step needs one collective."""
        weights = self.weights.values()
        sizes = [*(weight.numel() for weight in weights), len(self.totals)]
        pool = torch.zeros(sum(sizes), device=self.device)
        for weight, part in zip(weights, pool.split(sizes)[:-1], strict=True):
            weight.grad = part.as_strided(weight.shape, weight.stride())
        return pool
