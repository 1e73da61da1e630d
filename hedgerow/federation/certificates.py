"""The federation's own certificate authority, and the server certificate that it signs."""

import ipaddress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from hedgerow.errors import BadInput
from hedgerow.federation.address import Address
from hedgerow.storage.files import write_atomically

AUTHORITY = "ca.crt"
AUTHORITY_KEY = "ca.key"
SERVER = "server.pem"  # certificate and key in one file, so that a renewal replaces both at once

AUTHORITY_DAYS = 20 * 365
SERVER_DAYS = 397

_PEM = serialization.Encoding.PEM
_SIGNS_CERTIFICATES = x509.KeyUsage(
    key_cert_sign=True,
    crl_sign=True,
    digital_signature=False,
    content_commitment=False,
    key_encipherment=False,
    data_encipherment=False,
    key_agreement=False,
    encipher_only=False,
    decipher_only=False,
)


def create_authority(folder: Path) -> None:
    """Write a new self-signed authority and its key."""
    key = ec.generate_private_key(ec.SECP256R1())
    name = _name("Hedgerow federation authority")
    certificate = (
        _draft(name, key, AUTHORITY_DAYS)
        .issuer_name(name)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(_SIGNS_CERTIFICATES, critical=True)
        .sign(key, hashes.SHA256())
    )
    write_atomically(folder / AUTHORITY_KEY, _private_pem(key), private=True)
    write_atomically(folder / AUTHORITY, certificate.public_bytes(_PEM))


def issue_server(folder: Path, address: Address) -> None:
    """Write a new server key, certified for the public address and for loopback."""
    signer = serialization.load_pem_private_key((folder / AUTHORITY_KEY).read_bytes(), None)
    if not isinstance(signer, ec.EllipticCurvePrivateKey):
        raise BadInput(f"{folder / AUTHORITY_KEY} is not this federation's key. Restore it.")
    key = ec.generate_private_key(ec.SECP256R1())
    names = [
        x509.IPAddress(address.ip) if address.ip else x509.DNSName(address.host),
        x509.IPAddress(ipaddress.ip_address("127.0.0.1")),  # Flower's own processes
        x509.DNSName("localhost"),  # nginx, which checks names only
    ]
    signed_by = x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key())
    certificate = (
        _draft(_name("Hedgerow coordinator"), key, SERVER_DAYS)
        .issuer_name(read(folder / AUTHORITY).subject)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(x509.SubjectAlternativeName(dict.fromkeys(names)), critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .add_extension(signed_by, critical=False)
        .sign(signer, hashes.SHA256())
    )
    write_atomically(folder / SERVER, certificate.public_bytes(_PEM) + _private_pem(key), private=True)


def read(path: Path) -> x509.Certificate:
    """Read the first certificate in a PEM file."""
    try:
        return x509.load_pem_x509_certificate(path.read_bytes())
    except ValueError:
        raise BadInput(f"{path} holds no certificate. Use the coordinator's {AUTHORITY}.") from None


def copy_authority(source: Path) -> bytes:
    """Give the authority's certificate as PEM, and refuse a certificate of any other kind."""
    certificate = read(source)
    if certificate.issuer != certificate.subject:
        raise BadInput(f"{source} is a server's certificate, not an authority's. Use the coordinator's {AUTHORITY}.")
    return certificate.public_bytes(_PEM)


def fingerprint(path: Path) -> str:
    """Give the SHA-256 fingerprint, as `openssl x509 -fingerprint -sha256` prints it."""
    return read(path).fingerprint(hashes.SHA256()).hex(":").upper()


def _name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, text)])


def _draft(name: x509.Name, key: ec.EllipticCurvePrivateKey, days: int) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    return (
        x509.CertificateBuilder()
        .subject_name(name)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))  # a site's clock may be behind
        .not_valid_after(now + timedelta(days=days))
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )


def _private_pem(key: ec.EllipticCurvePrivateKey) -> bytes:
    return key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
