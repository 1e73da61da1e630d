"""A site's keys, which are fresh for each session and never give the same mask twice.

Each site greets with a public key, and seals its introduction under a key of its own. In the next round it seals that
key for each other site. The sites' common key is made from all of these, so the coordinator never has it.

Only the gate uses the keys. `exchange/masks.py` and `exchange/blinding.py` have the cryptography, and
`participants.py` the signatures.
"""

from collections.abc import Sequence
from dataclasses import astuple, replace

import numpy as np

from hedgerow.errors import RunFailed
from hedgerow.exchange import blinding, masks
from hedgerow.exchange.fixed_point import Vector, Words
from hedgerow.exchange.protocol import Hello, Member, Peer, Turn, digest_of
from hedgerow.node.local import LocalSite
from hedgerow.storage.records import AnyArray, pack, record, unpack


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
    asked, said, agreed
        Digests of what the site was greeted with, of the introduction that it gave, and of the first with all the
        sites' greetings. Sites that differ in the last get no common key.
    common
        The key that all the sites hold.
    revision
        The digest of the site's own code when the session began. The other sites may have other code.
    """

    session: str
    secret: str
    peers: tuple[str, ...] = ()
    spent: int = -1
    roster: tuple[Peer, ...] = ()
    asked: str = ""
    said: str = ""
    agreed: str = ""
    common: str = ""
    revision: str = ""

    @property
    def public(self) -> str:
        """The site's own public key."""
        return masks.public_key(bytes.fromhex(self.secret)).hex()

    @property
    def own(self) -> bytes:
        """The key of the site's introduction, which is also its part of the common key."""
        return masks.derive(bytes.fromhex(self.secret), "introduction")

    def between(self, peer: int, sender: int) -> bytes:
        """Give the key of what `sender`, which is this site or `peer`, seals for the other."""
        pair_key = masks.pair_key(bytes.fromhex(self.secret), bytes.fromhex(self.peers[peer]), b"hedgerow sealed key")
        return masks.derive(pair_key, self.agreed, sender)


class Keyring:
    """Makes, keeps and uses a site's keys. Whatever needs them raises `RunFailed` if they are not this session's."""

    def __init__(self, site: LocalSite) -> None:
        self._site, self._store = site, site.store

    def offer(self, hello: Hello, asked: str, introduction: bytes) -> tuple[str, bytes]:
        """Make and keep this session's key. Returns its public half, and the introduction as it may leave."""
        said, revision = _digest_of_record(introduction), self._site.revision()
        keys = SessionKeys(hello.session, masks.new_secret().hex(), asked=asked, said=said, revision=revision)
        self._store.keep_keys(pack(keys))
        return keys.public, masks.seal_record(introduction, keys.own) if self._site.masked else introduction

    def accept(self, members: Sequence[Member], turn: Turn) -> list[bytes]:
        """Take the other sites' keys, and return this site's part of the common key, sealed for each of them."""
        keys, peers = self._keys(turn), tuple(member.mask_key for member in members)
        if not len(peers) == len(set(peers)) == turn.hello.sites or peers[turn.index] != keys.public:
            raise RunFailed("The masking keys that it was sent are not one for each site.")
        if keys.peers:
            raise RunFailed("It was sent the sites' masking keys twice in one session.")
        self._site.admit_participants(members, turn)
        roster = tuple((member.name, member.identity, int(member.colluding)) for member in members)
        keys = replace(keys, peers=peers, roster=roster, agreed=digest_of([keys.asked, list(map(astuple, members))]))
        self._store.keep_keys(pack(keys))
        return [masks.seal(keys.own, keys.between(peer, turn.index)) for peer in range(len(peers))]

    def meet(self, sealed_keys: Sequence[AnyArray], introductions: dict[str, AnyArray], turn: Turn) -> list[bytes]:
        """Make the common key from the parts that the sites sealed for this one, and open their introductions."""
        keys, names = self._keys(turn), [name for name, _, _ in self.peers(turn)]
        if len(sealed_keys) != len(names) or list(introductions) != names:
            raise blinding.altered("The list of introductions")
        parts = [opened(each, keys.between(peer, peer), "A site's key") for peer, each in enumerate(sealed_keys)]
        said = [
            opened(each, part, "An introduction") if self._site.masked else each.tobytes()
            for each, part in zip(introductions.values(), parts, strict=True)
        ]
        if _digest_of_record(said[turn.index]) != keys.said:
            raise RunFailed("The introduction that came back to it is not what it said of its columns.")
        common = masks.derive(b"".join(parts), "common key", *map(_digest_of_record, said))  # all must hear the same
        self._store.keep_keys(pack(replace(keys, common=common.hex())))
        return said

    def asked(self, turn: Turn) -> str:
        """Give the digest of the request for which this session's key was offered, if this code offered it."""
        keys = self._keys(turn)
        if keys.revision != self._site.revision():
            raise RunFailed("Its Hedgerow was upgraded during the run, and cannot go on from the old one's journal.")
        return keys.asked

    def peers(self, turn: Turn) -> tuple[Peer, ...]:
        """Give the sites whose keys this one has taken, and refuse a round that is among others."""
        keys = self._keys(turn)
        if len(keys.roster) != turn.hello.sites or keys.peers[turn.index] != keys.public:
            raise RunFailed("This round is not among the sites whose keys it has taken.")
        return keys.roster

    def common(self, turn: Turn, *purpose: object) -> bytes:
        """Derive a key for one purpose from the sites' common key."""
        common = self._keys(turn).common
        if not common:
            raise RunFailed("It was sent a round before the sites had a common key.")
        return masks.derive(bytes.fromhex(common), *purpose)

    def spend(self, turn: Turn) -> None:
        """Mark a round as used, before its masks and pads are. Two replies under one mask could be subtracted."""
        keys = self._keys(turn)
        if not turn.serial > keys.spent:  # NaN too, after which any serial would pass
            raise RunFailed("It was asked to use a mask twice.")
        self._store.keep_keys(pack(replace(keys, spent=turn.serial)))

    def mask(self, vector: Vector, turn: Turn, terms: bytes) -> Words:
        """Mask the vector, for a total that the coordinator reads if the participants all give the same `terms`."""
        words = vector.values()
        self._add_masks(words, vector, turn, terms)
        return words

    def blind(self, vector: Vector, turn: Turn, terms: bytes, key: bytes) -> Words:
        """Do as `mask`, for a total that only those who hold `key` can read and check."""
        words = vector.values()
        check = blinding.check_of_term(words, vector.wide, key)
        check += self._add_masks(words, vector, turn, terms)
        if turn.index == 0:
            check += blinding.add_pad(words, vector.wide, key)
        return blinding.with_check(words, check)

    def forget(self, hello: Hello) -> None:
        """Delete this session's keys. Those of a later session, which a resume has begun, stay."""
        packed = self._store.keys()
        if packed and unpack(packed).session == hello.session:
            self._store.forget_keys()

    def _add_masks(self, words: Words, vector: Vector, turn: Turn, terms: bytes) -> int:
        keys = self._keys(turn)
        peers = {site: bytes.fromhex(keys.peers[site]) for site in turn.participants}
        return masks.add_masks(words, vector.wide, bytes.fromhex(keys.secret), turn.index, peers, turn.serial, terms)

    def _keys(self, turn: Turn) -> SessionKeys:
        packed = self._store.keys()
        keys: SessionKeys | None = unpack(packed) if packed else None
        if keys is None or keys.session != turn.hello.session:
            raise RunFailed("Its state was lost, and with it this session's masking keys.")
        return keys


def opened(sealed: AnyArray, key: bytes, what: str) -> bytes:
    """Unseal what another site sealed, or raise `RunFailed`, which says `what` was altered."""
    text = masks.unseal(np.asarray(sealed).tobytes(), key)
    if text is None:
        raise blinding.altered(what)
    return text


def _digest_of_record(packed: bytes) -> str:
    return masks.digest(packed.rstrip(b"\0"))  # sealing fills it up with zeros
