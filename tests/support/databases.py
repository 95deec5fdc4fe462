"""Real databases for tests: a SQLite file, or a PostgreSQL server of our own on loopback."""

import itertools
import os
import shutil
import sqlite3
import subprocess
import tempfile
import threading
from contextlib import closing
from pathlib import Path

import psycopg

from tests.support.programs import find_program, free_port

PASSWORD = "s3cret-passw0rd"


class Postgres:
    def __init__(self, *, durable=False, replica_of=None):
        self._bin = Path(find_program("initdb")).resolve().parent
        self._folder, self.port = Path(tempfile.mkdtemp(prefix="batchwright-pg-")), free_port()
        self._names = itertools.count(1)
        self._as_owner = ["runuser", "-u", "postgres", "--"] if os.geteuid() == 0 else []
        if self._as_owner:
            shutil.chown(self._folder, "postgres")
        if replica_of:
            self._run(
                "pg_basebackup", f"--dbname={replica_of._url('postgres')}", "--checkpoint=fast", "--no-sync", "-R"
            )
        else:
            self._run("initdb", "--username=postgres", "--auth=trust", "--no-sync", "--encoding=UTF8", "--locale=C")
        settings = f"port={self.port}\nlisten_addresses='127.0.0.1'\nunix_socket_directories=''\nfsync={durable}\n"
        with (self._folder / "data/postgresql.auto.conf").open("a") as configuration:
            configuration.write(settings)
        rules = self._folder / "data/pg_hba.conf"  # Only the role "spaced" is asked for its password.
        rules.write_text(f"host all spaced all scram-sha-256\n{rules.read_text()}")
        self.start()

    def start(self):
        self._run("pg_ctl", "start", "--wait", f"--log={self._folder}/log")

    def stop(self):
        self._run("pg_ctl", "stop", "--mode=immediate", "--wait")

    def restart(self):
        self.stop()
        self.start()

    def close(self):
        self.stop()
        shutil.rmtree(self._folder)

    def execute(self, *statements):
        return Database(self._url("postgres")).execute(*statements)

    def create_database(self, name=None, options=""):
        name = name or f"db{next(self._names)}"
        statements = f"DROP DATABASE IF EXISTS {name} WITH (FORCE)", f"CREATE DATABASE {name} {options}"
        self.execute(*statements)
        return Database(self._url(name))

    def _url(self, name):
        return f"postgresql://postgres:{PASSWORD}@127.0.0.1:{self.port}/{name}"

    def _run(self, program, *args):
        command = [*self._as_owner, self._bin / program, f"--pgdata={self._folder}/data", *args]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL, cwd=self._folder)


class PgBouncer:
    """A pooler in transaction mode, whose clients take turns on few server connections."""

    def __init__(self, server, pool_size=2):
        self._server, self.port = server, free_port()
        self._folder = Path(tempfile.mkdtemp(prefix="batchwright-pgbouncer-"))
        self._folder.chmod(0o755)
        (self._folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={server.port} user=postgres\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\nauth_type = any\n"
            f"pool_mode = transaction\ndefault_pool_size = {pool_size}\nserver_idle_timeout = 3\n"
            "log_connections = 0\nlog_disconnections = 0\nlog_pooler_errors = 0\nlog_stats = 0\n"
        )
        as_owner = ["--user=postgres"] if os.geteuid() == 0 else []
        command = [find_program("pgbouncer"), *as_owner, self._folder / "pgbouncer.ini"]
        self._process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
        assert any("process up" in line for line in self._process.stderr)
        self._draining = threading.Thread(target=self._process.stderr.read)
        self._draining.start()

    def before(self, database):
        """Return the same database, as it is reached through the pooler."""
        return Database(database.url.replace(f":{self._server.port}/", f":{self.port}/"))

    def close(self):
        self._process.terminate()
        self._process.wait()
        self._draining.join()
        self._process.stderr.close()
        shutil.rmtree(self._folder)


class Database:
    def __init__(self, url):
        self.url = str(url)
        self.is_postgres = self.url.startswith("postgresql")

    def connect(self):
        if self.is_postgres:
            return psycopg.connect(self.url, autocommit=True, prepare_threshold=None)
        return sqlite3.connect(self.url, isolation_level=None, timeout=60)

    def execute(self, *statements):
        with closing(self.connect()) as connection:
            for sql in statements:
                cursor = connection.execute(sql)
            return cursor.fetchall() if cursor.description else None

    def run_script(self, script):
        """Run a SQL script, such as the output of pg_dump, through psql."""
        command = [find_program("psql"), "--quiet", "--set=ON_ERROR_STOP=1", self.url]
        subprocess.run(command, input=script, check=True, stdout=subprocess.DEVNULL)

    def dump(self):
        """Return the database's own dump as sorted lines, without receipts and the positions of sequences."""
        if not self.is_postgres:
            with closing(self.connect()) as connection:
                lines = list(connection.iterdump())
        else:
            command = [find_program("pg_dump"), "--data-only", "--inserts", self.url]
            text = subprocess.run(command, check=True, capture_output=True, text=True).stdout
            lines = [line for line in text.split(";\n") if "INSERT INTO" in line]
            lines = [line[line.index("INSERT INTO") :] for line in lines]
        return sorted(line for line in lines if "batchwright_receipts" not in line and "sqlite_sequence" not in line)

    def value(self, sql):
        return self.execute(sql)[0][0]

    def column(self, sql):
        return [row[0] for row in self.execute(sql)]

    def with_items(self, count):
        """Create the table `item` with ids from 1, each row named "item" and not done, and return this database."""
        self.execute(
            "CREATE TABLE item (id INTEGER PRIMARY KEY, name TEXT, done INTEGER NOT NULL DEFAULT 0)",
            f"WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {count}) "
            f"INSERT INTO item (id, name) SELECT i, 'item' FROM n WHERE i <= {count}",
        )
        return self

    def names(self):
        """Count the rows of the table `item` by name."""
        return dict(self.execute("SELECT name, count(*) FROM item GROUP BY name"))
