"""Describes a data set for the server, without downloading it or keeping decoded images."""

from pathlib import Path

from dropworks.data.cache import Cache
from dropworks.data.progress import silent
from dropworks.data.sources import listing
from dropworks.data.sources.built_in import BUILT_IN_FILES
from dropworks.data.sources.lookup import locate
from dropworks.data.summary import default_summary, is_quick_to_survey
from dropworks.data.survey import Survey, cached_survey, count_files
from dropworks.schemas import Dataset
from dropworks.storage import Storage


def describe(name: str, data_dir: Path, storage: Storage | None) -> Dataset | None:
    """None for a name that no data set has. Raises `DataError` for data that a run would refuse."""
    if not (entry := listing.entry(name, data_dir, storage)):
        return None
    if name in BUILT_IN_FILES and not BUILT_IN_FILES[name].search(data_dir, silent):
        return Dataset(**dict(entry))
    located = locate(name, data_dir, storage, silent)
    source = located.read()
    survey = None
    if not count_files(source):
        survey = Survey()
    elif is_quick_to_survey(source):
        survey = cached_survey(source, located.stamp, Cache(storage, name, silent), silent)
    return Dataset(**dict(entry), data=default_summary(name, source, survey), decoded=bool(survey))
