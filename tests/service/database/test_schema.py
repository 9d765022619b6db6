from concurrent.futures import ThreadPoolExecutor

import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from sqlalchemy import inspect, text

from dropworks_service.database import tables
from dropworks_service.database.engine import Database
from dropworks_service.database.migration import migrate
from dropworks_service.errors import StartupError


@pytest.mark.filterwarnings("ignore:.*expression-based index")
def test_migrated_and_declared_schemas_are_equal(database):
    with database.read() as connection:
        context = MigrationContext.configure(connection, opts={"compare_server_default": True})
        assert compare_metadata(context, tables.metadata) == []
        checks = inspect(connection).get_check_constraints("experiments")
    assert {check["name"] for check in checks} == {"ck_experiments_status", "ck_experiments_lease"}


def test_servers_that_start_together_migrate_once(database_url):
    databases = [Database(database_url) for _ in range(4)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(migrate, databases))
    with databases[0].read() as connection:
        assert connection.scalar(text("SELECT count(*) FROM cluster")) == 1
    for database in databases:
        database.close()


def test_a_database_from_a_newer_release_is_refused(database):
    with database.write() as connection:
        connection.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(StartupError, match=r"newer release.*Upgrade Dropworks"):
        migrate(database)
