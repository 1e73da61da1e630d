"""A whole federation on one machine, to try it."""

import os
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from shlex import quote
from typing import NoReturn

from hedgerow.engines.services import NO_PROXIES, Service, free_port, say
from hedgerow.errors import BadInput
from hedgerow.federation import coordinator, keys, proxy
from hedgerow.federation.address import Address
from hedgerow.federation.folder import Federation
from hedgerow.federation.site import create_site
from hedgerow.node.policy import Policy

SITES = "trial"


def serve(folder: Path, tables: Sequence[Path]) -> NoReturn:
    """Run a federation with one site for each table, or with none given, the one already in the folder."""
    proxy.command()  # without nginx, stop before anything is written
    federation = create(folder, tables) if tables else Federation.open(folder)
    names = {site.name for site in federation.sites() if (folder / SITES / site.name).is_dir()}
    with coordinator.running(federation) as services, ExitStack() as stack:
        folders = {f"Site {name!r}": federation.folder / SITES / name for name in names}
        sites = {name: stack.enter_context(_start(own, len(folders))) for name, own in folders.items()}
        while not names <= (federation.online() or set()):
            coordinator.check(services | sites)
            time.sleep(0.5)
        say("All sites are connected. Ctrl-C stops them. In another terminal, run:")
        say(f"  hedgerow train --federation {quote(str(federation.folder))} --target COLUMN --out run")
        coordinator.watch(federation, services)


def create(folder: Path, tables: Sequence[Path]) -> Federation:
    """Set up a coordinator on loopback and admit a site for each table, named after its file."""
    names = [keys.check_name(table.name.partition(".")[0]) for table in tables]
    for table, name in zip(tables, names, strict=True):
        if not table.is_file():
            raise BadInput(f"There is no file {table}. Check its path.")
        if [other.casefold() for other in names].count(name.casefold()) > 1:
            raise BadInput(f"Two files would both make a site called {name!r}. Rename one.")
    if (folder / SITES).is_dir():
        raise BadInput(f"{folder} already holds a trial. Leave out the files to start it again, or name a new folder.")
    port = local_port = free_port()
    while local_port == port:
        local_port = free_port()
    federation, rules = Federation.create(folder, Address("127.0.0.1", port), local_port), _rules(len(names))
    for table, name in zip(tables, names, strict=True):
        public = create_site(folder / SITES / name, name, table, federation.address, federation.authority, rules=rules)
        federation.admit(keys.SiteKey.read(public))
    return federation


def _rules(sites: int) -> dict[str, int]:
    """The sites are the user's own, so they run unasked. Otherwise they refuse what real sites would."""
    rules: dict[str, int] = {"require-approval": False}
    if sites < Policy().min_sites:
        rules |= {"min-sites": sites, "require-masking": sites > 1}
    return rules


def _start(site: Path, count: int) -> Service:
    share = {"OMP_NUM_THREADS": str(max((os.cpu_count() or 1) // count, 1))}  # the sites all compute at once
    environment = share | os.environ | NO_PROXIES
    return Service([sys.executable, "-P", "-m", "hedgerow", "site", "start", site], site, environment, say)
