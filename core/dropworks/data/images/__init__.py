"""Decoding one image, and fitting it to the square that training sees."""

from dropworks.data.images.depth import Pixels, ValueRanges
from dropworks.data.images.square import SUFFIXES, Square, read_image, to_square

__all__ = ["SUFFIXES", "Pixels", "Square", "ValueRanges", "read_image", "to_square"]
