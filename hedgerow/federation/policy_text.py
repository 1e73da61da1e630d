"""The policy as a new `site.toml` spells it out, for a data protection officer to read."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple


class Rule(NamedTuple):
    """`value` is what the file shows while the rule is unset: its safe value, or else an example."""

    key: str
    value: Any
    meaning: str


SAFE_RULES = (
    Rule(
        "installed-code-only", True, "Run only the Hedgerow installed here, and never code that the coordinator sends."
    ),
    Rule("require-approval", True, "Send nothing until someone here has approved the run: `hedgerow site pending`."),
    Rule("require-masking", True, "Hide all from the coordinator but the result, and from the sites but totals."),
    Rule("require-noise", True, "Add noise to every working total, so that another site cannot read a person from it."),
    Rule("min-sites", 3, "Add to no sum among fewer sites."),
    Rule("allow-leave-site-out", False, "If false, refuse --leave-site-out, whose totals differ by exactly one site."),
    Rule(
        "allow-going-on-without",
        False,
        "If true, a run that has lost this site may start again without it, which gives this site's sums away.",
    ),
    Rule(
        "allow-singling-out",
        False,
        "If false, stop a run that would single out a few people beside earlier runs, until that risk is approved.",
    ),
)
FURTHER_RULES = (
    Rule(
        "min-category-count",
        5,
        "Refuse a run with a lower floor than this, or than 3 while it is unset. Once it is set, also name no\n"
        "# category or class that fewer of this site's own rows hold.",
    ),
    Rule("min-rows", 10, "Take no part while this site's table has fewer rows."),
    Rule("min-labelled-rows", 10, "Take no part while this site has some labels of a target, but fewer than this."),
    Rule("max-levels", 40, "Keep at most this many of a column's categories, or of a target's classes."),
    Rule(
        "max-features-per-row",
        0.33,
        "Limit a model to this many features for each row, and refuse a run whose own columns need more.",
    ),
    Rule("show-own-figures", False, "Keep this site's own counts and scores from the others."),
    Rule("allow-where", False, "Refuse --where, with which two runs can differ by a few rows."),
    Rule("identifiers", ["patient"], "Columns whose values never leave, besides those detected."),
    Rule("columns", ["age", "sex", "outcome"], "The only columns that a run may read."),
    Rule("methods", ["rvfl", "glm"], "The only methods that a run may use."),
    Rule("require-differential-privacy", True, "Take part only in runs with --epsilon. Set a budget too."),
    Rule("epsilon-budget", 4, "The most epsilon that all private runs on this table may cost together."),
    Rule("budget-delta", 1e-6, "The delta at which that budget is stated. It is 1e-5 unless set."),
    Rule("colluding-sites", 2, "Add enough noise to hold against so many other sites. It is 1 unless set."),
    Rule("privacy-unit", "patient", "Refuse a private run without this column as --group."),
)
STRICT_RULES = {rule.key: rule.value for rule in SAFE_RULES} | {
    "min-category-count": 3,
    "min-rows": 10,
    "min-labelled-rows": 10,
    "max-levels": 40,
}
TRUSTING_MEANS = (
    "This site trusts its coordinator completely. The coordinator can run any code on this machine as the site's "
    "user, read every row of the table, and start runs that nobody here has approved."
)

PEERS_TEXT = """
# A folder of the other sites' .pub files, collected from them directly. Without it, the site pins the
# keys that the coordinator first names, and a coordinator that invented sites then could remove the masks.
# peers = "peers"
"""


def policy_text(rules: Mapping[str, Any]) -> str:
    """Write the policy as TOML, with every rule and its meaning. Those that `rules` does not set are comments."""

    def line(rule: Rule) -> str:
        if rule.key in rules:
            return f"\n# {rule.meaning}\n{rule.key} = {json.dumps(rules[rule.key], ensure_ascii=False)}\n"
        return f"\n# {rule.meaning}\n# {rule.key} = {json.dumps(rule.value)}\n"

    opening = "\n# What this site allows. No run can change it, and a change here applies at once.\n"
    if rules:
        opening += "[policy]\n"
    else:
        opening += "# To set a rule, remove the # from its line and from [policy].\n# [policy]\n"
    return "".join(
        [
            opening,
            "\n# --- While one of these rules is a comment, it is in force with the value shown. ---\n",
            *map(line, SAFE_RULES),
            "\n# --- While one of these rules is a comment, its value is only an example. ---\n",
            *map(line, FURTHER_RULES),
        ]
    )
