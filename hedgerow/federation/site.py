"""A site's folder: its key, its site.toml and its work folder."""

import tomllib
from dataclasses import dataclass
from pathlib import Path

import tomli_w
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from hedgerow.errors import BadInput
from hedgerow.federation import certificates, files, keys, units
from hedgerow.federation.address import Address

CONFIG = "site.toml"
IDENTITY = "site.key"


def create_site(
    folder: Path,
    name: str,
    data: Path,
    server: Address,
    authority: Path,
    evaluation_data: Path | None = None,
) -> Path:
    """Fill a new folder, and return the public key file that the coordinator needs."""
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
    files.write(folder / certificates.AUTHORITY, trusted)
    files.write(folder / CONFIG, tomli_w.dumps(config).encode())
    units.write_unit("site", folder.resolve())
    return keys.SiteKey(name, keys.generate(folder / IDENTITY)).write(folder)


@dataclass(frozen=True)
class Membership:
    """What a site needs in order to connect."""

    config: Path
    name: str
    server: Address
    authority: Path
    identity: Path
    key: ec.EllipticCurvePrivateKey

    @classmethod
    def read(cls, folder: Path) -> "Membership":
        folder = folder.resolve()
        c = tomllib.loads((folder / CONFIG).read_text())
        key = serialization.load_ssh_private_key((folder / c["identity"]).read_bytes(), None)
        return cls(
            folder / CONFIG,
            c["name"],
            Address.parse(c["server"]),
            folder / c["root-certificates"],
            folder / c["identity"],
            key,
        )
