"""DropConnect (Wan et al., 2013), with one weight mask for each sample (Inoue, 2019)."""

from torch import Tensor, nn

from dropworks.nn.functional import dropconnect


class DropConnect(nn.Module):
    """Drop the fraction `p` of a Linear's weights in training, and scale up the rest.

    All examples of a batch share one mask. When the batch holds `samples` copies of the examples,
    one after another, each copy gets its own mask. `MultiSampleDropout` sets `samples` on the
    DropConnect layers inside its head.
    """

    def __init__(self, linear: nn.Linear, p: float = 0.5, *, samples: int = 1) -> None:
        super().__init__()
        if not isinstance(linear, nn.Linear):
            raise TypeError(f"DropConnect takes an nn.Linear, got {type(linear).__name__}")
        if not 0 <= p < 1:
            raise ValueError(f"p should be from 0 to below 1, got {p}")
        self.linear, self.p = linear, p
        self.samples = samples

    def forward(self, features: Tensor) -> Tensor:
        linear = self.linear
        if not self.training:
            outputs: Tensor = linear(features)
            return outputs
        by_sample = features.unflatten(0, (self.samples, -1))
        return dropconnect(by_sample, linear.weight, linear.bias, self.p).flatten(0, 1)

    def extra_repr(self) -> str:
        return f"p={self.p}"
