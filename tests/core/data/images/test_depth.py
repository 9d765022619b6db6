import imagecodecs
import numpy as np
import pytest

from dropworks.data.images import read_image
from dropworks.errors import DataError
from tests.core.data.samples import encoded, noise, npz, pixels, tiff, write

COLOUR = noise(0, 6, 8, 8, 3)
COLOUR[0, 0, :2] = [[0], [255]]


def bits(image, count):
    return np.rint(image / 255 * (2**count - 1)).astype(np.uint16)


def with_band(values, value):
    return np.dstack([values, np.full(values.shape[:2], value, values.dtype)])


GREY_WAYS = {
    "8 in 16 png": lambda x: encoded(bits(x, 8)),
    "10 in 16 png": lambda x: encoded(bits(x, 10)),
    "12 in 16 png": lambda x: encoded(bits(x, 12)),
    "16 png": lambda x: encoded(bits(x, 16)),
    "12 in 16 with alpha": lambda x: imagecodecs.png_encode(with_band(bits(x, 12), 65535)),
    "12 in 16 pgm": lambda x: encoded(bits(x, 12), "PPM"),
    "12 in 16 lzw": lambda x: tiff(bits(x, 12), compression="lzw"),
    "12 in 16 big-endian": lambda x: tiff(bits(x, 12), byteorder=">"),
    "white is zero": lambda x: tiff(65535 - bits(x, 16), photometric="miniswhite"),
    "signed 8": lambda x: tiff((x.astype(int) - 128).astype(np.int8)),
    "signed 16": lambda x: tiff((x.astype(int) * 257 - 32768).astype(np.int16)),
    "32 bits": lambda x: tiff(x.astype(np.uint32) * 0x01010101),
    "narrow and high": lambda x: tiff(bits(x, 10) + 30000),
    "float to 1": lambda x: tiff(x / np.float32(255)),
    "float to 255": lambda x: tiff(x.astype(np.float32)),
    "float around 0": lambda x: tiff(x / 127.5 - 1),
    "tiny floats": lambda x: tiff(x / 1e6),
    "turned": lambda x: tiff(np.rot90(bits(x, 12)), extratags=[(274, "H", 1, 6)]),
}
COLOUR_WAYS = {
    "12 in 16 colour png": lambda x: imagecodecs.png_encode(bits(x, 12)),
    "8 in 16 with alpha": lambda x: imagecodecs.png_encode(with_band(bits(x, 8), 255)),
    "12 in 16 colour tiff": lambda x: tiff(bits(x, 12), photometric="rgb"),
    "12 in 16 ppm": lambda x: b"P6 8 8 65535\n" + bits(x, 12).astype(">u2").tobytes(),
    "12 in 16 jpeg 2000": lambda x: imagecodecs.jpeg2k_encode(bits(x, 12), bitspersample=16),
    "planar": lambda x: tiff(
        bits(x, 10).transpose(2, 0, 1), photometric="rgb", planarconfig="separate"
    ),
    "float colour": lambda x: tiff(x / np.float32(255), photometric="rgb"),
    "constant band": lambda x: tiff(with_band(x, 3), photometric="rgb", extrasamples=[0]),
}


def folders(contents):
    return {f"{'train' if n < 4 else 'test'}/{n % 2}/{n}.tif": c for n, c in enumerate(contents)}


@pytest.mark.parametrize("way", GREY_WAYS | COLOUR_WAYS)
def test_deep_images_give_what_their_8_bit_twins_give(load, data_dir, way):
    images = COLOUR if way in COLOUR_WAYS else COLOUR[..., 0]
    write(data_dir / "deep", folders(map((GREY_WAYS | COLOUR_WAYS)[way], images)))
    write(data_dir / "twin", folders(map(encoded, images)))
    deep, twin = (load(name, validation=0) for name in ("deep", "twin"))
    np.testing.assert_array_equal(pixels(deep.train), pixels(twin.train))
    np.testing.assert_array_equal(pixels(deep.test), pixels(twin.test))


def test_a_tiff_that_declares_12_bits_has_their_full_range(load, data_dir):
    def packed(image):
        pairs = bits(image, 12).reshape(-1, 2).astype(int)
        data = b"".join(int(a << 12 | b).to_bytes(3) for a, b in pairs)
        return tiff(iter([data]), shape=(8, 8), dtype=np.uint16, bitspersample=12)

    write(data_dir / "x", folders(map(packed, COLOUR[..., 0])))
    np.testing.assert_array_equal(pixels(load("x").test)[..., 0], COLOUR[4:, ..., 0])


def test_a_dim_image_keeps_its_pixels_whatever_else_is_chosen(load, data_dir):
    files = {f"train/{n % 2}/{n}.png": encoded(bits(noise(n, 8, 8), 8)) for n in range(40)}
    files["train/0/0.png"] = encoded(np.full((8, 8), 1023, np.uint16))
    write(data_dir / "x", files | {"test/0/0.png": encoded(np.full((8, 8), 200, np.uint16))})
    for limit in (2, 4, None):
        data = load("x", train_limit=limit)
        assert (pixels(data.test) == 50).all()
        assert data.summary.integer_range == (0, 1023)


def test_signed_arrays_and_files_are_read_alike(load, data_dir):
    scans = COLOUR[..., 0].astype(np.int16) * 11 - 1000
    write(data_dir / "files", folders(map(tiff, scans)))
    arrays = npz(x_train=scans[:4], y_train=[0, 1] * 2, x_test=scans[4:], y_test=[0, 1])
    write(data_dir, {"arrays.npz": arrays})
    expected = np.rint((scans[4:] + 1024) / 3071 * 255)
    for name in ("files", "arrays"):
        np.testing.assert_array_equal(pixels(load(name).test)[..., 0], expected)


def test_a_brighter_file_is_clipped_and_one_on_another_scale_refused(load, data_dir):
    write(data_dir / "x", folders(encoded(bits(image, 10)) for image in COLOUR[..., 0]))
    new = {f"{value}.png": encoded(np.full((8, 8), value, np.uint16)) for value in (1100, 60000)}
    write(data_dir, new)
    options = {"side": 8, "channels": 1, "ranges": load("x").ranges}
    assert (read_image(data_dir / "1100.png", **options) == 255).all()
    with pytest.raises(DataError, match=r"60000\.png .* should be from 0 to 1023"):
        read_image(data_dir / "60000.png", **options)


FAULTS = {
    "it has 6 bands": tiff(noise(0, 8, 8, 6), photometric="minisblack", planarconfig="contig"),
    "4 bands, and the last is not marked as alpha": tiff(
        noise(0, 8, 8, 4), photometric="rgb", extrasamples=[0]
    ),
    "NaN or infinity": tiff(np.full((8, 8), np.nan, np.float32)),
}


@pytest.mark.parametrize("cause", FAULTS)
def test_what_has_no_right_reading_is_refused_with_the_cause(load, data_dir, cause):
    write(data_dir / "x", folders([FAULTS[cause]] * 6))
    with pytest.raises(DataError, match=rf"0\.tif can't be read: .*{cause}"):
        load("x")


@pytest.mark.parametrize("way", GREY_WAYS | COLOUR_WAYS)
def test_a_deep_file_that_is_cut_short_is_left_out(load, data_dir, way):
    save = (GREY_WAYS | COLOUR_WAYS)[way]
    files = folders(map(save, COLOUR if way in COLOUR_WAYS else COLOUR[..., 0]))
    write(data_dir / "x", files | {"train/0/cut.tif": files["train/0/0.tif"][:-40]})
    assert [each.name for each in load("x").summary.left_out] == ["train/0/cut.tif"]
