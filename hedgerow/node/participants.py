"""How a deployed site knows with whom it pools its sums: signed and pinned keys, and signed consent to be left out.

Totals with and without a site differ by that site's own term. A site cannot stop the others from sending the second
total, so each guards the rest: within a run, it goes on without a site only on that site's signed consent.
"""

import hmac
from collections.abc import Sequence
from pathlib import Path

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from hedgerow.errors import BadInput, RunFailed, listing
from hedgerow.exchange.protocol import Hello, Member, Turn, key_fingerprint
from hedgerow.node.checkpoints import PARTICIPANTS
from hedgerow.node.config import SiteConfig
from hedgerow.node.known_sites import KnownSites
from hedgerow.storage.files import write_atomically
from hedgerow.storage.records import pack, unpack

_ECDSA = ec.ECDSA(hashes.SHA384())


def sign_key(config: SiteConfig, hello: Hello, mask_key: str) -> tuple[str, str]:
    """Give the site's public identity, and in hexadecimal its signature on its masking key for this session."""
    identity = _own_identity(config)
    public = identity.public_key().public_bytes(serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH)
    return public.decode(), identity.sign(_key_statement(hello, config.name, mask_key), _ECDSA).hex()


def sign_consent(config: SiteConfig, hello: Hello) -> str:
    """Give, in hexadecimal, the site's signature on its consent that this run go on without it."""
    return _own_identity(config).sign(_consent_statement(hello, config.name), _ECDSA).hex()


def noise_secret(config: SiteConfig) -> bytes:
    """Derive the secret of the site's noise from its identity, so that it lasts and needs no file of its own."""
    value = _own_identity(config).private_numbers().private_value
    return hmac.digest(str(value).encode(), b"hedgerow noise", "sha256")


def check_named_keys(hello: Hello, config: SiteConfig) -> None:
    """Refuse a run that names a changed key, before anyone is asked to approve it."""
    if config.peers is None:
        KnownSites(config.work).check(others_keys(hello, config.name))


def others_keys(hello: Hello, own_name: str) -> dict[str, str]:
    """Give the fingerprints that a run names for the other sites."""
    return {name: hello.keys[name] for name in sorted(hello.names) if name != own_name and name in hello.keys}


def verify_keys(members: Sequence[Member], turn: Turn, config: SiteConfig) -> None:
    """Refuse masking keys that are not each signed by an identity of its own, and pin the identities that are new.

    Parameters
    ----------
    members
        Every site's greeting, in the sites' order.
    turn
        The round that brought them.
    config
        The site's own. If it names a folder of `peers`, that takes the place of the pinned keys.
    """
    peers = config.peers
    trusted = None if peers is None else _identities_in(peers) | {members[turn.index].identity}
    for member in members:
        if trusted is not None and member.identity not in trusted:
            raise BadInput(
                f"The identity of site {member.name!r} is not in its `peers` folder. Add that site's .pub file."
            )
        if not _has_signed(member, _key_statement(turn.hello, member.name, member.mask_key), member.signature):
            raise RunFailed(f"The masking key of site {member.name!r} does not carry that site's signature.")
    if len({member.identity for member in members}) != len(members):
        raise RunFailed("Two masking keys are signed by one identity.")
    keys = {member.name: key_fingerprint(member.identity) for member in members}
    if len(keys) != len(members) or members[turn.index].name != config.name:
        raise RunFailed("The masking keys that it was sent are not one for each site.")
    del keys[config.name]
    unnamed = [name for name, key in keys.items() if turn.hello.keys.get(name, key) != key]
    if unnamed:
        raise RunFailed(f"The identity of site {listing(unnamed)} is not the one that the run began by naming.")
    if peers is None:
        known = KnownSites(config.work)
        known.check(keys)
        known.pin(keys)


def admit(checkpoints: Path, members: Sequence[Member], hello: Hello) -> None:
    """Refuse a session with other sites than the run's last one, but for those that consented to be left out.

    The sites of this session, and their consent, are then kept among the run's `checkpoints`.
    """
    path = checkpoints / PARTICIPANTS
    now = [(member.name, member.identity, _consents(member, hello)) for member in members]
    if path.exists():
        before: list[tuple[str, str, bool]] = unpack(path.read_bytes())
        sites_before = {(name, identity) for name, identity, _ in before}
        sites_now = {(name, identity) for name, identity, _ in now}
        joined = sorted(name for name, _ in sites_now - sites_before)
        if joined:
            raise BadInput(f"It has contributed to this run without site {listing(joined)}, which cannot join it now.")
        left = [name for name, identity, consents in before if (name, identity) not in sites_now and not consents]
        if left:
            raise BadInput(f"It will not go on without site {listing(left)}, which has not consented to that.")
    write_atomically(path, pack(now))


def _own_identity(config: SiteConfig) -> ec.EllipticCurvePrivateKey:
    identity = serialization.load_ssh_private_key(config.identity.read_bytes(), None)
    if not isinstance(identity, ec.EllipticCurvePrivateKey):
        raise BadInput("Its identity is not an ECDSA key. Use the one from `hedgerow site create`.")
    return identity


def _identities_in(folder: Path) -> set[str]:
    """Read the type and the key of each `.pub` file, without its comment."""
    return {" ".join(path.read_text("utf-8-sig").split()[:2]) for path in folder.glob("*.pub")}


def _consents(member: Member, hello: Hello) -> bool:
    return bool(member.consent) and _has_signed(member, _consent_statement(hello, member.name), member.consent)


def _has_signed(member: Member, statement: bytes, signature: str) -> bool:
    try:
        identity = serialization.load_ssh_public_key(member.identity.encode())
        if not isinstance(identity, ec.EllipticCurvePublicKey):
            return False
        identity.verify(bytes.fromhex(signature), statement, _ECDSA)
    except (InvalidSignature, ValueError):
        return False
    return True


def _key_statement(hello: Hello, name: str, mask_key: str) -> bytes:
    return pack(("hedgerow masking key", hello.run, hello.session, name, mask_key))


def _consent_statement(hello: Hello, name: str) -> bytes:
    return pack(("hedgerow run may go on without", hello.run, name))
