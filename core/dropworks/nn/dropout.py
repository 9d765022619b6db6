"""Inverted dropout (Srivastava et al., 2014), with masks that are quick to draw on a CPU."""

from torch import Tensor, nn

from dropworks.nn.functional import dropout_samples


class Dropout(nn.Dropout):
    """A replacement for `torch.nn.Dropout`, which can also draw several samples at once."""

    def __init__(self, p: float = 0.5) -> None:
        super().__init__(p)

    def forward(self, features: Tensor) -> Tensor:
        if not (self.training and self.p):
            return features
        return dropout_samples(features, self.p, 1).squeeze(0)

    def sampled(self, features: Tensor, samples: int) -> Tensor:
        """(B, ...) becomes (samples * B, ...), by broadcasting a mask for each sample."""
        return dropout_samples(features, self.p, samples).flatten(0, 1)
