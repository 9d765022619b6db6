"""Describes a data set for the server, without downloading it or keeping decoded images."""

from contextlib import suppress
from pathlib import Path
from statistics import median_low

from dropworks.data.cache import Cache
from dropworks.data.catalog import BUILT_IN
from dropworks.data.duplicates import cached_duplicates
from dropworks.data.examples import Arrays, Source
from dropworks.data.images.decoding import MAX_SIDE, HighDepth, Undecodable, decode
from dropworks.data.progress import silent
from dropworks.data.sources import listing
from dropworks.data.sources.built_in import BUILT_IN_FILES
from dropworks.data.sources.lookup import locate
from dropworks.data.summary import default_summary, is_quick_to_survey
from dropworks.data.survey import Survey, cached_survey, count_files
from dropworks.schemas import Dataset
from dropworks.storage import Storage

_MEASURED_IMAGES = 9


def describe(name: str, data_dir: Path, storage: Storage | None) -> Dataset | None:
    """None for a name that no data set has. Raises `DataError` for data that a run would refuse."""
    if not (entry := listing.entry(name, data_dir, storage)):
        return None
    if name in BUILT_IN_FILES and not BUILT_IN_FILES[name].search(data_dir, silent):
        return Dataset(**dict(entry))
    located = locate(name, data_dir, storage, silent)
    source = located.read()
    cache, survey, duplicates = Cache(storage, name, silent), None, None
    if not count_files(source):
        survey = Survey()
    elif is_quick_to_survey(source):
        survey = cached_survey(source, located.stamp, cache, silent)
    if survey and name not in BUILT_IN:
        duplicates = cached_duplicates(source, located.stamp, cache, silent)
    data = default_summary(name, source, survey, duplicates)
    return Dataset(
        **dict(entry),
        data=data,
        decoded=bool(survey),
        image_side=_image_side(source),
        saved_splits=[role for role in source.splits if len(source.labelled(role))],
    )


def _image_side(source: Source) -> int | None:
    examples, rows = source.splits["train"], source.labelled("train")
    if isinstance(examples, Arrays):
        return int(max(examples.pixels.shape[1:3]))
    sides = []
    for row, content in examples.scan(rows[:: -(-len(rows) // _MEASURED_IMAGES)], silent):
        with suppress(Undecodable):
            image = decode(content, examples.where(row), MAX_SIDE).image
            sides.append(
                max(image.colours.shape[:2] if isinstance(image, HighDepth) else image.size)
            )
    return median_low(sides) if sides else None
