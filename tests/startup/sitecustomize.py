"""Every Python that a test starts runs this first, to collect garbage seldom and not at all on exit.

Flower starts a process for every message, and each would spend a quarter of its time searching its fresh imports.
"""

import atexit
import gc
import os
import time

gc.set_threshold(200_000)
atexit.register(gc.freeze)


def slow_fsync(descriptor, fsync=os.fsync):
    """While this file exists a round takes half a second, so that a test's fault comes before the run is over."""
    if os.access(os.environ["SLOW_DISKS"], os.F_OK):
        time.sleep(0.06)
    fsync(descriptor)


if "SLOW_DISKS" in os.environ:
    os.fsync = slow_fsync
