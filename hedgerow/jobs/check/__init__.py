"""The data check, which every job makes: it finds what in the sites' tables would mislead the run.

`reviewing.py` has the two exchanges. `subject.py` lists the columns, `tallies.py` counts them, `examiner.py` puts each
through the checks that suit it, and `wording.py` tells the findings. Each other module is one family of checks.
"""

from hedgerow.jobs.check.findings import SiteSummary
from hedgerow.jobs.check.reviewing import Findings, review

__all__ = ["Findings", "SiteSummary", "review"]
