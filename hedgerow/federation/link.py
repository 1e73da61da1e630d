"""The SuperLink of a federation, as `python -m hedgerow.federation.link` runs it in the federation's folder."""

from pathlib import Path

from starlette.middleware import Middleware

from hedgerow.engines import quick_link
from hedgerow.federation.check_in import Desk
from hedgerow.federation.folder import Federation

if __name__ == "__main__":
    quick_link.main(Middleware(Desk, federation=Federation.open(Path())))
