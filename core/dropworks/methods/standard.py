"""Ordinary dropout (Srivastava et al., 2014) and, with several samples, multi-sample dropout
(Inoue, arXiv:1905.09788)."""

from dropworks.methods.base import TRIED_RATIOS, Entrant, Method

_PAPERS_SAMPLES = 8


class Standard(Method):
    """Inverted dropout at each site, under `samples` independent masks."""

    capturable = True

    @classmethod
    def entrants(cls) -> list[Entrant]:
        ordinary = [{"ratios": ratio} for ratio in TRIED_RATIOS]
        return [
            Entrant(ordinary, "ordinary dropout", is_baseline=True),
            Entrant([each | {"samples": _PAPERS_SAMPLES} for each in ordinary], "multi-sample"),
        ]

    @property
    def equivalent(self) -> str:
        return self.method if any(self.ratios) else "none"
