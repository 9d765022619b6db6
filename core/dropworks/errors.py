"""Faults that another attempt would only repeat."""


class ExperimentError(Exception):
    """A fault in the spec, the data or the run itself, told in the user's terms. Never retried."""


class DataError(ExperimentError):
    """A data set is missing, damaged or past a limit."""
