"""What a site refuses when it answers with the Hedgerow that it has installed, and not with the coordinator's."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import hedgerow
from hedgerow.errors import BadInput
from hedgerow.exchange.protocol import Hello, digest_of
from hedgerow.node.config import SiteConfig
from hedgerow.node.local import LocalSite
from hedgerow.node.policy import refusal

_APP = "hedgerow/hedgerow"
_RULE = "installed-code-only"


def refuse_other_app(node: Mapping[str, Any]) -> None:
    """Refuse another app or version by the name that Flower has for it, before any of its messages is read."""
    config = SiteConfig.read(Path(node["site"]))
    app, version = str(node["app"])[:100], str(node["app-version"])[:100]
    if app != _APP:
        reason = f"it runs only its installed Hedgerow, and this run's app is {app!r}"
    elif version != hedgerow.__version__:
        reason = f"it has hedgerow {hedgerow.__version__}, and the coordinator runs {version!r}. Install the same one"
    else:
        return
    if config.policy.installed_code_only:
        raise refusal(_RULE, reason).about(f"Site {config.name!r}")


def refuse_bundle(site: LocalSite, node: Mapping[str, Any], hello: Hello) -> None:
    """Tell a site whose rule is not in force, and refuse settings that only the unread bundle holds."""
    if not site.policy.installed_code_only:
        return
    if not node.get("installed"):
        reason = "its SuperNode runs the coordinator's code. The site must be started with `hedgerow site start`"
        raise refusal(_RULE, reason).about(site.owner)
    if hello.settings != digest_of(site.settings.as_config()):
        raise BadInput(
            f"{site.owner}: It reads the run's settings otherwise than the coordinator does. It takes no default from "
            "the coordinator's app, so give every setting with the run, and install the same Hedgerow everywhere."
        )
