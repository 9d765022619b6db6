"""From an image file or array to the square of pixels that training sees."""

from io import BytesIO
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from dropworks.data.examples import Pixels, reading
from dropworks.errors import DataError

# Pillow knows more, but some of those start other programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "JPEG2000", "AVIF")
_READABLE = "jpg jpeg jpe jfif png webp bmp gif tif tiff ppm pgm pbm pnm jp2 avif"
_UNREADABLE = "heic heif jxl svg psd dcm dng cr2 nef"
SUFFIXES = tuple(f".{suffix}" for suffix in f"{_READABLE} {_UNREADABLE}".split())
"""Files that count as images. Those we can't decode are here to be named, not left out."""

_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def read_image(path: str | Path, *, side: int, channels: int) -> Pixels:
    """One file as training would see it before any crop: uint8 (side, side, channels)."""
    with reading(path):
        content = Path(path).read_bytes()
    return np.array(to_square(content, side, channels, str(path)))


def to_square(saved: bytes | Pixels, side: int, channels: int, where: str) -> Pixels:
    """The largest central square, upright and resized. The result may be read-only."""
    with reading(where, SyntaxError, RuntimeError, TypeError, Image.DecompressionBombError):
        if isinstance(saved, bytes):
            image = _open(saved, side, where)
        else:
            image = Image.fromarray(saved[..., 0] if saved.shape[2] == 1 else saved)
        image = _plain(image)
        width, height = image.size
        if (width, height) != (side, side):
            short = min(width, height)
            left, top = (width - short) / 2, (height - short) / 2
            box = (left, top, left + short, top + short)
            image = image.resize((side, side), Image.Resampling.BILINEAR, box)
        if image.mode != (mode := "L" if channels == 1 else "RGB"):
            image = image.convert(mode)
        return np.frombuffer(image.tobytes(), np.uint8).reshape(side, side, channels)


def _open(content: bytes, side: int, where: str) -> Image.Image:
    try:
        image = Image.open(BytesIO(content), formats=_FORMATS)
    except UnidentifiedImageError:
        cause = f"it is not one of {', '.join(_FORMATS)}" if content else "it is empty"
        raise DataError(f"{where} can't be read: {cause}") from None
    # A large JPEG decodes at a half, a quarter or an eighth of its size for less work.
    image.draft(None, (side, side))
    image.load()
    # ImageOps.exif_transpose rewrites the other tags too, and fails on a camera's odd ones.
    turn = _UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    return image if turn is None else image.transpose(turn)


def _plain(image: Image.Image) -> Image.Image:
    """8-bit grey or RGB, with anything transparent laid on white."""
    if image.mode.startswith("I") or image.mode == "F":
        # Pillow's own conversion clips these at 255.
        values, top = np.asarray(image), 1 if image.mode == "F" else 2**16 - 1
        if not 0 <= values.min() <= values.max() <= top:
            raise ValueError(f"its values should be from 0 to {top}")
        values = np.rint(values * 255) if image.mode == "F" else values >> 8
        return Image.fromarray(values.astype(np.uint8))
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image if image.mode in ("L", "RGB") else image.convert("RGB")
