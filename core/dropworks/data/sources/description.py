"""What the server tells of a data set. It downloads nothing, and keeps no decoded image."""

from pathlib import Path

from dropworks.data.cache import Cache
from dropworks.data.progress import silent
from dropworks.data.sources import listing
from dropworks.data.sources.built_in import SAVED
from dropworks.data.sources.lookup import locate
from dropworks.data.summary import default_summary, is_quick_to_survey
from dropworks.data.survey import Survey, cached_survey, count_files
from dropworks.schemas import Dataset
from dropworks.storage import Storage


def describe(name: str, data_dir: Path, storage: Storage | None) -> Dataset | None:
    """None for a name that no data set has. Raises `DataError` for data that a job would refuse."""
    if not (entry := listing.entry(name, data_dir, storage)):
        return None
    if name in SAVED and not SAVED[name].search(data_dir, silent):
        return Dataset(**dict(entry))
    located = locate(name, data_dir, storage, silent)
    source = located.read()
    found = None
    if not count_files(source):
        found = Survey()
    elif is_quick_to_survey(source):
        found = cached_survey(source, located.stamp, Cache(storage, name, silent), silent)
    return Dataset(**dict(entry), data=default_summary(name, source, found), decoded=bool(found))
