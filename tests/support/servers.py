"""Real PostgreSQL and Redis servers on loopback, started once for each test process."""

import contextlib
import glob
import os
import shutil
import socket
import subprocess
import tempfile
import uuid

import pytest

from support.needs import eventually, free_port, program


class PostgresServer:
    def __init__(self, settings="-c fsync=off"):
        self._settings = settings
        self._pg_ctl = program("pg_ctl", *sorted(glob.glob("/usr/lib/postgresql/*/bin"), reverse=True))
        self._user = "postgres" if os.geteuid() == 0 else None  # it refuses to run as root
        self.folder, self.port = tempfile.mkdtemp(prefix="taskcost-postgres-"), free_port()
        if self._user:
            shutil.chown(self.folder, self._user)
        self.url = f"postgresql://tester@127.0.0.1:{self.port}/postgres"
        self._control("init", "-o", "--username=tester --auth=trust --encoding=UTF8 --no-sync")
        self.start()

    def start(self):
        options = f"-h 127.0.0.1 -p {self.port} -k {self.folder} {self._settings}"
        self._control("start", "--wait", "--log", f"{self.folder}/log", "-o", options)

    def stop(self, mode="immediate"):
        self._control("stop", "--mode", mode)

    def new_store(self):
        """The URL of an empty schema."""
        import psycopg

        schema = f"test_{uuid.uuid4().hex}"
        with psycopg.connect(self.url) as connection:
            connection.execute(f"CREATE SCHEMA {schema}")
        return f"{self.url}?options=-csearch_path%3D{schema}"

    def _control(self, *arguments):
        command = [self._pg_ctl, "-D", f"{self.folder}/data", *arguments]
        subprocess.run(command, user=self._user, cwd=self.folder, check=True, stdout=subprocess.DEVNULL)


@pytest.fixture(scope="session")
def postgres():
    server = PostgresServer()
    yield server
    server.stop()
    shutil.rmtree(server.folder)


@contextlib.contextmanager
def redis_server():
    port = free_port()
    command = [program("redis-server"), "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL) as process,
    ):
        try:
            eventually(lambda: socket.create_connection(("127.0.0.1", port)).close() is None)
            yield f"redis://127.0.0.1:{port}"
        finally:
            process.terminate()


@pytest.fixture(scope="session")
def redis_url():
    with redis_server() as url:
        yield url
