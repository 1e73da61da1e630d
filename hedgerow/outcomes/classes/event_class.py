"""Which of two classes counts as the event, where the run does not say."""

import re
from collections.abc import Sequence

_PRESENT = {
    *("yes", "ja", "oui", "si", "sí", "sim", "true", "checked", "ticked", "present", "positive", "pos", "+"),
    *("case", "cases", "event", "affected", "abnormal", "ill", "sick", "disease", "diseased", "malignant"),
    *("dead", "death", "died", "deceased", "expired", "fatal", "relapse", "relapsed", "recurrence", "recurred"),
    *("fraud", "churn", "churned", "default", "defaulted"),
}
_ABSENT = {
    *("nein", "nee", "nej", "não", "false", "unchecked", "unticked", "absent", "negative", "neg", "-", "none"),
    *("control", "controls", "ctrl", "censored", "unaffected", "uninfected", "unexposed", "normal", "healthy"),
    *("benign", "alive", "living", "survived", "survivor", "survival"),
    # Of these, it is the negation that names the event: Unstable, Discontinued.
    *("stable", "favourable", "favorable", "safe", "well", "controlled", "continent", "continued", "adequate"),
    *("satisfactory", "satisfied", "successful", "planned", "paid", "solvent", "employed", "regular"),
}
_NEGATIONS = {"no", "not", "non", "un", "never", "without", "free"}
_JOINED_NEGATION = re.compile(r"\bnon(?=[a-z]{3})")  # as in nonsurvivor
# Many words merely begin so. These negate only where the other class has the rest of the word.
_NEGATING_PREFIXES = ("un", "in", "im", "ir", "il", "dis", "a", "an")
_SHORTEST_STEM = 3  # letters, so that the blood group AB is no negation of B


def event_class(classes: Sequence[str]) -> int:
    """Choose the class that is the event, and return its place.

    Of two, it is the one whose words say that something is present, or the other of one whose words say that it is
    absent. Where the words do not tell, it is the last.

    >>> [classes[event_class(classes)] for classes in (["Case", "Control"], ["Checked", "Unchecked"], ["A", "B"])]
    ['Case', 'Checked', 'B']
    >>> event_class(["Complication", "No complication"]), event_class(["Did not survive", "Survived"])
    (0, 0)
    """
    if len(classes) == 2 and _presence(classes[0], classes[1]) > _presence(classes[1], classes[0]):
        return 0
    return len(classes) - 1


def _words(name: str) -> set[str]:
    text = _JOINED_NEGATION.sub("non ", name.casefold().strip())
    return set(re.findall(r"[^\W\d_]+", text) or [text])


def _presence(name: str, other: str) -> int:
    """Above zero if a class's name says that the event happened, and below if it says that it did not.

    A word that is known counts for more than a bare negation, so that `Did not survive` is set against `Survived`.
    """
    words = _words(name)
    for stem in _words(other) - words:
        negated = words & {prefix + stem for prefix in _NEGATING_PREFIXES}
        if negated and len(stem) >= _SHORTEST_STEM:
            words = (words - negated) | {"not", stem}
    meaning = 2 * (bool(words & _PRESENT) - bool(words & _ABSENT))
    if words & _NEGATIONS:
        return -meaning or -1
    return meaning
