"""Multi-sample dropout, DropConnect and malicious dropout, for any PyTorch model."""

from dropworks.nn.dropconnect import DropConnect
from dropworks.nn.dropout import Dropout
from dropworks.nn.losses import multi_sample_loss
from dropworks.nn.malicious import MaliciousDropout
from dropworks.nn.multi_sample import MultiSampleDropout
from dropworks.nn.schedules import Schedule

__all__ = [
    "DropConnect",
    "Dropout",
    "MaliciousDropout",
    "MultiSampleDropout",
    "Schedule",
    "multi_sample_loss",
]
