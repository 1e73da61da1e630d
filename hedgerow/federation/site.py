"""A site's folder: its key, its site.toml and its work folder."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomli_w
from cryptography.hazmat.primitives.asymmetric import ec

from hedgerow.errors import BadInput
from hedgerow.federation import certificates, files, keys
from hedgerow.federation.address import Address
from hedgerow.federation.policy_text import PEERS_TEXT, policy_text
from hedgerow.formatting import counted
from hedgerow.node.config import SiteConfig
from hedgerow.numerics.noise import require_opendp
from hedgerow.storage.files import write_atomically

CONFIG = "site.toml"
IDENTITY = "site.key"
HOME, STATE = "flower", "state"  # the running service's folder, and what it last said of its connection


def create_site(
    folder: Path,
    name: str,
    data: Path,
    server: Address,
    authority: Path,
    evaluation_data: Path | None = None,
    rules: Mapping[str, Any] | None = None,
) -> Path:
    """Fill a new folder, and return the public key file that the coordinator needs.

    `rules` are written into the policy, and every other rule keeps its safe value.
    """
    name = keys.check_name(name)
    tables = {"data": data} | ({"evaluation-data": evaluation_data} if evaluation_data else {})
    for path in (*tables.values(), authority):
        if not path.is_file():
            raise BadInput(f"There is no file {path}. Check its path.")
    trusted = certificates.copy_authority(authority)
    config = {
        "name": name,
        **{key: str(path.absolute()) for key, path in tables.items()},
        "work": "work",
        "identity": IDENTITY,
        "server": str(server),
        "root-certificates": certificates.AUTHORITY,
    }
    files.make_private_folder(folder)
    (folder / "work").mkdir()
    write_atomically(folder / certificates.AUTHORITY, trusted)
    write_atomically(folder / CONFIG, (tomli_w.dumps(config) + PEERS_TEXT + policy_text(rules or {})).encode())
    files.write_unit("site", folder.resolve())
    return keys.SiteKey(name, keys.generate(folder / IDENTITY)).write(folder)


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
        rows = len(load_coded(config.data, settings, {}, reading_of(config, settings)))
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
    checkpoints: Path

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
        return cls(
            path, config.name, server, config.root_certificates, config.identity, key, config.ledger, config.checkpoints
        )
