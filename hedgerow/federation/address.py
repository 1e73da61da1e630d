"""The address at which sites reach the coordinator."""

import ipaddress
import re
from dataclasses import dataclass

from hedgerow.errors import BadInput

DEFAULT_PORT = 8443
_FORM = re.compile(r"(?:\[(?P<six>[0-9a-f:.]+)\]|(?P<host>[a-z0-9.-]+))(?::(?P<port>[0-9]{1,5}))?")
_LABEL = re.compile(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?")


@dataclass(frozen=True)
class Address:
    """A host name or IP address, and a port."""

    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> "Address":
        """Read HOST or HOST:PORT, also when pasted as a URL."""
        match = _FORM.fullmatch(text.strip().lower().removeprefix("https://").rstrip("/"))
        if match:
            address = cls(match["six"] or match["host"], int(match["port"] or DEFAULT_PORT))
            if 0 < address.port < 2**16 and address._can_be_dialled():
                return address
        raise BadInput(
            f"{text!r} is not an address that sites can connect to. Give the coordinator's name "
            f"or IP address and a port, such as hub.example.org:{DEFAULT_PORT}."
        )

    @property
    def ip(self) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
        """The host as an IP address, or None if it is a name."""
        try:
            return ipaddress.ip_address(self.host)
        except ValueError:
            return None

    def _can_be_dialled(self) -> bool:
        if self.ip is not None:
            return not self.ip.is_unspecified
        labels = self.host.split(".")
        return all(map(_LABEL.fullmatch, labels)) and not labels[-1].isdigit()

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"
