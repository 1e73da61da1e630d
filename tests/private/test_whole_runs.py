"""For neighbouring tables and arbitrary settings, a private run sends the same, but for sums within their bounds.

Both runs get the same noise, and the second is told the first one's totals, as the proof of composition has it.
"""

import re
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest

from hedgerow.engines.embedded import run_as_deployed
from hedgerow.errors import BadInput, RunFailed
from hedgerow.messages import from_content
from hedgerow.numerics import noise
from hedgerow.storage.records import unpack
from tests.private.support import on_totals, pinned_sites, words_in
from tests.support import site_configs

pytestmark = pytest.mark.privacy

ROWS = 24
# Within a family, a reader that judged the column as a whole would let one spelling decide how to read another.
FAMILIES = {
    "marks": ["1.250", "0,5", "1,250", "2.5", "9000", "7"],
    "dates": ["01/02/2020", "13/02/2020", "02/13/2020", "2020-03-04", "03/04/21", "2020-01-05 10:30"],
    "units": ["5 kg", "5 lb", "6", "70 kg", "50%", "<3"],
    "codes": ["1", "2", "01", "1.0", "999", "-9"],
    "words": ["Y", "n", "yes", "north", "NA", "TRUE"],
}
STRAY = ["", ".", "inf", "1e308", "9999-12-31", "Total", "a", "a;b;c", 'say "x"', "٣", "44197"]
LIMITS = {"marks": ["100", "2"], "dates": ["2020-01-15", "2020-01-31"], "units": ["5", "5.5"], "codes": ["1"]}
POLICY = {"require-approval": False, "min-sites": 1, "require-masking": False, "min-labelled-rows": 10}
_WORDS_AFTER_A_SUM = 3  # its variance, and two counts of sites


def pick(generator, choices):
    return choices[generator.integers(len(choices))]


def entry_for(generator, family, listed):
    if family == "words" or listed:
        spellings = [each for each in FAMILIES[family] if each not in ("01", "1.0", "NA")]
        return {"categories": spellings[: generator.integers(2, len(spellings) + 1)]}
    if family == "dates":
        return {"type": "date", "range": [18000, 19000]}
    return pick(generator, [{}, {"range": [0, 2000]}, {"range": [0, 100], "unit": "kg"}])


def arbitrary_study(generator, family, listed):
    """A table whose columns are plain or empty, any settings, and the family of each column.

    The column `a` is of this family, its spellings are `listed` as categories or not, and a criterion reads it.
    """
    families = {"a": family, "b": pick(generator, list(FAMILIES))}
    entries = {"a": entry_for(generator, family, listed), "b": entry_for(generator, families["b"], not listed)}
    table = pd.DataFrame({"y": generator.choice(["no", "yes"], ROWS), "person": [f"p{n // 2}" for n in range(ROWS)]})
    table["a"] = generator.choice([FAMILIES[family][0], ""], ROWS, p=[0.9, 0.1])
    table["b"] = pick(generator, [FAMILIES[families["b"]][0], ""])

    def criterion(name):
        if families[name] in LIMITS and generator.random() < 0.9:
            return name + pick(generator, ["<", "<=", ">", ">="]) + pick(generator, LIMITS[families[name]])
        return name + pick(generator, ["=", "!="]) + pick(generator, FAMILIES[families[name]])

    def rule():
        name = pick(generator, "ab")
        old, new = (pick(generator, FAMILIES[families[name]]).replace(",", "\\,") for _ in range(2))
        return f"{name}:{old}={new}"

    jobs = [{"job": "describe"}] * 4 + [{"job": "describe", "target": "b"}, {"target": "y"}, {"target": "b"}]
    options = {
        "where": (1, [criterion(name) for name in pick(generator, ["a", "a", "a", "ab"])]),
        "recode": (0.3, [rule()]),
        "missing": (0.2, [pick(generator, FAMILIES[families["b"]])]),
        "by": (0.15, [pick(generator, "ay")]),
        "group": (0.2, "person"),
        "date-order": (0.15, pick(generator, ["day-first", "month-first"])),
        "decimal-mark": (0.15, pick(generator, ["point", "comma"])),
    }
    config = {key: value for key, (chance, value) in options.items() if generator.random() < chance}
    codebook = {"columns": entries, "targets": {"y": {"classes": ["no", "yes"]}}}
    return table, config | pick(generator, jobs) | {"epsilon": 1, "codebook": codebook}, families


def with_one_more(generator, table, families, turn):
    """The table with one more person. Over the turns, the person holds each spelling of each column's family."""
    row = {"y": pick(generator, ["no", "yes", ""]), "person": "new"}
    for name, family in families.items():
        row[name] = FAMILIES[family][turn] if turn < len(FAMILIES[family]) else pick(generator, STRAY)
    place = pick(generator, [0, ROWS // 2, ROWS])
    return pd.concat([table[:place], pd.DataFrame([row]), table[place:]])


@dataclass
class Transcript:
    """`said` is all that the sites replied but their sums, `totals` what came back, and `sizes` each draw of noise."""

    said: list = field(default_factory=list)
    totals: list = field(default_factory=list)
    sizes: list = field(default_factory=list)
    ending: str = ""


def apart_from_sums(reply):
    if reply.has_error():
        return reply.error.code, reply.error.reason
    parts = from_content(reply.content)
    if "member" in parts:  # its keys are new in every run
        member = unpack(parts["member"])
        return member.name, member.fingerprint, len(parts["introduction"])
    if "request" in parts:  # its signature is keyed
        parts["request"] = unpack(parts["request"]).tags
    return {name: len(part) if name in ("sum", "keys") else part for name, part in parts.items()}


def watched_run(sites, config, wire, monkeypatch, told=None):
    """Run with fixed noise. With `told`, the sites get that transcript's totals in place of the true ones."""
    heard, generator = Transcript(), np.random.default_rng(0)

    def draw(scale, count):
        heard.sizes.append(count)
        return np.rint(generator.normal(0, scale, count)).astype(np.int64)

    def read(parts):
        heard.totals.append((words_in(parts), parts["sum"]))
        if told is not None and len(heard.totals) <= len(told.totals):
            return parts | {"sum": told.totals[len(heard.totals) - 1][1]}
        return parts

    def tap(message, context, answer):
        heard.said.append(apart_from_sums(reply := answer(message, context)))
        return reply

    monkeypatch.setattr(noise, "discrete_gaussian", draw)
    on_totals(monkeypatch, read)
    wire(tap)
    try:
        run_as_deployed(sites, config)
    except (BadInput, RunFailed) as error:
        heard.ending = str(error)
    return heard


def movements(before, after, sites):
    """How far each release's total has moved, as a share of its bound."""
    sizes = iter(before.sizes)
    for (old, _), (new, _) in zip(before.totals[::sites], after.totals[::sites], strict=True):
        moved, own_sizes = (new - old).astype(float), []
        while sum(own_sizes) + _WORDS_AFTER_A_SUM * len(own_sizes) < len(moved):
            own_sizes.append(next(sizes))
        for _ in range(len(own_sizes) * (sites - 1)):  # the other sites drew as many
            next(sizes)
        for size in own_sizes:
            steps, others, moved = np.split(moved, [size, size + _WORDS_AFTER_A_SUM])
            assert not others.any()
            yield np.linalg.norm(steps) / (noise.STEPS * 1.0001 + np.sqrt(size))


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.extended) for seed in range(1, 6))])
@pytest.mark.parametrize(
    "listed", [True, pytest.param(False, marks=pytest.mark.extended)], ids=["categories", "values"]
)
def test_a_neighbouring_table_changes_no_message_and_moves_no_total_past_its_bound(
    tmp_path, wire, monkeypatch, listed, seed
):
    generator, count, furthest = np.random.default_rng([seed, listed]), 1 if listed else 2, 0  # two sites mask
    sites = pinned_sites(tmp_path, [pd.DataFrame()] * count, dict.fromkeys(range(count), POLICY))
    for family in [*FAMILIES, "marks", "dates"] if listed else LIMITS:
        for _ in range(20):  # until the settings are not refused before any site has heard of them
            table, config, families = arbitrary_study(generator, family, listed)
            for site in sites:
                table.to_csv(site.with_name("data.csv"), index=False)
            if (before := watched_run(sites, config, wire, monkeypatch)).said:
                break
        for turn in range(1, 7):
            with_one_more(generator, table, families, turn).to_csv(sites[0].with_name("data.csv"), index=False)
            after = watched_run(sites, config, wire, monkeypatch, told=before)
            assert (after.ending, after.said) == (before.ending, before.said), config
            furthest = max(furthest, *movements(before, after, count), 0)
            assert furthest <= 1, config
    assert furthest > 0.3, "no added row reached a total"


def _labelled(write):
    return lambda cells, path: write(pd.DataFrame({"x": cells}), str(path), variable_value_labels={"x": {0: "No"}})


def _parquet(kind):
    return lambda cells, path: pq.write_table(pa.table({"x": pa.array(cells, kind)}), path)


def _lines(header):
    return lambda cells, path: path.write_bytes(b"\n".join([header, *cells, b""]))


NO, DAYS = {"categories": ["No", "1"]}, {"type": "date", "range": [18000, 19000]}
# Each has a file's name and writer, its usual cell, another cell, the column's entry, a criterion and a rule.
OTHER_FILES = {
    "SPSS": ("d.sav", _labelled(pyreadstat.write_sav), 0.0, -0.0, NO, "x=No", []),
    "Stata": ("d.dta", _labelled(pyreadstat.write_dta), 0.0, -0.0, NO, "x=No", []),
    "signed zero": ("d.parquet", _parquet(pa.float64()), 0.0, -0.0, {"range": [0, 9]}, "x=5", ["x:0=5"]),
    "last day": (
        "d.parquet",
        _parquet(pa.timestamp("s", "Europe/Berlin")),
        16 * 10**8,
        253402300799,
        DAYS,
        "x>2020-01-01",
        [],
    ),
    "encoding": ("d.csv", _lines(b"x,n"), "Né,1".encode(), b"\xe8,1", {"categories": ["Né", "b"]}, "x=Né", []),
    "no name": ("d.csv", _lines(b"x,n,"), b"No,1,", b"No,1,note", NO, "(column 3)=No", []),
}


@pytest.mark.slow
@pytest.mark.parametrize("case", OTHER_FILES)
def test_in_no_kind_of_file_does_one_row_change_how_the_others_are_read(tmp_path, wire, monkeypatch, case):
    name, write, usual, other, entry, criterion, rules = OTHER_FILES[case]
    reading = {"encoding": "cp1252"} if case == "encoding" else {}
    (site,) = site_configs(tmp_path, [pd.DataFrame()], {0: POLICY}, data=name, **reading)
    codebook = {"columns": {re.split("[=>]", criterion)[0]: entry}}
    config = {"job": "describe", "epsilon": 1, "codebook": codebook, "where": criterion, "recode": rules}
    write([usual] * ROWS, site.with_name(name))
    before = watched_run([site], config, wire, monkeypatch)
    write([other] + [usual] * ROWS, site.with_name(name))
    after = watched_run([site], config, wire, monkeypatch, told=before)
    assert before.said
    assert (after.ending, after.said) == (before.ending, before.said)
    assert max(movements(before, after, 1), default=0) <= 1
