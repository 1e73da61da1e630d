"""The one call of a site that is not Flower's: it tells its versions, and learns the coordinator's.

So both ends can warn of a conflict, or of a certificate that is running out, before any run is tried. Nothing that is
said here decides anything, since each message of a run carries the versions that it needs.
"""

from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import httpx
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from pydantic import AwareDatetime, BaseModel, StringConstraints
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from hedgerow.engines.services import environment_with, proxies_but_for_loopback
from hedgerow.engines.superlink import trusting
from hedgerow.exchange.versions import Versions
from hedgerow.federation.folder import Federation
from hedgerow.federation.keys import SiteKey
from hedgerow.federation.site import Membership
from hedgerow.storage.files import write_atomically

PATH = "/v1/fleet/check-in"
_SIGNATURE = "hedgerow-signature"
_PURPOSE = b"hedgerow check-in\n"  # so that the signature serves for nothing else
_ECDSA = ec.ECDSA(hashes.SHA384())
_MOST_BYTES = 2**16
_PATIENCE_SECONDS = 10
_Name = Annotated[str, StringConstraints(max_length=60)]


class Software(BaseModel):
    """What one end has installed, as it said at some time. A later release may add keys, which are ignored.

    Attributes
    ----------
    version, protocol, methods
        As the fields of `Versions`.
    at
        When it said so.
    certificate_expires
        Of a coordinator, the end of the certificate that it serves. A renewed one is served only after a restart.
    """

    version: _Name
    protocol: int
    methods: dict[_Name, int]
    at: AwareDatetime
    certificate_expires: AwareDatetime | None = None

    @classmethod
    def here(cls, certificate_expires: datetime | None = None) -> "Software":
        """Describe this installation."""
        own, now = Versions.installed(), datetime.now(UTC).replace(microsecond=0)
        return cls(
            version=own.release,
            protocol=own.protocol,
            methods=own.methods,
            at=now,
            certificate_expires=certificate_expires,
        )

    @classmethod
    def read(cls, path: Path) -> "Software | None":
        """Read what `write` wrote, if anything."""
        with suppress(OSError, ValueError):
            return cls.model_validate_json(path.read_bytes())
        return None

    def write(self, path: Path) -> None:
        """Keep it for the commands that show it. A full disk must not stop a service."""
        with suppress(OSError):
            write_atomically(path, self.model_dump_json().encode())

    @property
    def versions(self) -> Versions:
        """The versions, to be compared."""
        return Versions(self.version, self.protocol, self.methods)


def served_path(federation: Federation) -> Path:
    """Say where a federation's service notes what it was started with."""
    return federation.folder / "versions" / "service.json"


def told_path(federation: Federation, site: SiteKey) -> Path:
    """Say where a federation keeps what a site last told it. A site that is made anew has told it nothing."""
    return federation.folder / "versions" / f"{site.fingerprint.encode().hex()[-32:]}.json"


def check_in(site: Membership) -> Software | None:
    """Tell the coordinator this site's versions, and return its own, or None if it does not answer."""
    body = Software.here().model_dump_json().encode()
    headers = {_SIGNATURE: site.key.sign(_PURPOSE + body, _ECDSA).hex()}
    with environment_with(proxies_but_for_loopback()):
        client = httpx.Client(verify=trusting(site.authority), timeout=_PATIENCE_SECONDS)
    with client, suppress(httpx.HTTPError, ValueError):
        answer = client.post(f"https://{site.server}{PATH}", content=body, headers=headers)
        return Software.model_validate_json(answer.raise_for_status().content)
    return None


class Desk:
    """A layer of the SuperLink's web app that answers the admitted sites' check-ins, and passes on all else."""

    def __init__(self, app: ASGIApp, federation: Federation) -> None:
        self._app, self._federation = app, federation
        self._own = Software.here(federation.expires)
        self._own.write(served_path(federation))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or (scope["method"], scope["path"]) != ("POST", PATH):
            await self._app(scope, receive, send)
            return
        request, body = Request(scope, receive), b""
        with suppress(ClientDisconnect):
            async for part in request.stream():
                body += part
                if len(body) > _MOST_BYTES:
                    break
            is_noted = len(body) <= _MOST_BYTES and self._note(body, request.headers.get(_SIGNATURE, ""))
            response = Response(self._own.model_dump_json()) if is_noted else Response(status_code=401)
            await response(scope, receive, send)

    def _note(self, body: bytes, signature: str) -> bool:
        """Keep what a site says, and return whether it is an admitted one."""
        with suppress(ValueError, OSError):
            for site in self._federation.sites():
                with suppress(InvalidSignature):
                    site.key.verify(bytes.fromhex(signature), _PURPOSE + body, _ECDSA)
                    Software.model_validate_json(body).write(told_path(self._federation, site))
                    return True
        return False
