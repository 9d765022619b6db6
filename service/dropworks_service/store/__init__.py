"""The record in SQL. Functions take a connection, so that callers own the transaction."""
