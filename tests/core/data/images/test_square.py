import io

import numpy as np
import pytest
from PIL import Image, ImageOps

from dropworks.data.images import read_image
from dropworks.errors import DataError
from tests.core.data.samples import encoded, noise, pictures, pixels, write

COLOUR, GREY = noise(0, 12, 20, 3), noise(1, 12, 20)


def turned(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif


@pytest.fixture
def read(tmp_path):
    def read(content, side=6, channels=3):
        return read_image(
            write(tmp_path, {"x.JPEG": content}) / "x.JPEG", side=side, channels=channels
        )

    return read


VARIANTS = {
    "opaque alpha": (COLOUR, encoded(Image.fromarray(COLOUR).convert("RGBA"))),
    "cmyk": (COLOUR, encoded(Image.fromarray(COLOUR).convert("CMYK"), "TIFF")),
    "bmp": (COLOUR, encoded(COLOUR, "BMP")),
    "webp": (COLOUR, encoded(COLOUR, "WEBP", lossless=True)),
    "turned left": (COLOUR, encoded(np.rot90(COLOUR), exif=turned(6))),
    "turned tiff": (COLOUR, encoded(np.rot90(COLOUR), "TIFF", exif=turned(6))),
    "mirrored": (COLOUR, encoded(COLOUR[:, ::-1], exif=turned(2))),
    "grey": (np.dstack([GREY] * 3), encoded(GREY)),
    "palette": (GREY, encoded(Image.fromarray(GREY).convert("P"), "GIF")),
    "grey alpha": (GREY, encoded(Image.fromarray(GREY).convert("LA"))),
    "16-bit png": (GREY, encoded(GREY.astype(np.uint16) * 257)),
    "16-bit pgm": (GREY, encoded(GREY.astype(np.uint16) * 257, "PPM")),
    "float": (GREY, encoded(GREY.astype(np.float32) / 255, "TIFF")),
}


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("channels", [1, 3])
def test_how_an_image_is_saved_changes_nothing(read, variant, channels):
    clean, content = VARIANTS[variant]
    np.testing.assert_array_equal(read(content, 6, channels), read(encoded(clean), 6, channels))


@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_stands_as_viewers_show_it(read, orientation):
    content = encoded(COLOUR, exif=turned(orientation))
    shown = ImageOps.exif_transpose(Image.open(io.BytesIO(content)))
    np.testing.assert_array_equal(read(content), read(encoded(np.array(shown))))


def test_the_central_square_is_kept(read):
    np.testing.assert_array_equal(read(encoded(COLOUR), 12), COLOUR[:, 4:16])


def test_transparency_is_laid_on_white(read):
    assert (read(encoded(np.zeros((6, 6, 4), np.uint8))) == 255).all()


def test_avif_is_read(read):
    found = read(encoded(GREY[:6, :6], "AVIF", quality=100), channels=1)[..., 0]
    np.testing.assert_allclose(found.astype(int), GREY[:6, :6], atol=2)


def test_white_on_transparent_stays_visible(read):
    drawing = np.dstack([np.full((6, 6, 3), 255, np.uint8), GREY[:6, :6]])
    np.testing.assert_array_equal(read(encoded(drawing), channels=1)[..., 0], GREY[:6, :6])


@pytest.mark.parametrize("lacking", [None, "disk"])
def test_each_fit_gives_its_own_pixels_and_the_same_fingerprints(load, data_dir, shrink, lacking):
    wide = np.repeat([[[90] * 3, [150] * 3, [150] * 3, [210] * 3]], 2, 0).astype(np.uint8)
    files = {"test/a/wide.png": encoded(wide), "test/b/tall.png": encoded(np.rot90(wide, -1))}
    write(data_dir / "x", pictures(train_a=1, train_b=1) | files)
    if lacking:
        shrink(lacking)
    row, black = [90, 150, 150, 210], [0] * 4
    expected = {"pad": [black, row, row, black], "stretch": [row] * 4, "crop": [[150] * 2] * 2}
    found = {fit: load("x", len(image), fit=fit) for fit, image in expected.items()}
    for fit, data in found.items():
        lying, standing = pixels(data.test)[..., 0]
        assert lying.tolist() == standing.T.tolist() == expected[fit]
        assert data.fingerprints == found["pad"].fingerprints
    assert pixels(load("x", 4).test)[0, ..., 0].tolist() == expected["pad"]


@pytest.mark.parametrize("mode", ["RGB", "CMYK"])
def test_a_large_turned_jpeg_keeps_its_colours_and_stands_upright(read, mode):
    upright = np.full((400, 640, 3), (200, 30, 30), np.uint8)
    upright[200:] = (30, 30, 200)
    saved = Image.fromarray(np.rot90(upright)).convert(mode)
    square = read(encoded(saved, "JPEG", exif=turned(6)), 16)
    np.testing.assert_allclose(square[[0, -1], 8], upright[[0, -1], 0], atol=4)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"<html>", "not one of JPEG"),
        (encoded(noise(0, 64, 64, 3), "JPEG")[:900], "truncated"),
    ],
    ids=["empty", "text", "cut"],
)
def test_an_unreadable_file_is_named_with_the_cause(read, content, cause):
    with pytest.raises(DataError, match=rf"x\.JPEG can't be read.*{cause}"):
        read(content)


def test_prediction_sees_what_training_saw(load, data_dir, read):
    photo = encoded(noise(0, 90, 70, 3), "JPEG")
    write(data_dir / "own", pictures(train_a=1, train_b=1) | {"test/a/1.jpg": photo})
    own = load("own", 14, crop=True, fit="crop")
    np.testing.assert_array_equal(pixels(own.test)[0], read(photo, own.side))
    digit = encoded(pixels(load("digits").test)[0, ..., 0])
    np.testing.assert_array_equal(pixels(load("digits", 20).test)[0], read(digit, 20, 1))
