"""The Alembic environment and revisions, which make every table."""
