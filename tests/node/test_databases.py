"""A site whose table is a query: the same results as a file, one snapshot for a run, and a password that stays put."""

import os
import sqlite3
import time
import tomllib
import traceback
from contextlib import closing
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import sqlalchemy
import tomli_w

from hedgerow.data.read import database
from hedgerow.data.read.database import PASSWORD_VARIABLE, Query, checked_url
from hedgerow.data.table import load_table
from hedgerow.engines.embedded import run_as_deployed
from hedgerow.errors import BadInput, RunFailed
from hedgerow.federation.address import Address
from hedgerow.federation.folder import Federation
from hedgerow.federation.site import read_config
from hedgerow.node import snapshots
from hedgerow.node.config import SiteConfig
from hedgerow.node.snapshots import Snapshots
from hedgerow.settings import resolve
from tests.node.recording import raw, recording
from tests.postgresql import PASSWORD
from tests.support import QUICK, patients, shares, site_configs

GLM = QUICK | {"target": "y", "method": "glm"}
TYPES = {"dose": sqlalchemy.Numeric(8, 4), "smoker": sqlalchemy.Boolean, "seen": sqlalchemy.Date}
on_postgresql = [pytest.mark.slow, pytest.mark.xdist_group("postgresql")]


def cohort(rows=300):
    """Decimals, booleans and dates, each with gaps."""
    frame, rng = patients(rows), np.random.default_rng(1)
    frame["smoker"] = pd.array(rng.random(rows) < 0.4, "boolean")
    frame["seen"] = (pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 700, rows), "D")).date
    return frame.mask(rng.random(frame.shape) < 0.03)


def in_sqlite(path, frame):
    url = checked_url("sqlite:///rows.db", path)
    frame.to_sql("visits", sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool), index=False, dtype=TYPES)
    return url


def in_postgresql(server, frame):
    frame.to_sql("visits", server.engine, index=False, dtype=TYPES, if_exists="replace")
    return server.url


def edit_sqlite(path, sql):
    with closing(sqlite3.connect(path / "rows.db")) as connection, connection:
        connection.execute(sql)


def use_query(site, url, query="SELECT * FROM visits", **keys):
    config = tomllib.loads(site.read_text())
    config.pop("data", None)
    site.write_text(tomli_w.dumps(config | {"database": url, "query": query, **keys}))


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=on_postgresql)])
def stored(request, tmp_path, monkeypatch):
    """Put a frame in the table `visits` of either kind of database, and give its URL."""
    if request.param == "sqlite":
        (folder := tmp_path / "St Mary's 100%25 #1?").mkdir()
        return lambda frame: in_sqlite(folder, frame)
    monkeypatch.setenv(PASSWORD_VARIABLE, PASSWORD)
    return lambda frame: in_postgresql(request.getfixturevalue("postgresql"), frame)


def columns_of(path, **keys):
    frame = pd.DataFrame(load_table(path, resolve(keys)).columns)
    frame = frame.astype(dict.fromkeys(frame.select_dtypes("category"), "str"))
    return frame.sort_values(list(frame), ignore_index=True)


def test_a_query_is_read_as_its_export_is_in_any_order_and_any_batches(stored, tmp_path, monkeypatch):
    (frame := cohort(60)).to_csv(tmp_path / "export.csv", index=False)
    url, taken = stored(frame), Snapshots(tmp_path)
    first = taken.take("first", Query(url, "SELECT * FROM visits WHERE ward NOT LIKE '%:x%' OR ward IS NULL;"))
    pd.testing.assert_frame_equal(columns_of(first), columns_of(tmp_path / "export.csv"))
    assert {dtype.kind for dtype in columns_of(first)[["dose", "seen"]].dtypes} == {"f", "M"}
    # These settings are for other sites' files.
    others = {"encoding": "utf-16", "decimal-mark": "comma", "date-order": "day-first"}
    pd.testing.assert_frame_equal(columns_of(first, **others), columns_of(first))
    monkeypatch.setattr(database, "_BATCH_CELLS", 12)
    second = taken.take("second", Query(url, "SELECT * FROM visits ORDER BY age DESC"))
    assert second.read_bytes() == first.read_bytes()
    assert second.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("batches", "expected"),
    [
        ([[Decimal("12345678901234567.00"), None]], [12345678901234567, None]),
        ([[Decimal(10**25)], [1]], [str(10**25), "1"]),
        ([[None], [2], [Decimal("0.10"), Decimal("NaN")]], [None, 2.0, 0.1, None]),
        ([[1.5, 2], ["NA"], [b"\x01\xff"]], ["1.5", "2", "NA", "01ff"]),
    ],
)
def test_a_column_keeps_every_digit_whatever_its_batches_hold(batches, expected):
    assert database._joined([database._array(cells, False) for cells in batches]).to_pylist() == expected


@pytest.mark.slow
@pytest.mark.xdist_group("postgresql")
def test_postgresqls_other_types_are_read_as_psql_exports_them(postgresql, tmp_path, monkeypatch):
    monkeypatch.setenv(PASSWORD_VARIABLE, PASSWORD)
    sql = """SELECT (n / 10.0)::real AS single, n * interval '7 hours' AS stay, 'x'::char(4) AS padded,
        timestamptz '2024-03-30 23:00+01' + n * interval '1 hour' AS moment FROM generate_series(1, 30) AS n"""
    read = columns_of(Snapshots(tmp_path).take("run", Query(postgresql.url, sql)))
    steps = np.arange(1, 31)
    assert (list(read["single"]), set(read["padded"])) == (list(steps / 10), {"x"})
    assert list(read["moment"]) == list(pd.Timestamp("2024-03-30 22:00") + pd.to_timedelta(steps, "h"))
    np.testing.assert_allclose(read["stay"] / read["stay"][0], steps)


@pytest.mark.parametrize(
    "sql",
    [
        "DELETE FROM visits RETURNING *",
        "SELECT 1; COMMIT; DELETE FROM visits; COMMIT",
        "WITH gone AS (DELETE FROM visits RETURNING *) SELECT * FROM gone",
        "SELECT * FROM visits FOR UPDATE",
    ],
)
def test_a_query_cannot_write_even_if_its_user_may(stored, sql):
    url = stored(cohort(5))
    with pytest.raises(BadInput, match="database cannot be read"):
        Query(url, sql).rows()
    assert len(Query(url, "SELECT * FROM visits").rows()) == 5


@pytest.mark.parametrize(
    ("url", "sql", "cause"),
    [
        (None, "SELECT * FROM visits WHERE age < 0", "gives no rows"),
        (None, "SELECT age, dose AS AGE FROM visits", "two columns called 'AGE'. Rename one with AS"),
        (None, "SELECT * FROM vists", "no such table"),
        ("sqlite:///absent.db", "SELECT 1", "There is no file .*absent.db"),
        ("mysql+pymysql://reader@/rows", "SELECT 1", "pip install pymysql"),
    ],
)
def test_a_fault_is_explained_at_home_only(tmp_path, url, sql, cause):
    url = checked_url(url, tmp_path) if url else in_sqlite(tmp_path, cohort(5))
    with pytest.raises(BadInput, match=cause) as refusal:
        Query(url, sql).rows()
    assert refusal.value.public == "The site's database cannot be read."
    assert not (tmp_path / "absent.db").exists()


def test_trying_an_sqlite_database_finds_a_lost_table_and_a_damaged_file(tmp_path):
    query = Query(in_sqlite(tmp_path, cohort(5)), "SELECT * FROM visits")
    query.try_connection()
    edit_sqlite(tmp_path, "DROP TABLE visits")
    with pytest.raises(BadInput, match="no such table"):
        query.try_connection()
    (tmp_path / "rows.db").write_text("x,y\n" * 100)
    with pytest.raises(BadInput, match="not a database"):
        query.try_connection()


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"database": "postgresql://reader:hunter2@db/rows"}, "may not hold a password"),
        ({"database": "postgresql://reader@db/rows?password=hunter2"}, "may not hold a password"),
        ({"database": "mssql+pyodbc:///?odbc_connect=UID%3Dreader%3BPWD%3Dhunter2"}, "may not hold a password"),
        ({"database": "host=db password=hunter2"}, "Give the database as"),
        ({"database": "postgresql://reader:hunter2"}, "Give the database as"),
        ({"database": "sqlite:///rows.db", "password": "hunter2"}, "Did you mean 'password-file'"),
        ({"database": "sqlite:///rows.db", "data": "rows.csv"}, "either `data`"),
        ({}, "go together"),
    ],
)
def test_a_faulty_site_toml_is_refused_without_a_trace_of_its_password(tmp_path, keys, cause):
    given = {"name": "a", "work": "work", "identity": "site.key", "query": "SELECT 1"} | keys
    (tmp_path / "site.toml").write_text(tomli_w.dumps(given))
    with pytest.raises(BadInput, match=cause) as refusal:
        SiteConfig.read(tmp_path / "site.toml")
    assert (refusal.value.__context__, "hunter2" in str(refusal.value)) == (None, False)


def test_a_driver_that_quotes_the_password_is_not_repeated(tmp_path, monkeypatch):
    def fail(url, **_):
        raise RuntimeError(f"cannot log in with {url.password}")

    monkeypatch.setattr(sqlalchemy, "create_engine", fail)
    (tmp_path / "password").write_text(PASSWORD + "\r\n", "utf-8")
    with pytest.raises(BadInput, match=r"cannot log in with \*\*\*$") as refusal:
        Query("postgresql://reader@/rows", "SELECT 1", tmp_path / "password").rows()
    assert PASSWORD not in "".join(traceback.format_exception(refusal.value))


def test_site_create_tries_the_query_and_an_sqlite_file_is_told_that_it_needs_one(command, tmp_path):
    Federation.create(tmp_path / "hub", Address("hub.example.org", 8443))
    url = in_sqlite(tmp_path, cohort(5))
    create = "site", "create", "north", "--name", "north", "--server", "hub.example.org", "--ca", "hub/ca.crt"
    for words in ((*create, "--data", "rows.db"), ("check", "rows.db", "--target", "y", "--set", "encoding=cp1252")):
        status, _, errors = command(*words)
        assert (status, "is an SQLite database" in errors, "--query" in errors) == (2, True, True)
    status, _, errors = command(*create, "--database", "sqlite:///rows.db", "--query", "SELECT weight FROM visits")
    assert (status, "no such column" in errors, Path("north").exists()) == (2, True, False)
    sql = 'SELECT "age"\nFROM visits -- a \\ and """'
    assert command(*create, "--database", "sqlite:///rows.db", "--query", sql, "--evaluation-query", "SELECT 1")[0] == 0
    assert read_config(Path("north")).tables == {"data": Query(url, sql), "evaluation-data": Query(url, "SELECT 1")}


def test_snapshots_are_few_and_do_not_outlast_a_silent_run(tmp_path, monkeypatch):
    monkeypatch.setattr(snapshots, "MOST_KEPT", 3)
    query, taken, day = Query(in_sqlite(tmp_path, cohort(5)), "SELECT * FROM visits"), Snapshots(tmp_path), 24 * 3600
    for run, days in {"a": 4, "b": 3, "c": 2, "d": 1}.items():
        os.utime(taken.take(run, query).parent, (0, time.time() - days * day))
    assert sorted(path.name for path in tmp_path.glob("snapshots/*")) == ["b", "c", "d"]
    monkeypatch.setattr(snapshots, "KEPT_DAYS", 1.5)
    taken.renew("b")
    taken.sweep()
    assert sorted(path.name for path in tmp_path.glob("snapshots/*")) == ["b", "d"]


def sites_in(folder, frames, **options):
    folder.mkdir()
    return site_configs(folder, frames, **options)


def test_a_score_is_evaluated_on_the_evaluation_query_if_there_is_one(tmp_path):
    url, sites = in_sqlite(tmp_path, cohort(90)), sites_in(tmp_path / "sites", [cohort(5)])
    use_query(sites[0], url, "SELECT * FROM absent", **{"evaluation-query": "SELECT * FROM visits"})
    result = run_as_deployed(sites, {"job": "evaluate", "score": "dose", "target": "y"})
    assert result.metrics["scores"]["y"]["auc"] > 0


def estimates(result):
    return pd.DataFrame(result.metrics["coefficients"]["y"]["terms"]).set_index("term")[["estimate", "std_error"]]


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    sites = site_configs(tmp_path_factory.mktemp("files"), shares(cohort(360)), base={"require-approval": False})
    return estimates(run_as_deployed(sites, GLM))


def assert_same(found, expected):
    """Rows in another order draw other noise for the first steps, so the fit stops at a slightly different point."""
    pd.testing.assert_series_equal(found["estimate"], expected["estimate"], rtol=1e-6)
    pd.testing.assert_series_equal(found["std_error"], expected["std_error"], rtol=1e-4)


@pytest.mark.slow
@pytest.mark.privacy
@pytest.mark.xdist_group("postgresql")
def test_sites_on_postgresql_sqlite_and_a_file_give_the_estimates_of_three_files(
    postgresql, expected, tmp_path, wire, caplog
):
    frames, safe = shares(cohort(360)), {"require-approval": False}
    log, sites = recording(wire), sites_in(tmp_path / "mixed", frames, base=safe)
    use_query(sites[0], in_postgresql(postgresql, frames[0]), **{"password-file": "../../password"})
    use_query(sites[1], in_sqlite(tmp_path, frames[1]))
    (tmp_path / "password").write_text("not " + PASSWORD, "utf-8")
    with pytest.raises(BadInput, match=r"^Site 'a': Its database cannot be read. The site's ledger says why.$"):
        run_as_deployed(sites, GLM)
    assert "password authentication failed" in sites[0].with_name("work").joinpath("ledger.txt").read_text("utf-8")

    (tmp_path / "password").write_text(PASSWORD + "\n", "utf-8")
    found = estimates(run_as_deployed(sites, GLM))
    assert all(any(term.startswith(name) for term in found.index) for name in TYPES)
    assert_same(found, expected)
    sent = b"".join(raw(reply) for *_, reply in log)
    written = b"".join(path.read_bytes() for path in (tmp_path / "mixed").rglob("*") if path.is_file())
    assert b"p@ss" not in sent + written + caplog.text.encode()
    assert b"visits" not in sent
    assert not list(tmp_path.glob("mixed/*/work/snapshots/*"))


@pytest.mark.slow
@pytest.mark.xdist_group("postgresql")  # for the fixture that it shares
def test_a_run_keeps_its_rows_through_changes_and_a_resume_and_the_next_is_compared_with_it(expected, tmp_path, wire):
    frames, safe = shares(cohort(360)), {"require-approval": False}
    sites, messages = sites_in(tmp_path / "live", frames, base=safe), []
    use_query(sites[0], in_sqlite(tmp_path, frames[0]))

    def tap(message, context, answer):
        messages.append(message)
        if len(messages) == 4:
            edit_sqlite(tmp_path, "UPDATE visits SET age = age + 1 WHERE rowid IN (2, 3)")
        if len(messages) == 19:
            raise RuntimeError("a power cut")
        return answer(message, context)

    wire(tap)
    config = GLM | {"out": str(tmp_path / "run")}
    with pytest.raises((RunFailed, RuntimeError), match="power cut"):
        run_as_deployed(sites, config)
    assert_same(estimates(run_as_deployed(sites, config | {"resume": True})), expected)
    with pytest.raises(BadInput, match="would single out"):
        run_as_deployed(sites, GLM)
