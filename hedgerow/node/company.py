"""With whom a site has pooled its sums in a run, and who of them has agreed to be left behind.

Totals with and without a site differ by that site's own term. A site cannot stop the others from sending the second
total, so each guards the rest: within a run it goes on without a site only on that site's signed consent.
"""

from collections.abc import Sequence
from pathlib import Path

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from hedgerow.errors import BadInput, listing
from hedgerow.exchange.protocol import Hello, Member
from hedgerow.node.config import SiteConfig
from hedgerow.storage.files import write_atomically
from hedgerow.storage.records import pack, unpack

FILE = "company"
_ECDSA = ec.ECDSA(hashes.SHA384())


def consent(config: SiteConfig | None, hello: Hello) -> str:
    """The site's signature, in hexadecimal, if its policy lets this run go on without it."""
    if config is None or not config.policy.allow_going_on_without:
        return ""
    identity = serialization.load_ssh_private_key(config.identity.read_bytes(), None)
    assert isinstance(identity, ec.EllipticCurvePrivateKey)  # it has just signed the masking key
    return identity.sign(_statement(hello, config.name), _ECDSA).hex()


def keep_company(folder: Path, members: Sequence[Member], hello: Hello) -> None:
    """Refuse a session of a run with other sites than its last, but for those that have consented to be left out."""
    now = [(member.name, member.identity, _consents(member, hello)) for member in members]
    if (path := folder / FILE).exists():
        before: list[tuple[str, str, bool]] = unpack(path.read_bytes())
        were, are = ({(name, identity) for name, identity, _ in sites} for sites in (before, now))
        if joined := sorted(name for name, _ in are - were):
            raise BadInput(f"It has contributed to this run without site {listing(joined)}, which cannot join it now.")
        if left := [name for name, identity, consents in before if (name, identity) not in are and not consents]:
            raise BadInput(f"It will not go on without site {listing(left)}, which has not consented to that.")
    write_atomically(path, pack(now))


def _consents(member: Member, hello: Hello) -> bool:
    try:
        identity = serialization.load_ssh_public_key(member.identity.encode())
        if member.consent and isinstance(identity, ec.EllipticCurvePublicKey):
            identity.verify(bytes.fromhex(member.consent), _statement(hello, member.name), _ECDSA)
            return True
    except (InvalidSignature, ValueError):
        pass
    return False


def _statement(hello: Hello, name: str) -> bytes:
    return pack(("hedgerow run may go on without", hello.run, name))
