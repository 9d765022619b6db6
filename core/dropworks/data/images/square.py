"""From an image file or array to the square of pixels that training sees."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from dropworks.data.catalog import Fit
from dropworks.data.files.errors import reading
from dropworks.data.images.decoding import (
    HighDepth,
    as_image,
    check_file_size,
    decode,
    decoding,
    scaled,
)
from dropworks.data.images.depth import Extent, Pixels, ValueRanges, to_levels

_READABLE = "jpg jpeg jpe jfif png webp bmp gif tif tiff ppm pgm pbm pnm jp2 avif"
_UNREADABLE = "heic heif jxl svg psd dcm dng cr2 nef"
SUFFIXES = tuple(f".{suffix}" for suffix in f"{_READABLE} {_UNREADABLE}".split())
"""The suffixes of image files. Undecodable formats are included so that each file is reported."""

# The transposition for each EXIF orientation. ImageOps.exif_transpose is not used, because it also
# rewrites the other EXIF tags, and fails on the malformed ones that some cameras write.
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
    """The size, channels and scaling to which every image of a data set is converted."""

    side: int
    channels: int
    fit: Fit
    ranges: ValueRanges | None
    """None until the ranges are measured. A high-depth image is `Undecodable` without them."""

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
            decoded, orientation = decode(saved, where, square.side, keep_whole=square.fit == "pad")
            image = (
                _in_8_bits(decoded, square.ranges) if isinstance(decoded, HighDepth) else decoded
            )
            if orientation in _UPRIGHT:
                image = image.transpose(_UPRIGHT[orientation])
        else:
            # Drop a second or fourth channel. The .npz reader accepts one only if it is constant.
            image = as_image(saved[..., : 1 if saved.shape[2] < 3 else 3])
        image = _fitted(_opaque(image), square.side, square.fit)
        if image.mode != (mode := "L" if square.channels == 1 else "RGB"):
            image = image.convert(mode)
        return np.frombuffer(image.tobytes(), np.uint8).reshape(square.shape)


def _in_8_bits(high_depth: HighDepth, ranges: ValueRanges | None) -> Image.Image:
    if ranges is None:
        raise ValueError("the range of its values is not known")
    image = as_image(ranges.levels(high_depth.colours))
    if (alpha := high_depth.alpha) is not None:
        alpha_range = Extent(0, float(alpha.max()), 0).range(floats=alpha.dtype.kind == "f")
        image.putalpha(Image.fromarray(to_levels(alpha, alpha_range)))
    return image


def _opaque(image: Image.Image) -> Image.Image:
    """The image as grey or RGB, with any transparency composited on white.

    A white drawing on a transparent background would vanish that way, so it goes on black.
    """
    if not image.has_transparency_data:
        return image if image.mode in ("L", "RGB") else image.convert("RGB")
    image = image.convert("RGBA")
    min_alpha, max_alpha = image.getchannel("A").getextrema()
    on_white = _composite_on("white", image)
    if min_alpha != max_alpha and not any(on_white.convert("L").histogram()[:_NEARLY_WHITE]):
        return _composite_on("black", image)
    return on_white


def _composite_on(colour: str, image: Image.Image) -> Image.Image:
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
