"""No row, however extreme, moves a release past its declared bound, or changes what else a site says."""

import numpy as np
import pandas as pd
import pytest

from hedgerow.data.coded import load_coded
from hedgerow.data.criteria import included
from hedgerow.data.harmonise import SiteReading
from hedgerow.engines.embedded import run_as_deployed
from hedgerow.exchange.row_terms import NoisyTerm, RowTerms, clipped_steps, in_part
from hedgerow.exchange.site import Site
from hedgerow.jobs.private import training
from hedgerow.jobs.private.describing import describe
from hedgerow.jobs.private.reading import columns_read, prepared
from hedgerow.messages import from_content
from hedgerow.numerics import noise
from hedgerow.settings import resolve_run
from hedgerow.storage.records import unpack
from tests.node.recording import plain, raw, recording
from tests.private.support import CODEBOOK, CONFIG, pinned_sites
from tests.support import patients, shares

pytestmark = pytest.mark.privacy

EXTREME = [
    *("", " ", "NA", ".", "nan", "inf", "-inf", "1e308", "-1e308", "1e-320", "9" * 400, "0", "-0", "1,5", "1.234,5"),
    *("1,234", "12 kg", "50%", "<3", "> 89", "TRUE", "yes", "NO", "north", "Total", "dose", "=1+1", "été", "a;b;c;d;e"),
    *("13/01/2021", "01/13/2021", "0001-01-01", "9999-12-31", "2021-02-30", "44197", "20210101", "3", "-3", "90"),
    *(
        "2021-01-01T10:00:00+14:00",
        'say "x"',
        "two\nlines",
        "#",
        "\t",
        "\u0663",
        "\u096a\u096b kg",
        "\u0661\u0663/01/2021",
    ),
]
COLUMNS = CODEBOOK["columns"] | {
    "seen": {"type": "date", "range": [18262, 19357]},
    "weight": {},
    "grade": {"categories": ["1", "2", "3"]},
}
JOBS = {
    "two classes": {},
    "more classes": {"target": "grade"},
    "number": {"target": "age", "outcome": "number"},
    "people": {"group": "person", "where": ["age>30", "seen>=2020-02-01"]},
    "describe": {"job": "describe", "by": ["y", "ward"]},
    "describe people": {"job": "describe", "group": "person", "empty-group": "alone", "recode": "ward:east=north"},
}


def base_table(rows):
    frame, place = patients(rows), np.arange(rows)
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(place % 900, "D")
    return frame.assign(seen=days.strftime("%d/%m/%Y"), weight=60 + place % 30, grade=1 + place % 3, person=place // 3)


def with_one_more(frame, generator, rows):
    """One more unit, which is `rows` rows of a new person, at any place. Most of its cells are extreme."""
    extra = frame.sample(rows, random_state=generator).astype(object)
    extreme = generator.random(extra.shape) < generator.choice([0.3, 1])
    extra = extra.mask(extreme, generator.choice(EXTREME, extra.shape)).assign(person="new")
    place = generator.choice([0, len(frame), generator.integers(len(frame))])
    return pd.concat([frame[:place], extra, frame[place:]])


class Replay(Site):
    """Keeps the sums that its table gives. Its totals are `totals` as far as they go, and then its own with noise."""

    def __init__(self, table, totals):
        super().__init__("replay")
        self.weights, self.totals, self.sums = table.person_weights(), totals, []
        self.held_out = table.held_out()

    def _exchange(self, route, release, payload):
        steps = clipped_steps(payload, release.sensitivity, self.weights * in_part(release.part, self.held_out))
        self.sums.append((release, steps))
        if len(self.totals) < len(self.sums):
            scale = noise.full_scale(release.budget_share, steps.size)
            self.totals.append(NoisyTerm.of(steps + np.random.default_rng(0).normal(0, scale, steps.shape), scale))
        return self.totals[len(self.sums) - 1]


def sums_of(frame, path, config, totals):
    frame.to_csv(path, index=False)
    launch, settings = resolve_run(config)
    table = included(load_coded(path, settings, columns_read(settings, launch.job), SiteReading()))
    (describe if launch.job == "describe" else training.train)(site := Replay(table, totals), table)
    return site.sums


@pytest.mark.slow
@pytest.mark.parametrize("job", JOBS)
def test_no_neighbouring_table_moves_a_release_past_its_bound(tmp_path, job):
    config = prepared(CONFIG | {"codebook": CODEBOOK | {"columns": COLUMNS}} | JOBS[job])
    frame, generator, totals, furthest = base_table(300), np.random.default_rng(0), [], 0
    before = sums_of(frame, tmp_path / "a.csv", config, totals)
    for _ in range(25):
        neighbour = with_one_more(frame, generator, generator.integers(1, 60) if "group" in config else 1)
        after = sums_of(neighbour, tmp_path / "a.csv", config, totals)
        parts = set()
        for (release, old), (same, new) in zip(before, after, strict=True):
            assert (release, old.shape) == (same, new.shape)
            moved = np.linalg.norm(new - old) / (noise.full_scale(0.5, old.size))
            assert moved <= 1, release.tag
            furthest = max(furthest, moved)
            parts |= {release.part} if np.abs(new - old).max() > 1 else set()  # 1 is the rounding
        assert not {"training", "held out"} <= parts
    assert furthest > 0.5


@pytest.mark.parametrize("symmetric", [False, True])
def test_the_gate_bounds_a_row_whatever_the_job_computes(symmetric):
    generator = np.random.default_rng(0)
    for value in 1e3, -1e150, 1e200, 1e-200, np.inf, np.nan:
        left, right = generator.normal(size=(2, 50, 4))
        left[-1, 0] = value
        terms = RowTerms(lambda rows, left=left, right=right: (left[rows], right[rows]), symmetric)
        whole, without = (clipped_steps(terms, 0.5, np.append(np.ones(49), last)) for last in (1, 0))
        assert np.linalg.norm(whole - without) <= noise.STEPS + 4
        assert without.any()


@pytest.mark.slow
@pytest.mark.parametrize("job", ["two classes", "describe people"])
def test_apart_from_noisy_sums_a_site_says_the_same_whatever_its_rows(tmp_path, wire, seeded, job):
    config = CONFIG | {"codebook": CODEBOOK | {"columns": COLUMNS | {"weight": {"range": [0, 200]}}}} | JOBS[job]
    frames, log, said = shares(base_table(60)), recording(wire), []
    sites, marked = pinned_sites(tmp_path, frames), pd.DataFrame(dict.fromkeys(frames[0], (*EXTREME, "marker")))
    for frame in frames[1], pd.concat([frames[1], marked]).assign(markers="marker"), frames[1][:1]:
        frame.to_csv(sites[1].with_name("data.csv"), index=False)
        log.clear()
        run_as_deployed(sites, config)
        assert not any(b"marker" in raw(reply) for *_, reply in log)
        greeting, _, *rounds = (from_content(reply.content) for node, _, reply in log if node == 3)
        member = unpack(greeting["member"])
        others = sorted({name for parts in rounds for name in parts})
        introduction = unpack(plain(next(reply for node, _, reply in log if node == 3))[0])
        said.append((member.name, member.fingerprint, introduction, others))
        assert [unpack(parts["finished"]) for parts in rounds if "finished" in parts] == [("", "policy")]
    assert said == [("b", "", None, ["finished", "request", "sum"])] * 3


def coded(frame, **keys):
    settings = resolve_run(prepared(CONFIG | keys))[1]
    return included(load_coded(frame, settings, columns_read(settings, "train"), SiteReading()))


@pytest.mark.parametrize("column", ["age", "ward"])
@pytest.mark.parametrize("new", ["\u0663", "\ud800", "9" * 201], ids=["digit", "surrogate", "long"])
def test_a_rule_cannot_show_whether_a_cell_holds_its_value(column, new):
    def outcome(old):
        try:
            return len(coded(patients(9).assign(**{column: "101"}), recode=[f"{column}:{old}={new}"]))
        except Exception as error:
            return repr(error)

    assert outcome(101) == outcome(102)


def test_people_whose_ids_are_alike_do_not_share_a_weight():
    frame = patients(5).assign(person=["1.1", "1.10", "aB", "Ab", "Ab"])
    assert coded(frame, group="person").person_weights().tolist() == [1, 1, 1, 0.5, 0.5]


def test_a_criterion_compares_a_number_before_it_is_clipped():
    table = coded(patients(4).assign(age=[2, 19, 20, 120]), where="age>=20")
    assert table["age"].tolist() == [20, 90]
