"""A real PostgreSQL server on loopback, in a folder of its own, and a PgBouncer for it."""

import os
import secrets
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import psycopg

from tests.support.servers import free_port, until


def programs():
    """The folder of PostgreSQL's programs. Debian keeps them off the path."""
    found = shutil.which("initdb") or max(
        Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None
    )
    return Path(found).resolve().parent if found else None


def pgbouncer_program():
    return shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")


def _accepts(url):
    try:
        psycopg.connect(url).close()
    except psycopg.OperationalError:
        return False
    return True


class PostgreSQL:
    def __init__(self):
        self.folder, self.port = Path(tempfile.mkdtemp(prefix="dw-pg-")), free_port()
        self._as = {"cwd": self.folder}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            self._as["user"] = "postgres"
            shutil.chown(self.folder, "postgres")
        command = [programs() / "initdb", "-D", "data", "-U", "postgres", "-A", "trust"]
        command += ["-E", "UTF8", "--no-locale", "--no-sync"]
        subprocess.run(command, check=True, capture_output=True, **self._as)

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.process.send_signal(signal.SIGQUIT)  # skips the checkpoint of what is thrown away
        self.process.wait()
        shutil.rmtree(self.folder)

    def start(self):
        self.process = None
        until(self._answers)
        return self

    def _answers(self):
        # After a kill, it refuses to start until the old backends have noticed.
        if self.process is None or self.process.poll() is not None:
            command = [programs() / "postgres", "-D", "data", "-p", str(self.port)]
            command += ["-h", "127.0.0.1", "-k", ""]
            self.process = subprocess.Popen(command, stderr=subprocess.DEVNULL, **self._as)
        return _accepts(self.url("postgres"))

    def url(self, name):
        return f"postgresql://postgres@127.0.0.1:{self.port}/{name}"

    def new_database(self):
        name = f"test_{secrets.token_hex(4)}"
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)

    @contextmanager
    def pgbouncer(self, pool_mode):
        """The URL of a new database, behind a PgBouncer that keeps its other defaults."""
        port = free_port()
        (self.folder / "users.txt").write_text('"postgres" ""\n')
        (self.folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={self.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            f"auth_type = trust\nauth_file = users.txt\npool_mode = {pool_mode}\n"
        )
        command = [pgbouncer_program(), "pgbouncer.ini"]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL, **self._as) as process:
            try:
                url = self.new_database().replace(f":{self.port}/", f":{port}/")
                until(lambda: _accepts(url))
                yield url
            finally:
                process.kill()
