"""nginx in front of the SuperLink.

Flower serves run submission and the sites' calls on one port, and authenticates only the sites.
So the SuperLink listens on loopback, and nginx passes on nothing but the sites' calls.
"""

import os
import shutil
import socket
from pathlib import Path
from string import Template

from hedgerow.errors import BadInput
from hedgerow.federation import certificates
from hedgerow.federation.address import Address
from hedgerow.storage.files import write_atomically

CONFIG = "nginx.conf"

# Every path is relative to the federation folder, so no text of a user's enters this file.
_TEMPLATE = Template(r"""# Rewritten by `hedgerow federation start`; edits are lost.
daemon off;
pid nginx/pid;
error_log stderr error;
worker_shutdown_timeout 2s;

events { worker_connections 1024; }

http {
    access_log off;
    server_tokens off;
    client_body_temp_path nginx/temp;
    proxy_temp_path nginx/temp;
    fastcgi_temp_path nginx/temp;
    scgi_temp_path nginx/temp;
    uwsgi_temp_path nginx/temp;

    upstream superlink {
        server 127.0.0.1:$local_port;
        keepalive 32;
        keepalive_timeout 4s;  # the SuperLink hangs up after 5
    }

    server {
        listen $listen;
        ssl_certificate $server;
        ssl_certificate_key $server;
        ssl_protocols TLSv1.3;
        client_max_body_size 64m;  # Flower cuts arrays into pieces of 5 MB

        location ~ "^/v1/fleet/([a-z-]+)\z" {
            limit_except POST { deny all; }
            # The path is rebuilt, so the SuperLink never sees one that only normalises to this.
            proxy_pass https://superlink/v1/fleet/$$1;
            proxy_http_version 1.1;
            proxy_set_header Connection "";
            proxy_request_buffering off;  # nothing that sites exchange is written to disk
            proxy_buffering off;
            proxy_ssl_verify on;
            proxy_ssl_name localhost;
            proxy_ssl_trusted_certificate $authority;
        }

        location / { return 404; }
    }
}
""")


def write_config(folder: Path, address: Address, local_port: int) -> None:
    """Write the configuration of an nginx that runs from the folder, without privileges."""
    text = _TEMPLATE.substitute(
        listen=_listen(address), local_port=local_port, server=certificates.SERVER, authority=certificates.AUTHORITY
    )
    (folder / "nginx").mkdir(exist_ok=True)
    write_atomically(folder / CONFIG, text.encode())


def command() -> list[str]:
    """Give the command that starts nginx, to be run in the federation folder."""
    # Debian keeps /usr/sbin off an ordinary user's PATH.
    program = shutil.which("nginx", path=os.pathsep.join([*os.get_exec_path(), "/usr/sbin"]))
    if program is None:
        raise BadInput("The coordinator needs nginx. Install it: sudo apt-get install nginx-light")
    return [program, "-p", "./", "-c", CONFIG]


def _listen(address: Address) -> str:
    """Every interface, since the public address may be a router's, unless it is loopback."""
    if address.host == "localhost":
        return f"127.0.0.1:{address.port} ssl"
    if address.ip and address.ip.is_loopback:
        return f"{address} ssl"
    if socket.has_dualstack_ipv6():
        return f"[::]:{address.port} ssl ipv6only=off"
    return f"{address.port} ssl"
