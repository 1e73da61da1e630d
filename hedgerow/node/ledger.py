"""A site's own account of all that it sent, for a person to read. An entry is written before its message leaves."""

import os
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from hedgerow.errors import printable
from hedgerow.exchange.releases import Release
from hedgerow.storage.files import make_folder, sync_folder, writing
from hedgerow.storage.records import split

_MOST_SHAPES = 4


def note(ledger: Path | None, run: str, lines: Iterable[str]) -> None:
    """Append lines, and return once they are on disk. If the disk fills up, no half line stays behind."""
    if ledger is None:
        return
    now = datetime.now(UTC).strftime("%Y-%m-%d %H:%M:%S")
    entry = "".join(f"{now} UTC  run {run}  {printable(' '.join(line.split()))}\n" for line in lines)
    with writing(ledger):
        make_folder(ledger.parent)
        length = ledger.stat().st_size if ledger.exists() else 0
        try:
            with ledger.open("a", encoding="utf-8") as file:
                file.write(entry)
                file.flush()
                os.fsync(file.fileno())
        except OSError:
            with suppress(OSError):
                os.truncate(ledger, length)
            raise
        if not length:
            sync_folder(ledger.parent)


def sent(serial: int, route: str, release: Release, payload: Any, size: int, masked: bool) -> str:
    """The line for one payload.

    >>> import numpy as np
    >>> sent(3, "sum", Release("Gram matrix", "moments"), (np.zeros((4, 4)), 1), 136, True)
    "round 3: sent moments 'Gram matrix' (sum), shape 4x4 + 1, 136 bytes, masked"
    """
    shapes = Counter("x".join(map(str, array.shape)) or "1" for array in split(payload, numbers_too=True)[1])
    listed = [shape if times == 1 else f"{times} of {shape}" for shape, times in shapes.items()]
    shape = " + ".join(listed[:_MOST_SHAPES] + ["more"] * (len(listed) > _MOST_SHAPES)) or "text"
    how = f"({route}), shape {shape}, {size:,} bytes, {'masked' if masked else 'NOT masked'}"
    return f"round {serial}: sent {release.kind} {release.tag!r} {how}"
