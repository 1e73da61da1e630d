"""A deployed site's own `site.toml`. No run setting can change any of it."""

import tomllib
from pathlib import Path
from typing import Any, Self

from pydantic import ValidationError, ValidationInfo, field_validator, model_validator

from hedgerow.data.read.database import Query, checked_url
from hedgerow.errors import BadInput, suggestion
from hedgerow.node.policy import Policy
from hedgerow.settings import keys_of
from hedgerow.settings.common import Encoding, Keys, Mark, Order, Texts

_PATHS = ("data", "evaluation-data", "password-file", "work", "identity", "peers", "root-certificates")
_READING = ("missing", "recode", "encoding", "decimal-mark", "date-order", "sheet")


class SiteConfig(Keys):
    """The keys of `site.toml`, which docs/site.md explains. Its paths are relative to the file.

    Attributes
    ----------
    name, identity
        What the site is called, and the file of the private key that proves it.
    data, evaluation_data
        The file that runs read, and the one that `evaluate` reads.
    database, password_file
        The URL of a database, and the file that holds its password.
    query, evaluation_query
        What to ask the database, in place of each of the two files.
    work
        The folder of all that the site writes.
    server, root_certificates
        The coordinator's address, and the certificate by which it is known.
    peers
        A folder with the public keys of the only sites that this one pools its sums with.
    identifiers
        Columns whose values never leave.
    missing, recode, encoding, decimal_mark, date_order, sheet
        How the site's files are read. These are as the settings of the same names, and come before a run's.
    policy
        What the site allows.
    """

    name: str
    work: Path
    identity: Path
    data: Path | None = None
    evaluation_data: Path | None = None
    database: str | None = None
    password_file: Path | None = None
    query: str | None = None
    evaluation_query: str | None = None
    peers: Path | None = None
    server: str | None = None
    root_certificates: Path | None = None
    identifiers: Texts = ()
    missing: Texts = ()
    recode: Texts = ()
    encoding: Encoding | None = None
    decimal_mark: Mark | None = None
    date_order: Order | None = None
    sheet: str | None = None
    policy: Policy = Policy()

    @field_validator("database")
    @classmethod
    def _check_database(cls, url: str, info: ValidationInfo) -> str:
        return checked_url(url, info.context or Path())

    @model_validator(mode="after")
    def _check_tables(self) -> Self:
        if (self.data is None) == (not self.query):
            raise ValueError("A site needs either `data`, which is a file, or a `database` and a `query`")
        if self.evaluation_data and self.evaluation_query:
            raise ValueError("Keep one of `evaluation-data` and `evaluation-query`")
        if bool(self.database) != bool(self.query or self.evaluation_query):
            raise ValueError("A `database` and a `query` go together")
        return self

    @property
    def tables(self) -> dict[str, Path | Query]:
        """The table that runs read, under `data`, and the one for `evaluate`, if any, under `evaluation-data`."""
        files = {"data": self.data, "evaluation-data": self.evaluation_data}
        queries = {"data": self.query, "evaluation-data": self.evaluation_query}
        tables: dict[str, Path | Query] = {key: path for key, path in files.items() if path}
        return tables | {key: Query(str(self.database), sql, self.password_file) for key, sql in queries.items() if sql}

    @property
    def whole_policy(self) -> Policy:
        """The policy, with the identifiers that are listed at the top of the file."""
        return self.policy.model_copy(update={"identifiers": (*self.policy.identifiers, *self.identifiers)})

    @property
    def ledger(self) -> Path:
        """The list of all that the site has sent."""
        return self.work / "ledger.txt"

    @property
    def checkpoints(self) -> Path:
        """The folder of each unfinished run's journal and keys."""
        return self.work / "checkpoints"

    @property
    def reading(self) -> dict[str, Any]:
        """The keys that are set and that say how the site's files are read."""
        return {key: value for key, value in self.as_config().items() if key in _READING and value}

    @classmethod
    def read(cls, path: Path) -> "SiteConfig":
        """Read a `site.toml`, and raise `BadInput`, which names the key, if it is unreadable or faulty."""
        try:
            given = tomllib.loads(path.read_text("utf-8-sig"))
        except (OSError, ValueError) as error:
            raise BadInput(f"{path.name} cannot be read.", str(error)) from None
        return cls.of(given, path)

    @classmethod
    def of(cls, given: dict[str, Any], path: Path) -> "SiteConfig":
        """Check the keys of the `site.toml` at this path, which need not be written yet."""
        paths = {key: path.parent / str(given[key]) for key in _PATHS if key in given}
        try:
            return cls.model_validate(given | paths, context=path.parent)
        except ValidationError as error:
            first = error.errors(include_input=False)[0]
        # This is outside the handler, since that error quotes the value, which may be a password.
        place, reason = list(map(str, first["loc"])), first["msg"].removeprefix("Value error, ").rstrip(".") + "."
        if first["type"] == "extra_forbidden":
            reason = _why_unknown(place[-1], below_policy=len(place) > 1)
        raise BadInput(f"{path.name}, key {'.'.join(place)!r}: {reason}" if place else f"{path.name}: {reason}")


def _why_unknown(key: str, below_policy: bool) -> str:
    """Explain an unknown key. A line that is added at the end of the file lands in the policy, perhaps wrongly."""
    own, rules = keys_of(SiteConfig), keys_of(Policy)
    if below_policy and key in own:
        return "it is no rule, so it must stand above the line [policy]."
    if not below_policy and key in rules:
        return "a rule must stand below the line [policy]."
    return f"there is no such {'rule' if below_policy else 'key'}.{suggestion(key, [*own, *rules])}"
