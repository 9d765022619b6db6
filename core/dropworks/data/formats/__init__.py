"""One reader for each way in which a data set is saved. Each gives a `Source`."""
