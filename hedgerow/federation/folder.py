"""The coordinator's folder. Its `sites/*.pub` files alone say who is admitted."""

import time
import tomllib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import tomli_w

from hedgerow.engines.superlink import SuperLink, Unreachable
from hedgerow.errors import BadInput, RunFailed
from hedgerow.federation import certificates, files, proxy
from hedgerow.federation.address import Address
from hedgerow.federation.keys import SiteKey
from hedgerow.storage.files import write_atomically

if TYPE_CHECKING:
    from hedgerow.jobs import JobResult

CONFIG = "federation.toml"
PATIENCE_SECONDS = 60


@dataclass(frozen=True)
class Federation:
    """A federation: where sites reach it, and the loopback port of its SuperLink."""

    folder: Path
    address: Address
    local_port: int

    @classmethod
    def create(cls, folder: Path, address: Address, local_port: int | None = None) -> "Federation":
        """Fill a new folder with an authority, a server certificate and the configurations."""
        federation = cls(folder.resolve(), address, local_port or address.port + 1)
        federation._check_ports()
        files.make_private_folder(folder)
        (folder / "sites").mkdir()
        certificates.create_authority(folder)
        certificates.issue_server(folder, address)
        files.write_unit("federation", federation.folder)
        federation.write_configs()
        federation._save()
        return federation

    @classmethod
    def open(cls, folder: Path) -> "Federation":
        """The federation in this folder."""
        path = folder / CONFIG
        if not path.is_file():
            raise BadInput(
                f"{folder} is not a federation: it has no {CONFIG}. Make one with `hedgerow federation create`."
            )
        try:
            config = tomllib.loads(path.read_text("utf-8-sig"))
            address, local_port = str(config["address"]), int(config["local-port"])
        except (KeyError, TypeError, ValueError) as error:
            raise BadInput(f"{path} needs an address and a local-port: {error}") from None
        federation = cls(folder.resolve(), Address.parse(address), local_port)
        federation._check_ports()
        return federation

    @property
    def authority(self) -> Path:
        """The certificate by which sites know the coordinator."""
        return self.folder / certificates.AUTHORITY

    @property
    def link(self) -> SuperLink:
        """The SuperLink, whether or not it is running."""
        return SuperLink(self.folder / "flower", self.local_port, self.authority)

    @property
    def expires(self) -> datetime:
        """When the server certificate runs out."""
        return certificates.read(self.folder / certificates.SERVER).not_valid_after_utc

    def sites(self) -> list[SiteKey]:
        """The admitted sites, by name."""
        return [SiteKey.read(path) for path in sorted((self.folder / "sites").glob("*.pub"))]

    def online(self) -> set[str] | None:
        """The names of the connected sites, or None if the federation is not running."""
        with suppress(Unreachable):
            return self.link.online()
        return None

    def admit(self, site: SiteKey) -> None:
        """Let a site in, at once if the federation is running."""
        for other in self.sites():
            if other != site and (other.key == site.key or _same(other.name, site.name)):
                raise BadInput(
                    f"The name or the key of {site.name!r} already belongs to the site "
                    f"{other.name!r}. Remove that site first, or create this one again "
                    "under another name."
                )
        with suppress(Unreachable):
            if self.link.has_removed(site.key):
                raise BadInput(
                    f"The key of {site.name!r} was removed while the federation was running. "
                    "Restart the federation, then admit it again."
                )
        site.write(self.folder / "sites")
        self.enrol()

    def remove(self, name: str) -> None:
        """Shut a site out, at once if the federation is running."""
        paths = sorted((self.folder / "sites").glob("*.pub"))
        named = [path for path in paths if _same(path.stem, name)]
        if not named:
            known = ", ".join(path.stem for path in paths) or "none"
            raise BadInput(f"No site is called {name!r}. Admitted sites: {known}.")
        named[0].unlink()
        self.enrol()

    def renew(self, address: Address | None = None) -> "Federation":
        """Issue a new server certificate from the same authority, which the sites already trust."""
        renewed = Federation(self.folder, address or self.address, self.local_port)
        renewed._check_ports()
        certificates.issue_server(self.folder, renewed.address)
        renewed._save()
        return renewed

    def enrol(self) -> None:
        """If the federation is running or starting, tell its SuperLink who is admitted."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while files.is_running(self.folder):
            try:
                self.link.enrol({site.name: site.key for site in self.sites()})
                return
            except Unreachable as error:
                if time.monotonic() > deadline:
                    raise RunFailed(
                        f"The federation is running, but its SuperLink cannot be told who is admitted ({error}). "
                        "Restart the federation, and give these commands as the user who runs it."
                    ) from None
                time.sleep(0.5)

    def write_configs(self) -> None:
        """Write what follows from federation.toml: nginx's file and Flower's connection."""
        proxy.write_config(self.folder, self.address, self.local_port)
        self.link.write_connection()

    def run(self, config: Mapping[str, Any]) -> "JobResult":
        """Run a job at every admitted site."""
        from hedgerow.engines import launcher

        if not (members := [site.name for site in self.sites()]):
            raise BadInput(f"{self.folder} has no sites yet. Let them in with `hedgerow federation admit`.")
        self.enrol()
        try:
            return launcher.submit(self.link, members, config)
        except Unreachable as error:
            raise RunFailed(
                f"The federation in {self.folder} is not running ({error}). Start it with `hedgerow federation start`."
            ) from None

    def _save(self) -> None:
        config = {"address": str(self.address), "local-port": self.local_port}
        write_atomically(self.folder / CONFIG, tomli_w.dumps(config).encode())

    def _check_ports(self) -> None:
        if self.local_port == self.address.port or not 0 < self.local_port < 2**16:
            raise BadInput(
                f"The local port cannot be {self.local_port}. "
                f"Choose one from 1 to 65535 other than the public port, {self.address.port}."
            )


def _same(name: str, other: str) -> bool:
    return name.strip().casefold() == other.strip().casefold()
