"""A deployed site's own `site.toml`. No run setting can change any of it."""

import tomllib
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from hedgerow.errors import BadInput, suggestion
from hedgerow.node.policy import Policy
from hedgerow.settings import keys_of
from hedgerow.settings.common import Encoding, Keys, Mark, Order, Texts

_PATHS = ("data", "evaluation-data", "work", "identity", "peers", "root-certificates")
_READING = ("missing", "recode", "encoding", "decimal-mark", "date-order", "sheet")


class SiteConfig(Keys):
    """The keys of `site.toml`, which docs/deployment.md explains. Its paths are relative to the file.

    Attributes
    ----------
    name, identity
        What the site is called, and the file of the private key that proves it.
    data, evaluation_data
        The table that runs read, and the one that `evaluate` reads.
    work
        The folder of all that the site writes.
    server, root_certificates
        The coordinator's address, and the certificate by which it is known.
    peers
        A folder with the public keys of the only sites that this one pools its sums with.
    identifiers
        Columns whose values never leave.
    missing, recode, encoding, decimal_mark, date_order, sheet
        How the site's files are read. These are as the settings of the same names, and come before a run's.
    policy
        What the site allows.
    """

    name: str
    data: Path
    work: Path
    identity: Path
    evaluation_data: Path | None = None
    peers: Path | None = None
    server: str | None = None
    root_certificates: Path | None = None
    identifiers: Texts = ()
    missing: Texts = ()
    recode: Texts = ()
    encoding: Encoding | None = None
    decimal_mark: Mark | None = None
    date_order: Order | None = None
    sheet: str | None = None
    policy: Policy = Policy()

    @property
    def whole_policy(self) -> Policy:
        """The policy, with the identifiers that are listed at the top of the file."""
        return self.policy.model_copy(update={"identifiers": (*self.policy.identifiers, *self.identifiers)})

    @property
    def ledger(self) -> Path:
        """The list of all that the site has sent."""
        return self.work / "ledger.txt"

    @property
    def checkpoints(self) -> Path:
        """The folder of each unfinished run's journal and keys."""
        return self.work / "checkpoints"

    @property
    def reading(self) -> dict[str, Any]:
        """The keys that are set and that say how the site's files are read."""
        return {key: value for key, value in self.as_config().items() if key in _READING and value}

    @classmethod
    def read(cls, path: Path) -> "SiteConfig":
        """Read a `site.toml`, and raise `BadInput`, which names the key, if it is unreadable or faulty."""
        try:
            given = tomllib.loads(path.read_text("utf-8-sig"))
            return cls.model_validate(given | {key: path.parent / str(given[key]) for key in _PATHS if key in given})
        except ValidationError as error:
            first = error.errors()[0]
            place, reason = list(map(str, first["loc"])), first["msg"].removeprefix("Value error, ") + "."
            if first["type"] == "extra_forbidden":
                reason = _why_unknown(place[-1], below_policy=len(place) > 1)
            raise BadInput(f"{path.name}, key {'.'.join(place)!r}: {reason}") from None
        except (OSError, ValueError) as error:
            raise BadInput(f"{path.name} cannot be read.", str(error)) from None


def _why_unknown(key: str, below_policy: bool) -> str:
    """Explain an unknown key. A line that is added at the end of the file lands in the policy, perhaps wrongly."""
    own, rules = keys_of(SiteConfig), keys_of(Policy)
    if below_policy and key in own:
        return "it is no rule, so it must stand above the line [policy]."
    if not below_policy and key in rules:
        return "a rule must stand below the line [policy]."
    return f"there is no such {'rule' if below_policy else 'key'}.{suggestion(key, [*own, *rules])}"
