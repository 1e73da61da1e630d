"""A real PostgreSQL from the system's packages, with no network port, that lasts for one session of tests."""

import os
import shutil
import subprocess
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
import sqlalchemy

from hedgerow.engines.services import Service

PASSWORD = "p@ss/w0rd %s'\\ é"


@dataclass
class Server:
    """`url` is for the user `reader`, who needs PASSWORD, and who has the right to write."""

    url: str
    engine: sqlalchemy.Engine

    def execute(self, sql):
        with self.engine.begin() as connection:
            result = connection.exec_driver_sql(sql, execution_options={"no_parameters": True})
            return result.all() if result.returns_rows else None


@contextmanager
def running_server():
    initdb = max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=shutil.which("initdb"))
    if initdb is None:
        pytest.skip("needs PostgreSQL: apt-get install postgresql")
    is_root = os.geteuid() == 0  # as whom it does not run
    as_user = ["setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups", "--pdeathsig=TERM"] * is_root
    with TemporaryDirectory(prefix="pg", dir="/tmp") as scratch:  # a socket's path must be short
        folder, log = Path(scratch), []
        (folder / "password").write_text(PASSWORD, "utf-8")
        if is_root:
            shutil.chown(folder, "nobody")
        options = ["--no-sync", "--locale=C", "--encoding=UTF8", "--auth=scram-sha-256", "--pwfile=password"]
        subprocess.run(
            [*as_user, initdb, *options, "-U", "reader", "data"], cwd=folder, check=True, capture_output=True
        )
        words = [*as_user, Path(initdb).with_name("postgres"), "-D", "data", "-F", "-k", folder, "-h", ""]
        url = f"postgresql://reader@/postgres?host={folder}"
        with_password = sqlalchemy.make_url(url).set(drivername="postgresql+psycopg", password=PASSWORD)
        server = Server(url, sqlalchemy.create_engine(with_password, poolclass=sqlalchemy.NullPool))
        with Service(words, folder, os.environ, log.append) as service:
            while True:
                assert service.running, log
                with suppress(sqlalchemy.exc.OperationalError):
                    server.execute("SELECT 1")
                    break
                time.sleep(0.05)
            yield server
