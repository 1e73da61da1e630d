"""A site's masking keys: fresh for each session, signed with its identity, and never used twice."""

import secrets
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from hedgerow.errors import BadInput, RunFailed
from hedgerow.exchange import masks
from hedgerow.exchange.fixed_point import Vector, Words
from hedgerow.exchange.protocol import Hello, Member, Turn
from hedgerow.exchange.site import SECRET_BYTES
from hedgerow.node.checkpoints import CheckpointStore
from hedgerow.node.local import LocalSite
from hedgerow.storage.records import pack, record, unpack

_ECDSA = ec.ECDSA(hashes.SHA384())


@record
class SessionKeys:
    """`peers` has every site's public key, in the sites' order, and `spent` is the last serial that was masked.

    `roster` has each site's name and identity, and how many sites it allows to collude under differential privacy.
    `asked` and `said` are digests of what the site was greeted with, and of the introduction that it gave.
    """

    session: str
    secret: str
    peers: tuple[str, ...] = ()
    spent: int = -1
    roster: tuple[tuple[str, str, int], ...] = ()
    asked: str = ""
    said: str = ""


class Keyring:
    def __init__(self, site: LocalSite, store: CheckpointStore) -> None:
        self._site = site
        self._store = store

    def offer(self, hello: Hello, asked: str, said: str) -> tuple[str, str, str]:
        """Make this session's key. Returns its public half and, in a deployment, the identity and its signature."""
        secret = masks.new_secret()
        self._store.keep_keys(pack(SessionKeys(hello.session, secret.hex(), asked=asked, said=said)))
        key = masks.public_key(secret).hex()
        if self._site.config is None:
            return key, "", ""
        identity = serialization.load_ssh_private_key(self._site.config.identity.read_bytes(), None)
        if not isinstance(identity, ec.EllipticCurvePrivateKey):
            raise BadInput("Its identity is not an ECDSA key. Use the one from `hedgerow site create`.")
        public = identity.public_key().public_bytes(serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH)
        return key, public.decode(), identity.sign(_statement(hello, self._site.name, key), _ECDSA).hex()

    def accept(self, members: Sequence[Member], turn: Turn) -> None:
        """Take the other sites' keys, if each is signed by a site of its own."""
        keys, peers = self._keys(turn), tuple(member.mask_key for member in members)
        own = masks.public_key(bytes.fromhex(keys.secret)).hex()
        if not len(peers) == len(set(peers)) == turn.hello.sites or peers[turn.index] != own:
            raise RunFailed("The masking keys that it was sent are not one for each site.")
        if (config := self._site.config) is not None:
            pinned = None if config.peers is None else _pinned(config.peers) | {members[turn.index].identity}
            for member in members:
                _verify(member, turn.hello, pinned)
            if len({member.identity for member in members}) != len(members):
                raise RunFailed("Two masking keys are signed by one identity.")
        roster = tuple((member.name, member.identity, int(member.colluding)) for member in members)
        self._store.keep_keys(pack(replace(keys, peers=peers, roster=roster)))

    def greeting(self, turn: Turn) -> tuple[str, str]:
        """The digests with which this session's key was offered."""
        keys = self._keys(turn)
        return keys.asked, keys.said

    def roster(self, turn: Turn) -> tuple[tuple[str, str, int], ...]:
        """The sites whose keys this one has taken."""
        keys = self._keys(turn)
        if (
            len(keys.roster) != turn.hello.sites
            or keys.peers[turn.index] != masks.public_key(bytes.fromhex(keys.secret)).hex()
        ):
            raise RunFailed("This round is not among the sites whose keys it has taken.")
        return keys.roster

    def mask(self, vector: Vector, turn: Turn, terms: bytes = b"") -> Words:
        """The vector's words, masked for a sum over the turn's participants that give the same `terms`."""
        keys = self._keys(turn)
        if turn.serial <= keys.spent:
            raise RunFailed("It was asked to use a mask twice.")
        self._store.keep_keys(pack(replace(keys, spent=turn.serial)))
        words, peers = vector.values(), {site: bytes.fromhex(keys.peers[site]) for site in turn.participants}
        masks.add_masks(words, vector.wide, bytes.fromhex(keys.secret), turn.index, peers, turn.serial, terms)
        return words

    def draw_secret(self, turn: Turn) -> bytes:
        """The first site draws a secret and seals it for every site. The others add zeros to that."""
        if turn.index:
            return bytes(SECRET_BYTES * turn.hello.sites)
        keys, drawn = self._keys(turn), secrets.token_bytes(SECRET_BYTES)
        own = bytes.fromhex(keys.secret)
        return b"".join(masks.seal(drawn, own, bytes.fromhex(peer), turn.serial) for peer in keys.peers)

    def open_secret(self, sealed: bytes, turn: Turn) -> bytes:
        """This site's copy of what `draw_secret` sent in the round before."""
        keys, copy = self._keys(turn), sealed[SECRET_BYTES * turn.index :][:SECRET_BYTES]
        return masks.seal(copy, bytes.fromhex(keys.secret), bytes.fromhex(keys.peers[0]), turn.serial - 1)

    def forget(self, hello: Hello) -> None:
        """Delete this session's keys. Those of a later session, which a resume has begun, stay."""
        if (packed := self._store.keys()) and unpack(packed).session == hello.session:
            self._store.forget_keys()

    def _keys(self, turn: Turn) -> SessionKeys:
        packed = self._store.keys()
        keys: SessionKeys | None = unpack(packed) if packed else None
        if keys is None or keys.session != turn.hello.session:
            raise RunFailed("Its state was lost, and with it this session's masking keys.")
        return keys


def _statement(hello: Hello, name: str, key: str) -> bytes:
    return pack(("hedgerow masking key", hello.run, hello.session, name, key))


def _verify(member: Member, hello: Hello, pinned: set[str] | None) -> None:
    if pinned is not None and member.identity not in pinned:
        raise BadInput(f"The identity of site {member.name!r} is not in its `peers` folder. Add that site's .pub file.")
    try:
        identity = serialization.load_ssh_public_key(member.identity.encode())
        if not isinstance(identity, ec.EllipticCurvePublicKey):
            raise InvalidSignature
        identity.verify(bytes.fromhex(member.signature), _statement(hello, member.name, member.mask_key), _ECDSA)
    except (InvalidSignature, ValueError):
        raise RunFailed(f"The masking key of site {member.name!r} does not carry that site's signature.") from None


def _pinned(folder: Path) -> set[str]:
    return {" ".join(path.read_text("utf-8-sig").split()[:2]) for path in folder.glob("*.pub")}
