"""From an image file's bytes to all that it holds, within the limits on an image's size."""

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
"""Of one image, both as a file and decoded."""
_TOO_LARGE = (
    f"is past the limit for an image, which is {MAX_PIXELS:,} pixels, {MAX_SIDE:,} on a side "
    f"and {MAX_BYTES // 2**20} MiB"
)

# Pillow knows more, but some of those start other programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "JPEG2000", "AVIF")
_COSTLY_FORMATS = ("WEBP", "JPEG2000", "AVIF")
"""Their decoders hold several copies of an image, so a pixel counts as 8 bytes."""
_TIFF_MAGIC = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_JPEG2000_HEADER = b"\xff\x4f\xff\x51"

Array = NDArray[Any]


class Undecodable(DataError):
    """The bytes were read, and are no image that we can use."""

    def __init__(self, where: str, cause: str) -> None:
        super().__init__(where, cause)
        self.where, self.cause = where, cause

    def __str__(self) -> str:
        return f"{self.where} can't be read: {self.cause}"


class Deep(NamedTuple):
    """Values of more than 8 bits, signed values or floats, which need a range to be shown."""

    colours: Array
    """(H, W, 1) or (H, W, 3)"""
    alpha: Array | None = None


class Decoded(NamedTuple):
    image: Image.Image | Deep
    orientation: int
    """The EXIF tag, which is yet to be applied."""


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
    """For work on bytes in memory only, so that a failing disk never passes for a bad image."""
    try:
        yield
    except (DataError, MemoryError):
        raise
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise DataError(f"{where} {_TOO_LARGE}: scale it down") from None
    except Exception as error:  # Damaged bytes can make a decoder raise anything.
        raise Undecodable(where, str(error) or type(error).__name__) from error


def decode(content: bytes, where: str, side: int, *, whole: bool = False) -> Decoded:
    """A JPEG may come smaller than it is, with `side` on its short side, or its long if `whole`."""
    with decoding(where):
        if content.startswith(_TIFF_MAGIC) and (decoded := _unusual_tiff(content, where)):
            return decoded
        try:
            image = Image.open(BytesIO(content), formats=_FORMATS)
        except UnidentifiedImageError:
            cause = f"it is not one of {', '.join(_FORMATS)}" if content else "it is empty"
            raise ValueError(cause) from None
        check_shape(where, *image.size, 8 if image.format in _COSTLY_FORMATS else 1)
        deep = _deep_colour(image, content, where)
        if deep is None:
            # A large JPEG decodes at a half, a quarter or an eighth of its size for less work.
            image.draft(None, scaled(image.size, side) if whole else (side, side))
            image.load()
            if image.mode.startswith("I") or image.mode == "F":
                deep = _deep(np.asarray(image)[..., None])
        return Decoded(deep or image, image.getexif().get(ExifTags.Base.Orientation, 1))


def scaled(size: tuple[int, int], side: int) -> tuple[int, int]:
    """The size of the same shape whose long side is `side`."""
    width, height = (max(round(each * side / max(size)), 1) for each in size)
    return width, height


def _deep_colour(image: ImageFile.ImageFile, content: bytes, where: str) -> Deep | None:
    """Colour in 16 bits, of which Pillow would keep the upper 8 only."""
    if image.mode not in ("RGB", "RGBA") or image.format not in ("PNG", "PPM", "JPEG2000"):
        return None
    codec, _, offset, options = image.tile[0]
    if image.format == "PNG":
        is_deep = str(options).endswith(";16B")
    elif image.format == "PPM":
        is_deep = codec == "ppm" and options == ("RGB", 2**16 - 1)
    else:
        # This byte of the header holds the first channel's bits, less one.
        is_deep = content[content.index(_JPEG2000_HEADER) + 42] == 15
    if not is_deep:
        return None
    check_shape(where, *image.size, 2 * len(image.mode))
    if image.format == "PPM":
        values = np.frombuffer(content, ">u2", 3 * image.width * image.height, offset)
        return _deep(values.reshape(image.height, image.width, 3))
    read = imagecodecs.png_decode if image.format == "PNG" else imagecodecs.jpeg2k_decode
    return _deep(read(content))


def _unusual_tiff(content: bytes, where: str) -> Decoded | None:
    """Deep values and extra bands, which Pillow misreads or refuses. None for any other TIFF."""
    with tifffile.TiffFile(BytesIO(content)) as file:
        if not file.pages:
            raise ValueError("it is a TIFF that is cut short or damaged")
        page = file.pages.first
        # These are the codes of grey with white as zero, grey, and RGB.
        colours = {0: 1, 1: 1, 2: 3}.get(page.photometric)
        is_plain = page.dtype in (np.uint8, np.bool_)
        bands = page.samplesperpixel
        has_alpha = bands - 1 == colours and tuple(page.extrasamples) in ((1,), (2,))
        if colours is None or (is_plain and (bands == colours or has_alpha)):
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
    return Decoded(as_image(values) if is_plain else _deep(values), orientation)


def as_image(pixels: NDArray[np.uint8]) -> Image.Image:
    """(H, W, C) pixels, of which a second or fourth channel is alpha."""
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def _deep(values: Array) -> Deep:
    if not np.isfinite([values.min(), values.max()]).all():
        raise ValueError("it holds NaN or infinity: replace those with numbers")
    return Deep(values[..., :-1], values[..., -1]) if values.shape[2] in (2, 4) else Deep(values)
