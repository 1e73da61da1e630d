"""The coordinator's folder. Its `sites/*.pub` files alone say who is admitted."""

import os
import time
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import tomli_w

from hedgerow.engines.superlink import Submitted, SuperLink, Unreachable
from hedgerow.errors import BadInput, RunFailed, listing
from hedgerow.federation import certificates, files, proxy, units
from hedgerow.federation.address import Address
from hedgerow.federation.keys import SiteKey
from hedgerow.formatting import argument, counted
from hedgerow.storage.files import write_atomically

if TYPE_CHECKING:
    from hedgerow.jobs.results import RunResult

CONFIG = "federation.toml"
PATIENCE_SECONDS = 60  # for a SuperLink that is just starting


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
        units.write_unit("federation", folder, federation.unit)
        federation.write_configs()
        federation._save()
        return federation

    @classmethod
    def open(cls, folder: Path) -> "Federation":
        """Read the federation in this folder, and refuse a folder that is none."""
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

    @property
    def unit(self) -> str:
        """The systemd unit that runs it."""
        return units.federation_unit(self.folder, self.address.port)

    def refuse_expired(self) -> None:
        """Raise `BadInput` if the certificate has run out, since nothing can then reach the SuperLink."""
        if self.expires <= datetime.now(UTC):
            raise BadInput(
                f"The federation's certificate expired on {self.expires:%F}. Run `hedgerow federation renew "
                f"{argument(str(self.folder))}`, then start the federation again."
            )

    def sites(self) -> list[SiteKey]:
        """List the admitted sites, in the order of their names."""
        return [SiteKey.read(path) for path in sorted((self.folder / "sites").glob("*.pub"))]

    def online(self) -> set[str] | None:
        """Name the connected sites, or give None if the federation is not running."""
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
        files.hand_over(site.write(self.folder / "sites"))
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
        files.hand_over(self.folder / certificates.SERVER, self.folder / CONFIG)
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

    def run(self, config: Mapping[str, Any]) -> "RunResult":
        """Run a job at every admitted site, or at those that the key `only` names."""
        from hedgerow.engines import launcher
        from hedgerow.settings import resolve_run

        members = [site.name for site in self.sites()]
        if not members:
            raise BadInput(f"{self.folder} has no sites yet. Let them in with `hedgerow federation admit`.")
        launch = resolve_run(config)[0]
        if launch.only:
            members = list(dict.fromkeys(_admitted_as(name, members) for name in launch.only))
            config = {**config, "only": members}
        if launch.quorum is not None and launch.quorum > len(members):
            raise BadInput(f"--quorum is {launch.quorum}, but the run has only {counted(len(members), 'site')}.")
        self.refuse_expired()
        self._refuse_other_user()
        self.enrol()
        with self._running():
            return launcher.submit(self.link, members, config)

    def runs(self) -> list[Submitted]:
        """List the runs since the federation was started, oldest first."""
        with self._running():
            return self.link.runs()

    def stop(self, name: str | None, every: bool = False) -> list[str]:
        """Stop the run with this name, or `every` run, or else the only one. Returns the names of those stopped."""
        going = [run for run in self.runs() if not run.ended]
        chosen = [run for run in going if name in (None, name_of(run), str(run.number))]
        if not chosen and (name is not None or not every):
            which = "No run" if name is None else f"No run called {name!r}"
            raise BadInput(f"{which} is under way. `hedgerow federation runs` lists the runs.")
        if name is None and len(chosen) > 1 and not every:
            raise BadInput(f"The runs {listing(map(name_of, going))} are under way. Name one, or give --all.")
        with self._running():
            for run in chosen:
                self.link.stop(run)
        return list(map(name_of, chosen))

    @contextmanager
    def _running(self) -> Iterator[None]:
        try:
            yield
        except Unreachable as error:
            self.refuse_expired()
            raise RunFailed(
                f"The federation in {self.folder} is not running ({error}). Start it with `hedgerow federation start`."
            ) from None

    def _refuse_other_user(self) -> None:
        """The service could not write in another user's temporary folder, through which it reports on a run."""
        if files.is_running(self.folder):
            user = (self.folder / proxy.CONFIG).stat().st_uid  # each start writes this file
            if user not in (0, os.geteuid()):
                name = units.user_name(user)
                raise BadInput(
                    f"The federation runs as the user {name}, who alone can start its runs. "
                    f"Give this command after `sudo -u {argument(name)}`, in a folder where that user can write."
                )

    def _save(self) -> None:
        config = {"address": str(self.address), "local-port": self.local_port}
        write_atomically(self.folder / CONFIG, tomli_w.dumps(config).encode())

    def _check_ports(self) -> None:
        if self.local_port == self.address.port or not 0 < self.local_port < 2**16:
            raise BadInput(
                f"The local port cannot be {self.local_port}. "
                f"Choose one from 1 to 65535 other than the public port, {self.address.port}."
            )


def name_of(run: Submitted) -> str:
    """Name a run as the sites' logs and `metrics.json` do, or by Flower's number if `flwr run` started it."""
    return str(run.config.get("run") or run.number)


def _admitted_as(name: str, members: list[str]) -> str:
    for member in members:
        if _same(member, name):
            return member
    raise BadInput(f"--only names {name!r}, which is not an admitted site. Those are {listing(members, most=20)}.")


def _same(name: str, other: str) -> bool:
    return name.strip().casefold() == other.strip().casefold()
