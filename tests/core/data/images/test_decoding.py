"""The limits on an image's size."""

import struct
import tracemalloc
import zlib

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

from dropworks.data.sources import uploads
from dropworks.errors import DataError
from tests.core.data.samples import PETS, encoded, noise, npz, shard, write, zipped


def png_header(width, height, bits=1, colour=0):
    """A PNG without its pixels, so that any attempt to decode it fails in another way."""
    chunks = [b"IHDR" + struct.pack(">IIBBBBB", width, height, bits, colour, 0, 0, 0), b"IDAT"]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        (len(chunk) - 4).to_bytes(4) + chunk + zlib.crc32(chunk).to_bytes(4) for chunk in chunks
    )


def with_image(content):
    return zipped(PETS | {"train/dog/huge.png": content})


TOO_LARGE = {
    "13,000 by 13,000 pixels": with_image(png_header(13_000, 13_000)),
    "scale it down": with_image(png_header(20_000, 20_000)),
    "1 by 70,000 pixels": with_image(png_header(1, 70_000)),
    "8,000 by 8,000 pixels of 6 bytes": with_image(png_header(8000, 8000, 16, 2)),
    "6,000 by 6,000 pixels of 8 bytes": with_image(
        encoded(noise(0), "JPEG2000", no_jp2=True).replace(
            struct.pack(">II", 8, 8), struct.pack(">II", 6000, 6000), 1
        )
    ),
    "9,000 by 9,000 pixels": shard([*PETS.values(), png_header(9000, 9000)], [0, 1] * 13),
    "70,000 by 5 pixels": npz(x=np.zeros((4, 5, 70_000), np.uint8), y=[0, 1] * 2),
}


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("size", TOO_LARGE)
def test_an_image_past_the_limit_is_refused_by_its_header(load, data_dir, storage, size):
    write(data_dir, {"x.parquet" if TOO_LARGE[size][:3] == b"PAR" else "x.zip": TOO_LARGE[size]})
    message = f"past the limit for an image, which is 67,108,864 pixels.*{size}"
    with pytest.raises(DataError, match=message):
        load("x")
    with pytest.raises(DataError, match=message):
        uploads.store(storage, "sent", next(data_dir.iterdir()))


def test_a_file_past_the_limit_is_not_read(load, data_dir):
    with (write(data_dir / "x", PETS) / "train/cat/film.gif").open("wb") as file:
        file.truncate(2**28 + 1)
    with pytest.raises(DataError, match=r"film\.gif is past the limit .* 268,435,457 bytes"):
        load("x")


def test_a_long_label_in_every_row_is_held_once(storage, tmp_path):
    rows = pa.array([0, 1] * 500, pa.int32())
    columns = {"image": list(PETS.values())[:2], "label": ["a" * 20_000, "b"]}
    table = pa.table({name: pa.array(values).take(rows) for name, values in columns.items()})
    parquet.write_table(table, tmp_path / "table")
    uploads.store(storage, "with all imports done", tmp_path / "table")
    tracemalloc.start()
    try:
        uploads.store(storage, "sent", tmp_path / "table")
        assert tracemalloc.get_traced_memory()[1] < 500 * 20_000
    finally:
        tracemalloc.stop()
