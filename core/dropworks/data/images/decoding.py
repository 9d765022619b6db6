"""Decodes an image file's bytes at their full bit depth, within the limits on an image's size."""

from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from typing import Any, NamedTuple

import imagecodecs
import numpy as np
import tifffile
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError

from dropworks.errors import DataError

MAX_PIXELS = 2**26
MAX_SIDE = 2**16 - 1
MAX_BYTES = 2**28
"""The largest size of one image, both as a file and decoded."""
_TOO_LARGE = (
    f"is past the limit for an image, which is {MAX_PIXELS:,} pixels, {MAX_SIDE:,} on a side "
    f"and {MAX_BYTES // 2**20} MiB"
)

# Pillow supports more formats, but some of those, such as EPS, run external programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "JPEG2000", "AVIF")
_MEMORY_HUNGRY_FORMATS = ("WEBP", "JPEG2000", "AVIF")
"""These decoders hold several copies of an image, so each pixel counts as 8 bytes of the limit."""
_TIFF_MAGIC = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_JPEG2000_HEADER = b"\xff\x4f\xff\x51"

Array = NDArray[Any]


class Undecodable(DataError):
    """A file was read from the disk successfully, but its bytes are not a usable image."""

    def __init__(self, where: str, cause: str) -> None:
        super().__init__(where, cause)
        self.where, self.cause = where, cause

    def __str__(self) -> str:
        return f"{self.where} can't be read: {self.cause}"


class HighDepth(NamedTuple):
    """An image of more than 8 bits, signed values or floats. It needs a range to become 8-bit."""

    colours: Array
    """(H, W, 1) or (H, W, 3)"""
    alpha: Array | None = None


class Decoded(NamedTuple):
    image: Image.Image | HighDepth
    orientation: int
    """The EXIF orientation, which has not been applied to the image yet."""


def check_shape(where: str, width: int, height: int, bytes_per_pixel: int = 1) -> None:
    pixels = width * height
    if pixels > MAX_PIXELS or max(width, height) > MAX_SIDE or pixels * bytes_per_pixel > MAX_BYTES:
        size = f"{width:,} by {height:,} pixels"
        if bytes_per_pixel > 1:
            size += f" of {bytes_per_pixel} bytes"
        raise DataError(f"{where} {_TOO_LARGE}, with {size}: scale it down")


def check_file_size(where: str, size: int) -> None:
    if size > MAX_BYTES:
        raise DataError(f"{where} {_TOO_LARGE}, with {size:,} bytes: scale it down")


@contextmanager
def decoding(where: str) -> Iterator[None]:
    """Turn a decoder's errors into `Undecodable`.

    Don't read files inside this block: a disk error would be taken for a bad image, and the image
    would be left out instead of failing the run.
    """
    try:
        yield
    except (DataError, MemoryError):
        raise
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise DataError(f"{where} {_TOO_LARGE}: scale it down") from None
    except Exception as error:  # Damaged bytes can make a decoder raise anything.
        raise Undecodable(where, str(error) or type(error).__name__) from error


def decode(content: bytes, where: str, side: int, *, keep_whole: bool = False) -> Decoded:
    """Decode an image. A large JPEG may be decoded at a reduced size, which is faster.

    The reduced image keeps at least `side` pixels on its short side, or on its long side if
    `keep_whole` says that it will be padded and not cropped.
    """
    with decoding(where):
        if content.startswith(_TIFF_MAGIC) and (decoded := _decode_unusual_tiff(content, where)):
            return decoded
        try:
            image = Image.open(BytesIO(content), formats=_FORMATS)
        except UnidentifiedImageError:
            cause = f"it is not one of {', '.join(_FORMATS)}" if content else "it is empty"
            raise ValueError(cause) from None
        check_shape(where, *image.size, 8 if image.format in _MEMORY_HUNGRY_FORMATS else 1)
        high_depth = _decode_16_bit_colour(image, content, where)
        if high_depth is None:
            # `draft` lets a JPEG decode at 1/2, 1/4 or 1/8 scale. Other formats ignore it.
            image.draft(None, scaled(image.size, side) if keep_whole else (side, side))
            image.load()
            if image.mode.startswith("I") or image.mode == "F":
                high_depth = _as_high_depth(np.asarray(image)[..., None])
        return Decoded(high_depth or image, image.getexif().get(ExifTags.Base.Orientation, 1))


def scaled(size: tuple[int, int], side: int) -> tuple[int, int]:
    """The size with the same aspect ratio whose long side is `side`."""
    width, height = (max(round(each * side / max(size)), 1) for each in size)
    return width, height


def _decode_16_bit_colour(
    image: ImageFile.ImageFile, content: bytes, where: str
) -> HighDepth | None:
    """Decode a 16-bit colour image, which Pillow would cut to 8 bits. None for other images."""
    if image.mode not in ("RGB", "RGBA") or image.format not in ("PNG", "PPM", "JPEG2000"):
        return None
    codec, _, offset, options = image.tile[0]
    if image.format == "PNG":
        is_16_bit = str(options).endswith(";16B")
    elif image.format == "PPM":
        is_16_bit = codec == "ppm" and options == ("RGB", 2**16 - 1)
    else:
        # This byte of the JPEG 2000 header holds the first channel's bit depth minus one.
        is_16_bit = content[content.index(_JPEG2000_HEADER) + 42] == 15
    if not is_16_bit:
        return None
    check_shape(where, *image.size, 2 * len(image.mode))
    if image.format == "PPM":
        values = np.frombuffer(content, ">u2", 3 * image.width * image.height, offset)
        return _as_high_depth(values.reshape(image.height, image.width, 3))
    read = imagecodecs.png_decode if image.format == "PNG" else imagecodecs.jpeg2k_decode
    return _as_high_depth(read(content))


def _decode_unusual_tiff(content: bytes, where: str) -> Decoded | None:
    """Decode a TIFF with a high bit depth or extra bands, which Pillow misreads or refuses.

    Returns None for an ordinary TIFF, which Pillow can decode.
    """
    with tifffile.TiffFile(BytesIO(content)) as file:
        if not file.pages:
            raise ValueError("it is a TIFF that is cut short or damaged")
        page = file.pages.first
        # The colour channels of each photometric code: 0 is inverted grey, 1 grey, and 2 RGB.
        colours = {0: 1, 1: 1, 2: 3}.get(page.photometric)
        is_8_bit = page.dtype in (np.uint8, np.bool_)
        bands = page.samplesperpixel
        has_alpha = bands - 1 == colours and tuple(page.extrasamples) in ((1,), (2,))
        if colours is None or (is_8_bit and (bands == colours or has_alpha)):
            return None
        if bands > 4:
            raise ValueError(f"it has {bands} bands: save the one or three that you want")
        if page.dtype is None or page.dtype.kind not in "iuf" or page.imagedepth > 1:
            raise ValueError("it should hold one plane of integers or floats")
        check_shape(where, page.imagewidth, page.imagelength, bands * page.dtype.itemsize)
        values = page.asarray(squeeze=False, maxworkers=1)
        values = np.moveaxis(values, 0, -1).reshape(page.imagelength, page.imagewidth, bands)
        orientation = int(page.tags.valueof(ExifTags.Base.Orientation, 1))
    if bands in (2, 4) and not has_alpha:
        if values[..., -1].min() != values[..., -1].max():
            raise ValueError(
                f"it has {bands} bands, and the last is not marked as alpha: "
                "save the one or three that you want"
            )
        values = values[..., :-1]
    if page.photometric == 0:
        white = {"u": 2**page.bitspersample - 1, "i": -1, "f": 1}[values.dtype.kind]
        np.subtract(white, values[..., 0], out=values[..., 0])
    return Decoded(as_image(values) if is_8_bit else _as_high_depth(values), orientation)


def as_image(pixels: NDArray[np.uint8]) -> Image.Image:
    """A Pillow image from (H, W, C) pixels. A second or fourth channel is taken as alpha."""
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def _as_high_depth(values: Array) -> HighDepth:
    if not np.isfinite([values.min(), values.max()]).all():
        raise ValueError("it holds NaN or infinity: replace those with numbers")
    has_alpha = values.shape[2] in (2, 4)
    return HighDepth(values[..., :-1], values[..., -1]) if has_alpha else HighDepth(values)
