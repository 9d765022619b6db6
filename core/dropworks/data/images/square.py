"""From an image file or array to the square of pixels that training sees."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from dropworks.data.catalog import Fit
from dropworks.data.files.errors import reading
from dropworks.data.images.decoding import Deep, as_image, check_file_size, decode, decoding, scaled
from dropworks.data.images.depth import Extent, Pixels, ValueRanges, to_levels

_READABLE = "jpg jpeg jpe jfif png webp bmp gif tif tiff ppm pgm pbm pnm jp2 avif"
_UNREADABLE = "heic heif jxl svg psd dcm dng cr2 nef"
SUFFIXES = tuple(f".{suffix}" for suffix in f"{_READABLE} {_UNREADABLE}".split())
"""Files that count as images. Those we can't decode are here to be named one by one."""

# ImageOps.exif_transpose rewrites the other tags too, and fails on a camera's odd ones.
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_NEARLY_WHITE = 240


class Square(NamedTuple):
    """What every image of a data set is made into."""

    side: int
    channels: int
    fit: Fit
    ranges: ValueRanges | None
    """None until they are measured, and then a deep image is `Undecodable`."""

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.side, self.side, self.channels


def read_image(
    path: str | Path,
    *,
    side: int,
    channels: int,
    fit: Fit = "crop",
    ranges: ValueRanges | None = None,
) -> Pixels:
    """One file as training would see it before any crop: uint8 (side, side, channels)."""
    with reading(path):
        check_file_size(str(path), Path(path).stat().st_size)
        content = Path(path).read_bytes()
    square = Square(side, channels, fit, ranges or ValueRanges())
    return np.array(to_square(content, square, str(path)))


def to_square(saved: bytes | Pixels, square: Square, where: str) -> Pixels:
    """The image upright, in 8 bits and fitted to the square. The result may be read-only."""
    with decoding(where):
        if isinstance(saved, bytes):
            found, orientation = decode(saved, where, square.side, whole=square.fit == "pad")
            image = _in_8_bits(found, square.ranges) if isinstance(found, Deep) else found
            if orientation in _UPRIGHT:
                image = image.transpose(_UPRIGHT[orientation])
        else:
            # An array has a second or a fourth channel only if that is constant.
            image = as_image(saved[..., : 1 if saved.shape[2] < 3 else 3])
        image = _fitted(_opaque(image), square.side, square.fit)
        if image.mode != (mode := "L" if square.channels == 1 else "RGB"):
            image = image.convert(mode)
        return np.frombuffer(image.tobytes(), np.uint8).reshape(square.shape)


def _in_8_bits(deep: Deep, ranges: ValueRanges | None) -> Image.Image:
    if ranges is None:
        raise ValueError("the range of its values is not known")
    image = as_image(ranges.levels(deep.colours))
    if deep.alpha is not None:
        opacity = Extent(0, float(deep.alpha.max()), 0).range(floats=deep.alpha.dtype.kind == "f")
        image.putalpha(Image.fromarray(to_levels(deep.alpha, opacity)))
    return image


def _opaque(image: Image.Image) -> Image.Image:
    """Grey or RGB, with anything transparent laid on white, or on black if white would hide it."""
    if not image.has_transparency_data:
        return image if image.mode in ("L", "RGB") else image.convert("RGB")
    image = image.convert("RGBA")
    faintest, strongest = image.getchannel("A").getextrema()
    laid = _laid_on("white", image)
    if faintest != strongest and not any(laid.convert("L").histogram()[:_NEARLY_WHITE]):
        return _laid_on("black", image)
    return laid


def _laid_on(colour: str, image: Image.Image) -> Image.Image:
    return Image.alpha_composite(Image.new("RGBA", image.size, colour), image).convert("RGB")


def _fitted(image: Image.Image, side: int, fit: Fit) -> Image.Image:
    width, height = image.size
    if width == height == side:
        return image
    if fit == "stretch" or width == height:
        return image.resize((side, side), Image.Resampling.BILINEAR)
    if fit == "crop":
        short = min(width, height)
        left, top = (width - short) / 2, (height - short) / 2
        box = (left, top, left + short, top + short)
        return image.resize((side, side), Image.Resampling.BILINEAR, box)
    image = image.resize(scaled(image.size, side), Image.Resampling.BILINEAR)
    padded = Image.new(image.mode, (side, side))
    padded.paste(image, ((side - image.width) // 2, (side - image.height) // 2))
    return padded
