"""`hedgerow site`: the commands of a site that joins a federation."""

from pathlib import Path
from typing import Annotated

import typer

from hedgerow.cli.options import option

app = typer.Typer(help="Join a federation as a site.", no_args_is_help=True)

Folder = Annotated[Path, typer.Argument(metavar="DIR", help="The site's folder.")]


@app.command()
def create(
    folder: Folder,
    name: Annotated[str, typer.Option(help="The site's name in reports and messages.")],
    data: Annotated[Path, option("FILE", "The site's table.")],
    server: Annotated[str, option("HOST[:PORT]", "The coordinator's address.")],
    ca: Annotated[Path, option("FILE", "The coordinator's ca.crt.")],
    evaluation_data: Annotated[Path | None, option("FILE", "The table on which saved models are evaluated.")] = None,
) -> None:
    """Make a site's key and its site.toml."""
    from hedgerow.federation import certificates
    from hedgerow.federation.address import Address
    from hedgerow.federation.keys import SiteKey
    from hedgerow.federation.site import create_site

    public = create_site(folder, name, data, Address.parse(server), ca, evaluation_data)
    print(f"Created the site. Send {public} to the coordinator, and compare these with them by phone:")
    print(f"Fingerprint of the certificate: {certificates.fingerprint(ca)}")
    print(f"Fingerprint of the site's key: {SiteKey.read(public).fingerprint}")


@app.command()
def start(folder: Folder) -> None:
    """Connect to the coordinator and take part in its runs, until stopped."""
    from hedgerow.engines.services import until_stopped
    from hedgerow.federation import supernode

    with until_stopped():
        supernode.serve(folder)
