"""The engine and the tables. Functions elsewhere take a connection, so callers own transactions."""
