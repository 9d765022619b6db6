"""No dropout: the plain network."""

from typing import TYPE_CHECKING, Self

from pydantic import model_validator

from dropworks.methods.base import Entrant, Method
from dropworks.validation import refuse

if TYPE_CHECKING:
    from dropworks.training.forward import Forward


class NoDropout(Method):
    """No mask anywhere in the network, and one plain sample."""

    capturable = True
    overrides = ("samples", "ratios", "backbone", "views")

    @classmethod
    def entrants(cls) -> list[Entrant]:
        return [Entrant([{}], "no dropout", is_baseline=True)]

    @model_validator(mode="after")
    def _check_plain(self) -> Self:
        message = "has no effect with method: none: leave it out"
        if any(self.ratios):
            refuse("ratios", self.ratios, message, inert=True)
        if self.backbone:
            refuse("backbone", self.backbone, message, inert=True)
        if self.samples > 1 and not self.views:
            message = (
                "would all be identical with method: none: use 1, or set views: true to train "
                "on mirrored samples without dropout"
            )
            refuse("samples", self.samples, message, inert=True)
        self._default(ratios=[0.0], backbone=0.0)
        return self

    def attach(self, forward: "Forward") -> None:
        """A site without a layer passes its features on."""
