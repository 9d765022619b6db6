"""The resident runner: one Ray Train job that trains experiment after experiment."""
