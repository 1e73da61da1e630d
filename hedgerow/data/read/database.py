"""Run a site's own query on its database, and give the rows as a table that depends on nothing but their content."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import pyarrow as pa

from hedgerow.data.cells import name_key, spell
from hedgerow.data.read.header import check_width
from hedgerow.errors import BadInput

if TYPE_CHECKING:
    from sqlalchemy import URL, Connection

PASSWORD_VARIABLE = "HEDGEROW_DATABASE_PASSWORD"
_A_PASSWORD = re.compile(r"(?i)(password|passwd|pwd|secret|token)\s*=")  # as an option, or within an ODBC string
_BATCH_CELLS = 500_000
_CONNECT_SECONDS = 30
_READ_ONLY_DIALECTS = ("postgresql", "mysql", "mariadb", "oracle")  # which have SET TRANSACTION READ ONLY
# A table that is locked for good would otherwise hold up every run of the site. The server's own limit comes first.
_POSTGRESQL_DEADLINE = (
    "SELECT set_config('statement_timeout', '1h', true) WHERE current_setting('statement_timeout') = '0'"
)
T = TypeVar("T")


def checked_url(text: str, folder: Path) -> str:
    """Check a database's URL, and make the path of an SQLite file absolute, starting from `folder`.

    Raises
    ------
    BadInput
        If it is no URL or holds a password. The message quotes none of it.

    Examples
    --------
    >>> checked_url("sqlite:///rows.db", Path("/srv"))
    'sqlite:////srv/rows.db'
    """
    from sqlalchemy import exc, make_url

    try:
        url = make_url(text)
    except (exc.ArgumentError, ValueError):
        raise BadInput(
            "Give the database as postgresql://USER@HOST/NAME, as sqlite:///FILE or as a like URL."
        ) from None
    if url.password is not None or any(_A_PASSWORD.search(f"{key}={value}") for key, value in url.query.items()):
        raise BadInput(
            f"The database's URL may not hold a password. Put that in a password-file, or in {PASSWORD_VARIABLE}."
        )
    if url.get_backend_name() == "sqlite":
        url = url.set(database=str((folder / (url.database or "")).absolute()))
    return url.render_as_string()


def file_of(database: str) -> Path | None:
    """Give the file of an SQLite database, from a URL that `checked_url` has passed. Any other has none."""
    from sqlalchemy import make_url

    url = make_url(database)
    return Path(str(url.database)) if url.get_backend_name() == "sqlite" else None


@dataclass(frozen=True)
class Query:
    """A table that is the answer to a query. The password is read anew for each connection, and never kept.

    Attributes
    ----------
    database
        A URL in SQLAlchemy's form, which `checked_url` has passed.
    sql
        One statement, which goes to the database as it is.
    password_file
        The file that holds the password. Without it, the password is that of `PASSWORD_VARIABLE`, if there is one.
    """

    database: str
    sql: str
    password_file: Path | None = None

    def __str__(self) -> str:
        return f"{self.database}, by the query {' '.join(self.sql.split())}"

    def rows(self) -> pa.Table:
        """Run the query in a transaction that cannot write.

        Returns
        -------
        pyarrow.Table
            Numbers are numbers, and every other cell is the text that an exported file would hold. The rows are
            sorted, since a database may give them in another order each time. The same rows are thus the same table,
            to approvals, to the memory of runs and to the noise, which a repeated run must not be able to average.

        Raises
        ------
        BadInput
            If the database or the query fails. Only the message's private part tells of either.
        """
        names, batches = self._connected(self._fetch)
        if not batches:
            raise _refusal("The query gives no rows.")
        keys = list(map(name_key, names))
        for place, key in enumerate(keys):
            if key in keys[:place]:
                raise _refusal(f"The query gives two columns called {names[place]!r}. Rename one with AS.")
        places = list(map(str, range(len(names))))
        table = pa.table([_joined(parts) for parts in zip(*batches, strict=True)], names=places)
        return table.sort_by([(place, "ascending") for place in places]).combine_chunks().rename_columns(names)

    def try_connection(self) -> None:
        """Log in without running the query, and raise `BadInput` if that fails.

        SQLite has no login, and opens any file. It is made to read the query, which it can do only in a sound one.
        """
        self._connected(lambda connection: _declared_booleans(connection, self.sql))

    def _fetch(self, connection: "Connection") -> tuple[list[str], list[list[pa.Array]]]:
        dialect = connection.dialect.name
        if dialect in _READ_ONLY_DIALECTS:
            connection.exec_driver_sql("SET TRANSACTION READ ONLY")
        if dialect == "postgresql":
            connection.exec_driver_sql(_POSTGRESQL_DEADLINE)
        booleans = _declared_booleans(connection, self.sql)
        with connection.exec_driver_sql(self.sql, execution_options={"stream_results": True}) as result:
            names = list(result.keys())
            check_width(len(names))
            batches = [
                [_array(cells, place in booleans) for place, cells in enumerate(zip(*rows, strict=True))]
                for rows in result.partitions(_BATCH_CELLS // len(names))
            ]
        return names, batches

    def _connected(self, act: Callable[["Connection"], T]) -> T:
        """Call a function with a connection, whose transaction is then rolled back."""
        from sqlalchemy import NullPool, create_engine

        password = self._password()
        try:
            url = _to_connect(self.database, password)
            with create_engine(url, poolclass=NullPool).connect() as connection:
                return act(connection.execution_options(no_parameters=True))  # or a % would need doubling
        except ImportError as error:
            driver = "'psycopg[binary]'" if error.name == "psycopg" else error.name or "DRIVER"
            cause = f"Its driver is not installed. Run `pip install {driver}`."
        except Exception as error:  # drivers raise all kinds
            cause = str(getattr(error, "orig", None) or error)
        # This is outside the handlers, so that the refusal does not hold the driver's exception, or its frames.
        raise _refusal(" ".join((cause.replace(password, "***") if password else cause).split()))

    def _password(self) -> str:
        if self.password_file is None:
            return os.environ.get(PASSWORD_VARIABLE, "")
        try:
            return self.password_file.read_bytes().decode("utf-8-sig", "replace").rstrip("\r\n")
        except OSError as error:
            raise _refusal(f"The password-file {self.password_file} cannot be read: {error.strerror}.") from None


def _refusal(cause: str) -> BadInput:
    return BadInput("The site's database cannot be read.", cause)


def _to_connect(database: str, password: str) -> "URL":
    from sqlalchemy import make_url

    url, path = make_url(database), file_of(database)
    if path is not None:
        if not path.is_file():
            raise FileNotFoundError(f"There is no file {path}.")
        return url.set(database=path.as_uri()).update_query_dict({"mode": "ro", "uri": "true"})
    if url.drivername in ("postgres", "postgresql", "postgresql+psycopg"):
        defaults = {"connect_timeout": str(_CONNECT_SECONDS), "client_encoding": "utf8", "application_name": "hedgerow"}
        url = url.set(drivername="postgresql+psycopg", query={**defaults, **url.query})
    return url.set(password=password) if password else url


def _declared_booleans(connection: "Connection", sql: str) -> set[int]:
    """SQLite stores a boolean as 0 or 1. A temporary view, which only a SELECT can make, shows what was declared."""
    if connection.dialect.name != "sqlite":
        return set()
    connection.exec_driver_sql(f"CREATE TEMP VIEW hedgerow_rows AS {sql}")
    columns = connection.exec_driver_sql("PRAGMA temp.table_info(hedgerow_rows)")
    return {column.cid for column in columns if column.type.upper() in ("BOOL", "BOOLEAN")}


def _array(cells: Sequence[Any], is_boolean: bool) -> pa.Array:
    """Give some of a column's cells as whole numbers, else as doubles, else as text."""
    if is_boolean:
        cells = [bool(cell) if cell in (0, 1) else cell for cell in cells]
    kinds = set(map(type, cells)) - {type(None)}
    if not kinds <= {int, float, Decimal}:
        return _text(cells)
    if float in kinds or (Decimal in kinds and any(cell and cell != Decimal(cell).to_integral() for cell in cells)):
        doubles = [None if cell is None else float(cell) + 0.0 for cell in cells]  # the sum turns -0.0 into 0.0
        return pa.array(doubles, pa.float64(), from_pandas=True)
    try:
        return pa.array([None if cell is None else int(cell) for cell in cells], pa.int64())
    except OverflowError:  # as doubles, long identifiers would lose digits
        return _text(cells)


def _text(cells: Sequence[Any]) -> pa.Array:
    def spelled(cell: object) -> str:
        return cell.hex() if isinstance(cell, bytes | memoryview) else spell(cell)

    return pa.array([None if cell is None else spelled(cell) for cell in cells], pa.large_string())


def _joined(parts: Sequence[pa.Array]) -> pa.ChunkedArray:
    """Join the batches of a column, in the first of the three types that holds them all."""
    types = {part.type for part in parts}
    if pa.large_string() in types:
        parts = [part if part.type == pa.large_string() else _text(part.to_pylist()) for part in parts]
    elif pa.float64() in types:
        parts = [part.cast(pa.float64(), safe=False) for part in parts]
    return pa.chunked_array(parts)
