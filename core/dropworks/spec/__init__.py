"""Specs: what to train, as data."""

from dropworks.spec.experiment import ExperimentSpec
from dropworks.validation import Problem, SpecError

__all__ = ["ExperimentSpec", "Problem", "SpecError"]
