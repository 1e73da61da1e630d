"""Every Python that a test starts runs this first, to collect garbage seldom and not at all on exit.

Flower starts a process for every message, and each would spend a quarter of its time searching its fresh imports.
"""

import atexit
import gc

gc.set_threshold(200_000)
atexit.register(gc.freeze)
