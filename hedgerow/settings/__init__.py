"""The settings of a run. Each is declared once, typed and with its limits; the commands and estimators follow that.

`common.py` has the keys that every method shares, `launch.py` those that say what to do and where, and `methods.py` the
table of methods. `resolving.py` turns what a user gave into checked settings.
"""

from hedgerow.settings.common import Settings
from hedgerow.settings.launch import Launch
from hedgerow.settings.methods import method_named
from hedgerow.settings.resolving import all_keys, keys_of, resolve, resolve_run, restore

__all__ = ["Launch", "Settings", "all_keys", "keys_of", "method_named", "resolve", "resolve_run", "restore"]
