"""The commands of a deployment: `hedgerow federation` for its coordinator, and `hedgerow site` for a site."""

import json
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated, Any

import typer

from hedgerow.cli.options import option
from hedgerow.errors import BadInput, printable

app = typer.Typer(help="Set up and run a federation's coordinator.", no_args_is_help=True)

Folder = Annotated[Path, typer.Argument(metavar="DIR", help="The federation's folder.")]
PublicKeys = Annotated[list[Path], typer.Argument(metavar="KEY.pub...", help="Public keys that sites have sent.")]
NewAddress = Annotated[str | None, option("HOST[:PORT]", "A new address, if it changes.")]
AsJson = Annotated[bool, option(None, "Print one JSON object, for monitoring.", "--json")]
site_app = typer.Typer(help="Set up and run a site, and approve its runs.", no_args_is_help=True)

SiteFolder = Annotated[Path, typer.Argument(metavar="DIR", help="The site's folder.")]
RequestName = Annotated[
    str | None, typer.Argument(metavar="[REQUEST]", help="A request's id, or its run. Needed if several are pending.")
]


@app.callback()
@site_app.callback()
def _check_platform() -> None:
    from hedgerow.engines.installation import require_services

    require_services()


@app.command()
def create(
    folder: Folder,
    address: Annotated[str, option("HOST[:PORT]", "Where sites reach this machine. The default port is 8443.")],
    local_port: Annotated[
        int | None, typer.Option(min=1, help="The loopback port for runs. Default: the public port plus one.")
    ] = None,
) -> None:
    """Make a federation's certificates and configuration."""
    from hedgerow.federation import certificates
    from hedgerow.federation.address import Address
    from hedgerow.federation.folder import Federation

    federation = Federation.create(folder, Address.parse(address), local_port)
    print(f"Created a federation at {federation.address}. Give each site that address and {federation.authority}.")
    print(f"Fingerprint of the certificate: {certificates.fingerprint(federation.authority)}")
    _advise_root(folder)


@app.command()
def admit(folder: Folder, keys: PublicKeys) -> None:
    """Admit sites to the federation, by their public keys."""
    from hedgerow.federation.folder import Federation
    from hedgerow.federation.keys import SiteKey

    federation = Federation.open(folder)
    for site in [SiteKey.read(path) for path in keys]:
        federation.admit(site)
        print(f"Admitted {site.name}, with the key {site.fingerprint}")


@app.command()
def remove(folder: Folder, name: Annotated[str, typer.Argument(help="The site's name.")]) -> None:
    """Remove a site, so that it can no longer connect."""
    from hedgerow.federation.folder import Federation

    Federation.open(folder).remove(name)
    print(f"Removed {name}")


@app.command("list")
def list_sites(folder: Folder, as_json: AsJson = False) -> None:
    """Show the admitted sites, their versions and which are connected. Exits 1 if something needs attention."""
    from hedgerow.federation.folder import Federation
    from hedgerow.federation.health import federation_health
    from hedgerow.federation.views import list_text

    _show_health(federation_health(Federation.open(folder)), list_text, as_json)


@app.command("unit")
def federation_unit(folder: Folder) -> None:
    """Print the federation's systemd unit, for this installation of Hedgerow."""
    from hedgerow.federation.folder import Federation

    print(Federation.open(folder).unit, end="")
    _advise_root(folder)


@app.command()
def renew(folder: Folder, address: NewAddress = None) -> None:
    """Issue a new server certificate. The sites' ca.crt stays valid."""
    from hedgerow.federation.address import Address
    from hedgerow.federation.folder import Federation

    federation = Federation.open(folder).renew(Address.parse(address) if address else None)
    print(f"Certified {federation.address} until {federation.expires:%F}. Restart the federation to use it.")


@app.command()
def start(folder: Folder) -> None:
    """Run the coordinator's service, to which the sites connect, until stopped."""
    from hedgerow.engines.services import until_stopped
    from hedgerow.federation import coordinator
    from hedgerow.federation.folder import Federation

    with until_stopped():
        coordinator.serve(Federation.open(folder))


@app.command()
def runs(folder: Folder) -> None:
    """List the runs since the federation was started, and what each is doing."""
    from hedgerow.federation.folder import Federation
    from hedgerow.federation.views import runs_text

    _show(runs_text(Federation.open(folder).runs()))


@app.command()
def stop(
    folder: Folder,
    run: Annotated[str | None, typer.Argument(metavar="[RUN]", help="Needed if several are under way.")] = None,
    every: Annotated[bool, option(None, "Stop every run.", "--all")] = False,
) -> None:
    """Stop a run. The federation stays up, and a training run can be completed with --resume."""
    from hedgerow.federation.folder import Federation

    _show([f"Stopped run {name}" for name in Federation.open(folder).stop(run, every)] or ["No run is under way."])


@app.command("try")
def try_out(
    folder: Folder,
    files: Annotated[
        list[Path] | None, typer.Argument(metavar="FILE...", help="One table for each site; none to start DIR again.")
    ] = None,
) -> None:
    """Create and run a whole federation on this machine, until stopped."""
    from hedgerow.engines.services import until_stopped
    from hedgerow.federation import trial

    with until_stopped():
        trial.serve(folder, files or [])


@site_app.command("create")
def join(
    folder: SiteFolder,
    name: Annotated[str, typer.Option(help="The site's name in reports and messages.")],
    server: Annotated[str, option("HOST[:PORT]", "The coordinator's address.")],
    ca: Annotated[Path, option("FILE", "The coordinator's ca.crt.")],
    data: Annotated[Path | None, option("FILE", "The site's table.")] = None,
    evaluation_data: Annotated[Path | None, option("FILE", "The table on which saved models are evaluated.")] = None,
    database: Annotated[str | None, option("URL", "Such as postgresql://USER@HOST/NAME or sqlite:///FILE.")] = None,
    query: Annotated[str | None, option("SQL", "Gives the site's table from --database, in place of --data.")] = None,
    evaluation_query: Annotated[str | None, option("SQL", "The same, in place of --evaluation-data.")] = None,
    password_file: Annotated[
        Path | None, option("FILE", "Holds the database's password; or set HEDGEROW_DATABASE_PASSWORD.")
    ] = None,
    strict: Annotated[
        bool, option(None, "Also require 10 rows and labels, and withhold values that are rare here.", "--strict")
    ] = False,
    trusting: Annotated[
        bool, option(None, "Allow every run unasked, and any code that the coordinator sends.", "--trusting")
    ] = False,
) -> None:
    """Make a site's key and its site.toml. The site runs only installed code, and asks before each run."""
    from hedgerow.federation import certificates
    from hedgerow.federation.address import Address
    from hedgerow.federation.keys import SiteKey
    from hedgerow.federation.policy_text import STRICT_RULES, TRUSTING_MEANS
    from hedgerow.federation.site import create_site
    from hedgerow.formatting import argument
    from hedgerow.node.policy import TRUSTING_RULES

    if strict and trusting:
        raise BadInput("Choose one of --strict and --trusting, or neither for a site with the safe rules.")
    rules = TRUSTING_RULES if trusting else {}
    if strict:
        rules = STRICT_RULES
    if bool(data) == bool(query) or bool(database) != bool(query or evaluation_query):
        raise BadInput("Name the site's table with --data FILE, or with both --database URL and --query SQL.")
    files = {"data": data, "evaluation-data": evaluation_data, "password-file": password_file}
    queries = {"database": database, "query": query, "evaluation-query": evaluation_query}
    tables = {key: value for key, value in {**files, **queries}.items() if isinstance(value, str | Path)}
    public = create_site(folder, name, tables, Address.parse(server), ca, rules)
    print(f"Created the site. Send {public} to the coordinator, and compare these with them by phone:")
    print(f"Fingerprint of the certificate: {certificates.fingerprint(ca)}")
    print(f"Fingerprint of the site's key: {SiteKey.read(public).fingerprint}")
    print(f"Its policy is in {folder / 'site.toml'}.")
    print(TRUSTING_MEANS if trusting else "Each run waits until you approve it. `hedgerow site pending` shows it.")
    print(f"Once the coordinator has admitted the key, run `hedgerow site start {argument(str(folder))}`.")
    _advise_root(folder)


@site_app.command("start")
def start_site(folder: SiteFolder) -> None:
    """Connect to the coordinator and take part in its runs, until stopped."""
    from hedgerow.engines.services import until_stopped
    from hedgerow.federation import supernode

    with until_stopped():
        supernode.serve(folder)


@site_app.command()
def status(folder: SiteFolder, as_json: AsJson = False) -> None:
    """Show whether the site is connected, what it allows and what has left. Exits 1 if something needs attention."""
    from hedgerow.federation.health import site_health
    from hedgerow.federation.views import status_text

    _show_health(site_health(folder), status_text, as_json)


@site_app.command("unit")
def site_unit(folder: SiteFolder) -> None:
    """Print the site's systemd unit, for this installation of Hedgerow and the present site.toml."""
    from hedgerow.federation.site import unit_of

    print(unit_of(folder), end="")
    _advise_root(folder)


@site_app.command()
def pending(folder: SiteFolder) -> None:
    """Show the runs that wait for this site's approval."""
    from hedgerow.federation.pending import pending_text

    _show(pending_text(folder))


@site_app.command()
def approve(
    folder: SiteFolder,
    request: RequestName = None,
    standing: Annotated[
        bool, option(None, "Also approve every later run with these very settings, columns and sites.", "--standing")
    ] = False,
) -> None:
    """Approve a run that `hedgerow site pending` has shown."""
    from hedgerow.federation.pending import answer

    _show(answer(folder, request, approved=True, standing=standing))


@site_app.command()
def reject(
    folder: SiteFolder,
    request: RequestName = None,
    reason: Annotated[str, option("TEXT", "A sentence for the coordinator.", show_default=False)] = "",
) -> None:
    """Refuse a run that waits, or withdraw an approval, standing or not."""
    from hedgerow.federation.pending import answer

    _show(answer(folder, request, approved=False, reason=reason))


@site_app.command()
def ledger(
    folder: SiteFolder,
    run: Annotated[str | None, typer.Argument(metavar="[RUN]", help="Show every line of this run.")] = None,
) -> None:
    """Show what has left the site, by run and by kind, with totals."""
    from hedgerow.federation.views import ledger_text

    _show(ledger_text(folder, run))


def _advise_root(folder: Path) -> None:
    from hedgerow.federation.units import advice_to_root

    for line in advice_to_root(folder):
        print(printable(line), file=sys.stderr)


def _show_health(health: dict[str, Any], text: Callable[[dict[str, Any]], Iterable[str]], as_json: bool) -> None:
    _show(json.dumps(health, indent=2).splitlines() if as_json else text(health))
    if not health["ok"]:
        raise typer.Exit(1)


def _show(lines: Iterable[str]) -> None:
    """Print lines. Much of their text is the coordinator's or a file's, so none of it may act on the terminal."""
    for line in lines:
        print(printable(line))
