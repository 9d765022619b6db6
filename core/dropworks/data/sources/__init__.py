"""Where data sets come from: the built-in ones, the data directory and the uploads."""
