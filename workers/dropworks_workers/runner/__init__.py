"""The resident runner: one Ray Job that runs Ray Train, and trains experiment after experiment."""
