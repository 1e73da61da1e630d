"""A site's folder: its key, its site.toml and its work folder."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomli_w
from cryptography.hazmat.primitives.asymmetric import ec

from hedgerow.data.read import naming
from hedgerow.data.read.database import Query, checked_url, file_of
from hedgerow.data.read.formats import refuse_database
from hedgerow.errors import BadInput
from hedgerow.federation import certificates, files, keys, units
from hedgerow.federation.address import Address
from hedgerow.federation.policy_text import PEERS_TEXT, policy_text
from hedgerow.formatting import counted
from hedgerow.node.config import SiteConfig
from hedgerow.numerics.noise import require_opendp
from hedgerow.storage.files import write_atomically

CONFIG = "site.toml"
IDENTITY = "site.key"
HOME, STATE = "flower", "state"  # the running service's folder, and what it last knew


def create_site(
    folder: Path,
    name: str,
    data: Path | Mapping[str, str | Path],
    server: Address,
    authority: Path,
    rules: Mapping[str, Any] | None = None,
) -> Path:
    """Fill a new folder, and return the public key file that the coordinator needs.

    Parameters
    ----------
    folder, name
        The site's new folder, and its name.
    data
        The site's file, or all the keys of `site.toml` that name its tables. Paths start from the working folder.
    server, authority
        The coordinator's address, and its `ca.crt`.
    rules
        What is written into the policy. Every other rule keeps its safe value.

    Raises
    ------
    BadInput
        If a file is missing or a query fails. Nothing is written then.
    """
    name = keys.check_name(name)
    tables = {"data": data} if isinstance(data, Path) else data
    given = {
        "name": name,
        **{key: str(value.absolute()) if isinstance(value, Path) else value for key, value in tables.items()},
        "work": "work",
        "identity": IDENTITY,
        "server": str(server),
        "root-certificates": certificates.AUTHORITY,
    }
    if "database" in given:
        given["database"] = checked_url(given["database"], Path())
    config = SiteConfig.of(given, folder.resolve() / CONFIG)
    for table in config.tables.values():
        _try_table(table)
    if not authority.is_file():
        raise BadInput(f"There is no file {authority}. Check its path.")
    trusted = certificates.copy_authority(authority)
    files.make_private_folder(folder)
    config.work.mkdir()
    write_atomically(folder / certificates.AUTHORITY, trusted)
    text = tomli_w.dumps(given, multiline_strings=True) + PEERS_TEXT + policy_text(rules or {})
    write_atomically(folder / CONFIG, text.encode())
    units.write_unit("site", folder, unit_of(folder))
    return keys.SiteKey(name, keys.generate(folder / IDENTITY)).write(folder)


def _try_table(table: Path | Query) -> None:
    if isinstance(table, Query):
        table.rows()
    elif table.is_file():
        with naming(table):
            refuse_database(table)
    else:
        raise BadInput(f"There is no file {table}. Check its path.")


def unit_of(folder: Path) -> str:
    """Give the systemd unit that runs the site in this folder, as its site.toml now is."""
    config = read_config(folder)
    read = [config.data, config.evaluation_data, config.password_file, config.peers, config.identity]
    if config.database:
        read.append(file_of(config.database))
    return units.site_unit(folder.resolve(), config.work.resolve(), filter(None, read))


def read_config(folder: Path) -> SiteConfig:
    """Read the site.toml in this folder, and refuse a folder that has none."""
    path = folder.resolve() / CONFIG
    if not path.is_file():
        raise BadInput(f"{folder} is not a site: it has no {CONFIG}. Make one with `hedgerow site create`.")
    return SiteConfig.read(path)


def fault_of_table(config: SiteConfig) -> str:
    """Say why the site would refuse any private run, if it would. That is better found at home than said."""
    from hedgerow.data.coded import load_coded
    from hedgerow.node.deployed import reading_of
    from hedgerow.settings import resolve

    settings = resolve({})
    try:
        table = config.tables["data"]
        source = table.rows().to_pandas() if isinstance(table, Query) else table
        rows = len(load_coded(source, settings, {}, reading_of(config, settings)))
    except BadInput as error:
        return str(error)
    least = config.policy.min_rows
    return f"The table has {counted(rows, 'row')}, and the policy's min-rows is {least}." if rows < least else ""


@dataclass(frozen=True)
class Membership:
    """What a site needs in order to connect."""

    config: Path
    name: str
    server: Address
    authority: Path
    identity: Path
    key: ec.EllipticCurvePrivateKey
    ledger: Path

    @classmethod
    def read(cls, folder: Path) -> "Membership":
        """Read site.toml, and refuse now what would otherwise fail in the middle of someone's run."""
        path, config = folder.resolve() / CONFIG, read_config(folder)
        if config.server is None or config.root_certificates is None:
            raise BadInput(f"{path} needs the keys server and root-certificates, which `site create` writes.")
        for needed in (config.data, config.evaluation_data, config.peers, config.identity, config.root_certificates):
            if needed is not None and not os.access(needed, os.R_OK):
                raise BadInput(f"{path} names {needed}, which is missing or which this user may not read.")
        config.work.mkdir(parents=True, exist_ok=True)
        if not os.access(config.work, os.W_OK):
            raise BadInput(f"{path} names the work folder {config.work}, in which this user may not write.")
        if config.policy.require_differential_privacy:
            require_opendp()
            fault = fault_of_table(config)
            if fault:
                raise BadInput(fault)
        certificates.read(config.root_certificates)
        server, key = Address.parse(config.server), keys.read_private(config.identity)
        return cls(path, config.name, server, config.root_certificates, config.identity, key, config.ledger)
