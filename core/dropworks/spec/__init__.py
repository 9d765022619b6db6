"""Specs: what to train, as data."""

from dropworks.spec.base import Problem, SpecError
from dropworks.spec.experiment import ExperimentSpec

__all__ = ["ExperimentSpec", "Problem", "SpecError"]
