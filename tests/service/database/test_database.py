import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from sqlalchemy import text

from dropworks.client import Client
from dropworks_service.database.engine import Database
from dropworks_service.errors import StartupError
from dropworks_service.queue import cluster
from dropworks_service.queue.capacity import Capacity, Node
from dropworks_service.server import running
from dropworks_service.settings import ServerSettings
from tests.support.postgresql import pgbouncer_program
from tests.support.programs import need
from tests.support.servers import small, until
from tests.support.sweeps import Stage, small_sweep


def shown(connection, *names):
    return [connection.scalar(text(f"SHOW {name}")) for name in names]


def test_the_urls_own_parameters_win_and_ours_fill_in_the_rest(postgres):
    own = "connect_timeout=42&keepalives_idle=77&options=-c%20jit%3Don%20-c%20work_mem%3D9MB"
    with closing(Database(f"{postgres.new_database()}?{own}")) as database:
        for transaction in (database.read, database.write):
            with transaction() as connection:
                settings = shown(connection, "jit", "work_mem", "max_parallel_workers_per_gather")
                used = connection.connection.driver_connection.info.get_parameters()
            assert settings == ["on", "9MB", "0"]
            names = "connect_timeout", "keepalives_idle", "tcp_user_timeout"
            assert [used[name] for name in names] == ["42", "77", "15000"]


def test_the_url_may_replace_every_setting_of_ours(postgres):
    options = "-cjit%3Don%20-cmax_parallel_workers_per_gather%3D3"
    database = Database(f"{postgres.new_database()}?options={options}")
    with closing(database), database.read() as connection:
        assert shown(connection, "jit", "max_parallel_workers_per_gather") == ["on", "3"]


@pytest.mark.parametrize("pool_mode", ["session", "transaction"])
def test_the_service_works_through_pgbouncer(postgres, pool_mode, tmp_path):
    need({"PgBouncer": pgbouncer_program()})
    with (
        postgres.pgbouncer(pool_mode) as url,
        running(ServerSettings(home=tmp_path, database_url=url), trains=False) as service,
        Client(service.url, service.settings.admin_token(), patience=0) as client,
    ):
        stage = Stage(service, lambda spec: 1 / (1 + spec["dropout"]["samples"]))
        stage.do(cluster.saw_ray, Capacity((Node(4, 0),)), "head", "http://127.0.0.1:8265")
        sweep = client.submit(small_sweep([1, 8], seeds=[0, 1]))
        stage.drain()
        assert stage.driver(sweep).request("POST", "/conclude").json()
        assert sweep.comparison().verdict.outcome == "better"

        # Requests at once make the pooler hand each connection's transactions to other sessions.
        with ThreadPoolExecutor(8) as pool:
            ended = pool.map(lambda _: client.submit(small()).cancel().status, range(40))
            assert set(ended) == {"cancelled"}
        assert len(list(client.experiments("status = 'cancelled'"))) == 40

        with service.database.write() as connection:
            assert shown(connection, "jit", "idle_in_transaction_session_timeout") == ["off", "30s"]
        with service.database.engine.connect() as another_client:
            assert shown(another_client, "jit") == ["on"]


def test_an_old_sqlite_is_refused_with_its_version(monkeypatch, tmp_path):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    monkeypatch.setattr(sqlite3, "sqlite_version", "3.34.1")
    refusal = pytest.raises(StartupError, match=r"SQLite 3\.34\.1.*3\.35 or later.*PostgreSQL")
    with refusal, running(ServerSettings(home=tmp_path), trains=False):
        pass


def test_a_writer_that_waits_goes_before_the_next_batch_of_another(tmp_path):
    order = []

    def write(name):
        with database.write():
            order.append(name)

    with closing(Database(f"sqlite:///{tmp_path}/test.db")) as database:
        waiter = threading.Thread(target=write, args=["waiter"])
        with database.write():
            waiter.start()
            until(lambda: len(database._turn._line) == 2)
        write("next batch")
        waiter.join()
    assert order == ["waiter", "next batch"]
