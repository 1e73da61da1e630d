"""The policy as a new `site.toml` spells it out, for a data protection officer to read."""

import json
from typing import Any, NamedTuple


class Rule(NamedTuple):
    """`value` is what `--strict` sets or, for a rule that it leaves to the site, an example."""

    key: str
    value: Any
    meaning: str
    strict: bool = True


RULES = (
    Rule(
        "installed-code-only", True, "Run only the Hedgerow installed here, and never code that the coordinator sends."
    ),
    Rule("require-approval", True, "Send nothing until someone here has approved the run: `hedgerow site pending`."),
    Rule("require-masking", True, "Send sums only under masks, so that others learn the network's totals alone."),
    Rule("min-sites", 3, "Add to no sum among fewer sites."),
    Rule("min-rows", 10, "Take no part while this site's table has fewer rows."),
    Rule("min-labelled-rows", 10, "Take no part while this site has some labels of a target, but fewer than this."),
    Rule(
        "min-category-count", 3, "Name no category or class that fewer rows hold, and refuse a run with a lower floor."
    ),
    Rule("max-levels", 40, "Keep at most this many of a column's categories, or of a target's classes."),
    Rule("max-features-per-row", 0.33, "Shrink the model to this many features for each row, so that sums tell less."),
    Rule("allow-leave-site-out", False, "Refuse --leave-site-out, whose totals differ by exactly one site."),
    Rule("show-own-figures", False, "Keep this site's own counts and scores from the others.", strict=False),
    Rule("allow-where", False, "Refuse --where, with which two runs can differ by a few rows.", strict=False),
    Rule("identifiers", ["patient"], "Columns whose values never leave, besides those detected.", strict=False),
    Rule("columns", ["age", "sex", "outcome"], "The only columns that a run may read.", strict=False),
    Rule("methods", ["rvfl", "glm"], "The only methods that a run may use.", strict=False),
    Rule(
        "allow-going-on-without",
        True,
        "Let a run that has lost this site start again without it. The two totals then give this site's sums away.",
        strict=False,
    ),
    Rule(
        "require-differential-privacy", True, "Take part only in runs with --epsilon. Set a budget too.", strict=False
    ),
    Rule("epsilon-budget", 4, "The most epsilon that all private runs on this table may cost together.", strict=False),
    Rule("budget-delta", 1e-6, "The delta at which that budget is stated. It is 1e-5 unless set.", strict=False),
    Rule(
        "colluding-sites", 2, "Add enough noise to hold against so many other sites. It is 1 unless set.", strict=False
    ),
    Rule("privacy-unit", "patient", "Refuse a private run without this column as --group.", strict=False),
)

_PEERS = """
# A folder of the other sites' .pub files, collected from them directly. Without it, the site takes the
# coordinator's word for who they are, and a coordinator that invented sites could remove the masks.
# peers = "peers"
"""
_STRICT = """
# What this site allows. No run can change it, and a change here applies at once.
[policy]
"""
_OPEN = """
# No rule is in force, so this site allows any run. To set one, remove the # from its line and from [policy].
# [policy]
"""


def policy_text(strict: bool) -> str:
    """Every rule with its meaning. One that is not in force is a comment."""
    lines = [
        f"\n# {rule.meaning}\n{'' if strict and rule.strict else '# '}{rule.key} = {json.dumps(rule.value)}\n"
        for rule in RULES
    ]
    return _PEERS + (_STRICT if strict else _OPEN) + "".join(lines)
