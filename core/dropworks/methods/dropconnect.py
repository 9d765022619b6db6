"""DropConnect (Wan et al., 2013), with one weight mask for each sample (Inoue, 2019)."""

from typing import TYPE_CHECKING

from dropworks.errors import ExperimentError
from dropworks.methods.base import Entrant, Method
from dropworks.methods.standard import Standard

if TYPE_CHECKING:
    from torch import nn

    from dropworks.training.forward import Forward


class DropConnect(Standard):
    """Drops the weights of the Linear after each site. A site without one has ordinary dropout."""

    masks_each_example = False

    @classmethod
    def entrants(cls) -> list[Entrant]:
        """Only one sample, since each further one costs a mask as large as the weights."""
        return Method.entrants()

    def attach(self, forward: "Forward") -> None:
        from dropworks import nn

        if not any(site.linears for site in forward.sites):
            names = ", ".join(site.name for site in forward.sites)
            raise ExperimentError(
                "dropout.method: dropconnect drops the weights of an nn.Linear, but none comes "
                f"directly after a dropout site of this model ({names})"
            )
        for site in forward.sites:
            forward.insert(site, self.layer(site), not_before=site.linears)
            for linear in site.linears:
                forward.replace(linear, nn.DropConnect(linear, site.ratio, samples=self.samples))

    def mask_size(self, linear: "nn.Linear", examples: int) -> int:
        return linear.weight.numel()
