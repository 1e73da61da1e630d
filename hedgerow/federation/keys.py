"""A site's key pair, in OpenSSH's format. The public file carries the site's name."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, PublicFormat

from hedgerow.errors import BadInput
from hedgerow.exchange.protocol import key_fingerprint
from hedgerow.storage.files import write_atomically

LONGEST_NAME = 60


@dataclass(frozen=True)
class SiteKey:
    """A site's name and public key."""

    name: str
    key: ec.EllipticCurvePublicKey

    @classmethod
    def read(cls, path: Path) -> "SiteKey":
        """Read a .pub file, whatever it was renamed to on its way."""
        text = path.read_text("utf-8-sig", errors="replace").strip()
        if "PRIVATE KEY" in text:
            raise BadInput(
                f"{path} is a private key, which should never have left its site. "
                "Create that site again and send its .pub file."
            )
        try:
            kind, blob, name = text.split(maxsplit=2)
            key = serialization.load_ssh_public_key(f"{kind} {blob}".encode())
        except (ValueError, UnsupportedAlgorithm):
            key = None
        if not isinstance(key, ec.EllipticCurvePublicKey) or key.curve.name != "secp384r1":
            raise BadInput(f"{path} is not a site's key. Use the .pub file from `hedgerow site create`.")
        return cls(check_name(name), key)

    def write(self, folder: Path) -> Path:
        """Write NAME.pub into the folder."""
        path = folder / f"{self.name}.pub"
        write_atomically(path, b"%b %b\n" % (self._openssh(), self.name.encode()))
        return path

    @property
    def fingerprint(self) -> str:
        """The fingerprint, as `ssh-keygen -l` prints it."""
        return key_fingerprint(self._openssh().decode())

    def _openssh(self) -> bytes:
        return self.key.public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH)


def generate(path: Path) -> ec.EllipticCurvePublicKey:
    """Write a new private key, and return its public half."""
    key = ec.generate_private_key(ec.SECP384R1())
    content = key.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption())
    write_atomically(path, content, private=True)
    return key.public_key()


def read_private(path: Path) -> ec.EllipticCurvePrivateKey:
    """Read the key that `generate` wrote."""
    with suppress(ValueError, TypeError, UnsupportedAlgorithm):
        key = serialization.load_ssh_private_key(path.read_bytes(), None)
        if isinstance(key, ec.EllipticCurvePrivateKey):
            return key
    raise BadInput(f"{path} is not a site's private key. Restore it, or create the site again and have it admitted.")


def check_name(name: str) -> str:
    """Give a site's name without surrounding spaces, and refuse one that cannot also name a file."""
    name = name.strip()
    fits = 0 < len(name) <= LONGEST_NAME and name.isprintable()
    if not fits or name.startswith(".") or "/" in name or "\\" in name:
        raise BadInput(
            f"{name!r} cannot name a site. Use 1 to {LONGEST_NAME} printable characters, "
            "with no slash and no leading dot."
        )
    return name
