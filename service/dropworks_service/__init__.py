"""The Dropworks server and command line."""
