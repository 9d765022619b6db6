"""A network's forward pass in training, with a method's layers at its sites."""

from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import cycle

import torch
from torch import Tensor, nn

from dropworks.errors import ExperimentError
from dropworks.models.network import VIEWS, Network, unchanged_buffers
from dropworks.models.sites import Site
from dropworks.nn import Dropout
from dropworks.seeds import derive
from dropworks.spec import ExperimentSpec
from dropworks.training.workers import WorkerGroup

Function = Callable[[Tensor], Tensor]


def view_count(spec: ExperimentSpec) -> int:
    return min(spec.dropout.samples, VIEWS) if spec.dropout.views else 1


class Forward:
    """What a `Method` works with. Calling it gives the (M, B, ...) outputs for the current batch.

    The batch is repeated for the M samples at the first site, so all that comes before that site
    runs once. The network's modules and weights stay as they are: a method's layers take part only
    inside `attached`, and so evaluation and the exported model are free of them.
    """

    targets: Tensor
    """Those of the current batch: (B, ...). Rows that only fill it up have `task.padding`."""
    scheduled: dict[str, Tensor]
    """The method's scheduled values at the current step, as scalars on the device."""
    predictions: Tensor | None
    """(B, ...) outputs for the training metrics. By default, the mean over the samples."""

    def __init__(self, spec: ExperimentSpec, network: Network, workers: WorkerGroup) -> None:
        self.spec, self.network, self.task = spec, network, spec.task
        ratios = spec.dropout.ratios
        self.sites = [replace(site, ratio=r) for site, r in zip(network.sites, ratios, strict=True)]
        self.layers = nn.ModuleList()
        """All that the method attached. Their own parameters are trained and checkpointed."""
        self.repeats_inputs = False
        """Whether the batch is repeated for the samples at the input, and not at the first site."""
        self.class_weights: Tensor | None = None
        """(classes,) factors of the examples' losses, on the device."""
        self._workers, self._views = workers, view_count(spec)
        self._samples = spec.dropout.samples
        self._before: dict[nn.Module, list[nn.Module | None]] = {}
        """The layer for each of the calls of a site's module in one forward pass."""
        self._instead: dict[nn.Module, Function] = {
            site.module: nn.Identity() for site in self.sites if isinstance(site.module, nn.Dropout)
        }
        self._sum_sizes: list[int] = []
        self._sums_done = 0
        spec.dropout.attach(self)

    def insert(self, site: Site, layer: nn.Module, not_before: Container[nn.Linear] = ()) -> None:
        """Pass the site's features through this layer, except where they go into `not_before`.

        A network may use one dropout layer in several places, of which only some are excepted.
        """
        applies = [not any(linear in not_before for linear in call) for call in site.calls or [()]]
        if any(applies):
            self.layers.append(layer)
            self._before[site.module] = [layer if each else None for each in applies]

    def replace(self, module: nn.Module, layer: nn.Module, call: Function | None = None) -> None:
        """Run `layer` in place of one of the network's modules, through `call` if that is given."""
        self.layers.append(layer)
        self._instead[module] = call or layer

    def seed(self, purpose: str) -> int:
        """A seed that follows from the run's, and that all workers share."""
        return derive(self.spec.training.seed, purpose)

    def worker_sum(self, size: int) -> Callable[[Tensor], None]:
        """A function that sums `size` float32 numbers over the workers, in place, once a step."""
        self._sum_sizes.append(size)

        def add_up(numbers: Tensor) -> None:
            self._sums_done += 1
            self._workers.sum(numbers)

        return add_up

    def __call__(self) -> Tensor:
        inputs = self._inputs
        copies = self.spec.training.batch_repeats * (self._samples if self.repeats_inputs else 1)
        outputs = self._run(torch.cat([inputs] * copies) if copies > 1 else inputs)
        exact = torch.promote_types(outputs.dtype, torch.float32)
        outputs = torch.unflatten(outputs, 0, (-1, len(inputs))).to(exact)
        if self.predictions is None:
            self.predictions = outputs.detach().mean(0)
        return outputs

    def task_loss(self, outputs: Tensor) -> Tensor:
        """For (M, B, ...) outputs: the mean over the samples, summed over the examples."""
        smoothing = self.spec.training.label_smoothing
        return self.task.loss(
            outputs, self.targets, label_smoothing=smoothing, weights=self.class_weights
        )

    def loss(self, inputs: Tensor, targets: Tensor, scheduled: Tensor) -> Tensor:
        """The method's loss on a batch. Call this, and its backward pass, inside `attached`."""
        method = self.spec.dropout
        self._inputs, self.targets, self.predictions = inputs, targets, None
        self.scheduled = dict(zip(method.scheduled, scheduled, strict=True))
        return method.loss(self)

    def method_state(self) -> dict[str, Tensor]:
        """The parameters and buffers that the method's layers add to the network's."""
        in_network = {*self.network.parameters(), *self.network.buffers()}
        named = (*self.layers.named_parameters(), *self.layers.named_buffers())
        prefix = f"method/{self.spec.dropout.method}"
        return {f"{prefix}/{name}": tensor for name, tensor in named if tensor not in in_network}

    def finish_worker_sums(self) -> None:
        """End a step. A worker whose step failed still joins the sums that the others wait in."""
        for size in self._sum_sizes[self._sums_done :]:
            self._workers.sum(torch.zeros(size, device=self._workers.device))
        self._sums_done = 0

    @contextmanager
    def attached(self) -> Iterator[None]:
        """Route the calls of the sites' modules through the method's layers."""
        modules = {self.network.layout.first.module, *self._before, *self._instead}
        with _overriding({module: partial(self._call, module) for module in modules}):
            yield

    def try_out(self, inputs: Tensor) -> None:
        """Learn from trial passes what a plugin's code doesn't declare, before training."""
        if self._samples > 1 and not self.network.head:
            self._choose_where_to_sample(inputs)
        if self.spec.plugin("method") and not (self._sum_sizes or self.spec.dropout.scheduled):
            # A layer learns its site's width from its first input, and may make its weights then.
            self._inputs, self.predictions = inputs, None
            self.targets = torch.zeros(len(inputs), dtype=torch.int64)
            with self.attached(), unchanged_buffers(self.network.train()), torch.no_grad():
                self()

    def _choose_where_to_sample(self, inputs: Tensor) -> None:
        """Try whether the layers after the first site can take a batch that has grown there.

        They can't if a residual connection skips that site, or if the batch is not the first axis.
        Then the network's input is repeated for each sample, which gives equal results more slowly.
        """
        network, first, copies = self.network.eval(), self.network.layout.first.module, 3
        expected = torch.cat([network(inputs)] * copies)

        def repeated(features: Tensor) -> Tensor:
            is_one_sample = len(features) == len(inputs)
            outputs: Tensor = first.forward(
                torch.cat([features] * copies) if is_one_sample else features
            )
            return outputs

        try:
            with _overriding({first: repeated}):
                torch.testing.assert_close(network(inputs), expected, rtol=1e-3, atol=1e-5)
        except Exception:
            self.repeats_inputs = True

    def _run(self, inputs: Tensor) -> Tensor:
        self._rows = len(inputs)
        self._next_layer = {module: cycle(layers) for module, layers in self._before.items()}
        outputs: object = self.network(inputs, self._views)
        if not isinstance(outputs, Tensor):
            raise ExperimentError(
                f"model.name: {self.spec.model.name} should give one tensor in training, as it "
                f"does in evaluation, got {type(outputs).__name__}"
            )
        return outputs

    def _call(self, module: nn.Module, features: Tensor) -> Tensor:
        layer = next(self._next_layer[module]) if module in self._before else None
        if self._samples_start_at(module, features):
            copies = -(-self._samples // self._views)
            if type(layer) is Dropout:
                features, layer = layer.sampled(features, copies), None
            else:
                features = features.expand(copies, *features.shape).flatten(0, 1).contiguous()
            if len(features) > (rows := self._samples * self._rows):
                features = features[:rows]
        if layer is not None:
            features = layer(features)
        return self._instead.get(module, module.forward)(features)

    def _samples_start_at(self, module: nn.Module, features: Tensor) -> bool:
        """A network may call its first site again, on features that already hold all samples."""
        return (
            self._samples > self._views
            and not self.repeats_inputs
            and module is self.network.layout.first.module
            and len(features) == self._views * self._rows
        )


@contextmanager
def _overriding(forwards: dict[nn.Module, Function]) -> Iterator[None]:
    """Replace the `forward` of these modules. Within a replacement, the original is back."""

    def override(module: nn.Module, forward: Function) -> None:
        def call(features: Tensor) -> Tensor:
            del vars(module)["forward"]
            try:
                return forward(features)
            finally:
                override(module, forward)

        vars(module)["forward"] = call

    for module, forward in forwards.items():
        override(module, forward)
    try:
        yield
    finally:
        for module in forwards:
            del vars(module)["forward"]
