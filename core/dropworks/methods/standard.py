"""Ordinary dropout (Srivastava et al., 2014) and, with several samples, multi-sample dropout
(Inoue, arXiv:1905.09788)."""

from dropworks.methods.base import Method


class Standard(Method):
    """Inverted dropout at each site, under `samples` independent masks."""

    capturable = True

    @property
    def equivalent(self) -> str:
        return self.method if any(self.ratios) else "none"
