"""A site's masking keys, which are fresh for each session and never give the same mask twice.

Only the gate uses them. `exchange/masks.py` has the cryptography, and `participants.py` the signatures.
"""

import secrets
from collections.abc import Sequence
from dataclasses import replace

from hedgerow.errors import RunFailed
from hedgerow.exchange import masks
from hedgerow.exchange.fixed_point import Vector, Words
from hedgerow.exchange.protocol import Hello, Member, Peer, Turn
from hedgerow.exchange.site import SECRET_BYTES
from hedgerow.node.local import LocalSite
from hedgerow.storage.records import pack, record, unpack


@record
class SessionKeys:
    """What a site keeps between the messages of a session. Keys are hexadecimal.

    Attributes
    ----------
    session, secret
        The session, and the site's private key for it.
    peers
        Every site's public key, in the sites' order.
    spent
        The serial of the last message whose reply was masked.
    roster
        The sites that those keys belong to.
    asked, said
        Digests of what the site was greeted with, and of the introduction that it gave.
    """

    session: str
    secret: str
    peers: tuple[str, ...] = ()
    spent: int = -1
    roster: tuple[Peer, ...] = ()
    asked: str = ""
    said: str = ""

    @property
    def public(self) -> str:
        """The site's own public key."""
        return masks.public_key(bytes.fromhex(self.secret)).hex()


class Keyring:
    """Makes, keeps and uses a site's keys. Whatever needs them raises `RunFailed` if they are not this session's."""

    def __init__(self, site: LocalSite) -> None:
        self._site, self._store = site, site.store

    def offer(self, hello: Hello, asked: str, said: str) -> str:
        """Make this session's key, keep it with the digests of the greeting, and return its public half."""
        keys = SessionKeys(hello.session, masks.new_secret().hex(), asked=asked, said=said)
        self._store.keep_keys(pack(keys))
        return keys.public

    def accept(self, members: Sequence[Member], turn: Turn) -> None:
        """Take the other sites' keys, if there is one for each site and this site's own is in its place."""
        keys, peers = self._keys(turn), tuple(member.mask_key for member in members)
        if not len(peers) == len(set(peers)) == turn.hello.sites or peers[turn.index] != keys.public:
            raise RunFailed("The masking keys that it was sent are not one for each site.")
        self._site.admit_participants(members, turn)
        roster = tuple((member.name, member.identity, int(member.colluding)) for member in members)
        self._store.keep_keys(pack(replace(keys, peers=peers, roster=roster)))

    def greeting(self, turn: Turn) -> tuple[str, str]:
        """Give the digests with which this session's key was offered."""
        keys = self._keys(turn)
        return keys.asked, keys.said

    def peers(self, turn: Turn) -> tuple[Peer, ...]:
        """Give the sites whose keys this one has taken, and refuse a round that is among others."""
        keys = self._keys(turn)
        if len(keys.roster) != turn.hello.sites or keys.peers[turn.index] != keys.public:
            raise RunFailed("This round is not among the sites whose keys it has taken.")
        return keys.roster

    def mask(self, vector: Vector, turn: Turn, terms: bytes = b"") -> Words:
        """Mask the vector's words, for a sum over the round's participants that all give the same `terms`.

        Two replies under one mask could be subtracted, so a round's serial is marked as spent before it is used.
        """
        keys = self._keys(turn)
        if turn.serial <= keys.spent:
            raise RunFailed("It was asked to use a mask twice.")
        self._store.keep_keys(pack(replace(keys, spent=turn.serial)))
        words, peers = vector.values(), {site: bytes.fromhex(keys.peers[site]) for site in turn.participants}
        masks.add_masks(words, vector.wide, bytes.fromhex(keys.secret), turn.index, peers, turn.serial, terms)
        return words

    def draw_secret(self, turn: Turn) -> bytes:
        """Give this site's term of the common secret. The first site seals one for every site, and the rest add 0."""
        if turn.index:
            return bytes(SECRET_BYTES * turn.hello.sites)
        keys, drawn = self._keys(turn), secrets.token_bytes(SECRET_BYTES)
        own = bytes.fromhex(keys.secret)
        return b"".join(masks.seal(drawn, own, bytes.fromhex(peer), turn.serial) for peer in keys.peers)

    def open_secret(self, sealed: bytes, turn: Turn) -> bytes:
        """Unseal this site's copy of what `draw_secret` sent in the round before."""
        keys, copy = self._keys(turn), sealed[SECRET_BYTES * turn.index :][:SECRET_BYTES]
        return masks.seal(copy, bytes.fromhex(keys.secret), bytes.fromhex(keys.peers[0]), turn.serial - 1)

    def forget(self, hello: Hello) -> None:
        """Delete this session's keys. Those of a later session, which a resume has begun, stay."""
        packed = self._store.keys()
        if packed and unpack(packed).session == hello.session:
            self._store.forget_keys()

    def _keys(self, turn: Turn) -> SessionKeys:
        packed = self._store.keys()
        keys: SessionKeys | None = unpack(packed) if packed else None
        if keys is None or keys.session != turn.hello.session:
            raise RunFailed("Its state was lost, and with it this session's masking keys.")
        return keys
