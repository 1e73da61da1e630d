"""A file that is edited during a private run cannot put one person both in the fit and in the scores."""

import pytest

from hedgerow.engines.embedded import run_as_deployed
from hedgerow.errors import RunFailed
from hedgerow.node.budget import Budget
from tests.private.support import CONFIG, pinned_sites
from tests.support import patients

pytestmark = [pytest.mark.privacy, pytest.mark.extended]


@pytest.mark.parametrize("added", [0, 1], ids=["the same cells", "an edited row"])
def test_no_score_leaves_once_the_file_has_been_written_again_whatever_it_holds(tmp_path, monkeypatch, added):
    frame, charge, parts = patients(), Budget.charge, []
    (site,) = pinned_sites(tmp_path, [frame])

    def charge_and_write(account, cost, draw):
        term = charge(account, cost, draw)
        if cost.part == "training" and cost.part not in parts:
            frame.loc[frame.index[0], "age"] += added
            frame.to_csv(site.with_name("data.csv"), index=False)
        parts.append(cost.part)
        return term

    run_as_deployed([site], CONFIG)  # left alone, the file gives scores
    monkeypatch.setattr(Budget, "charge", charge_and_write)
    with pytest.raises(RunFailed, match="written again"):
        run_as_deployed([site], CONFIG)
    assert "training" in parts and "held out" not in parts
