"""Bringing a database to this release's schema."""

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory

from dropworks import __version__
from dropworks_service.database.engine import Database
from dropworks_service.errors import StartupError


def alembic_config() -> Config:
    config = Config()
    config.set_main_option("script_location", "dropworks_migrations:.")
    return config


def migrate(database: Database) -> None:
    """Run the missing revisions in one transaction, which holds the writers' lock."""
    config = alembic_config()
    known = {script.revision for script in ScriptDirectory.from_config(config).walk_revisions()}
    with database.write() as connection:
        current = MigrationContext.configure(connection).get_current_revision()
        if current is not None and current not in known:
            raise StartupError(
                f"The database has schema {current}, from a newer release than this one "
                f"({__version__}). Upgrade Dropworks, or set DROPWORKS_DATABASE_URL to another "
                "database. Nothing was changed."
            )
        config.attributes["connection"] = connection
        command.upgrade(config, "head")
