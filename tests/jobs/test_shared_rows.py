"""Deployed sites deal their folds in secret, so they stop a run in which many rows are held by two of them."""

from types import SimpleNamespace

import numpy as np
import pytest

from benchmarks.disclosure.wire import recorded
from hedgerow.data.copies import find_copies
from hedgerow.engines.embedded import run_as_deployed, run_at_sites
from hedgerow.errors import BadInput
from hedgerow.jobs.validation.shared_rows import refuse_shared_rows
from tests.support import QUICK, patients, site_configs


def is_stopped(tables, seed=0):
    schema = SimpleNamespace(labels=sum(map(len, tables)))

    def at_site(site):
        rows = tables[site.index]
        copies = find_copies([lambda column=column: column for column in rows.T], len(rows), seed)
        refuse_shared_rows(site, SimpleNamespace(copies=copies, known=np.ones((len(rows), 1), bool), schema=schema))

    try:
        run_at_sites(at_site, len(tables), seed=seed)
    except BadInput:
        return True
    return False


@pytest.mark.parametrize(("shared", "stops"), [(0, False), (30, False), (700, True)])
def test_many_shared_rows_stop_a_run_and_a_few_do_not(shared, stops):
    tables = np.random.default_rng(0).normal(size=(3, 1000, 4))
    tables[1, :shared] = tables[0, :shared]
    assert is_stopped(tables) == stops


@pytest.mark.parametrize(("sites", "rows", "columns"), [(3, 2000, 3), (3, 2000, 12), (12, 30, 6)])
def test_rows_that_agree_by_chance_stop_nothing(sites, rows, columns):
    assert not is_stopped(1.0 * np.random.default_rng(0).integers(2, size=(sites, rows, columns)))


@pytest.mark.privacy
@pytest.mark.slow
def test_deployed_sites_with_one_table_are_stopped_after_a_noisy_count(tmp_path):
    sites = site_configs(tmp_path, [patients(240), patients(240), patients(60, seed=1)])
    with recorded() as messages, pytest.raises(BadInput, match=r"^Many labelled rows are held by more than one site"):
        run_as_deployed(sites, QUICK | {"target": "y", "folds": 2})
    (table,) = messages.totals("rows by hash")
    assert np.std(table) > 2
