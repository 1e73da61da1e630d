"""The readings that give a row away from exact sums recover nothing under noise.

Each is tried on the totals as they travel, or on the saved model, to guess a secret of one person. The same reading
with next to no noise shows that it would otherwise work.
"""

import numpy as np
import pytest

from hedgerow.engines.embedded import train
from hedgerow.exchange.row_terms import _square
from tests.node.recording import plain, recording
from tests.private.support import CODEBOOK, words_in
from tests.support import patients, shares

pytestmark = [pytest.mark.privacy, pytest.mark.slow, pytest.mark.usefixtures("seeded")]
TRIALS = 24
PERSON = {
    "an unlisted category": {"ward": "west"},
    "a blank cell": {"age": np.nan},
    "a cell that the coordinator blanks": {"age": 19},
}


def secrets_guessed(wire, person, epsilon, trials, guess):
    """The share of runs in which `guess` tells, from the totals and the model, whether the person has the disease."""
    codebook = CODEBOOK | {"columns": CODEBOOK["columns"] | {"disease": {"categories": ["no", "yes"]}}}
    config, log, right = (
        {"target": "y", "epsilon": epsilon, "codebook": codebook, "missing": "age=19"},
        recording(wire),
        0,
    )
    for trial in range(trials):
        frame, secret = patients(150).assign(disease=["no", "yes"] * 75), trial % 2 == 1
        frame = frame.astype({"age": float})
        frame.loc[0, [*PERSON[person], "disease", "y"]] = [*PERSON[person].values(), *["yes" if secret else "no"] * 2]
        log.clear()
        model = train(shares(frame), config).model
        read = [words_in(plain(message)) for node, message, _ in log if node == log[0][0]]
        totals = [words[:-3] for words in read if words is not None]
        right += guess(model, totals, person) == secret
    return right / trials


def from_the_gram_matrix(model, totals, person):
    """The line of the person's own flag is their row. A category's flags give it as a difference too."""
    basis, gram = model.predictor.basis, _square(totals[1].astype(float))
    ramps, flags = len(basis.starts), list(zip(basis.flag_columns, basis.flag_codes, strict=True))
    first = ramps + len(basis.gaps)
    uncentring = np.eye(basis.width)
    uncentring[:-1, -1] = basis.means / 0.7
    uncentring[-1, -1] = 1 / 0.7
    gram = uncentring @ gram @ uncentring.T
    if "ward" in PERSON[person]:
        line = gram[-1] - sum(gram[first + flags.index((1, code))] for code in range(3))
    else:  # with no flag for missing cells, the nearest thing is the first line of the column
        line = gram[ramps] if len(basis.gaps) else gram[0]
    return line[first + flags.index((0, 1))] > line[first + flags.index((0, 0))]


def from_the_saved_model(model, totals, person):
    """A flag that one person has learns that person's label."""
    row = patients(1).assign(dose=0, disease=None, age=55, ward="south")
    return model.predict_proba(row.assign(**PERSON[person]))[0, 1] > model.predict_proba(row)[0, 1]


@pytest.mark.parametrize(
    ("person", "guess"),
    [*((person, from_the_gram_matrix) for person in PERSON), ("a blank cell", from_the_saved_model)],
)
def test_one_persons_secret_is_guessed_no_better_than_by_chance(wire, person, guess):
    assert secrets_guessed(wire, person, 1e6, 2, guess) == 1
    assert secrets_guessed(wire, person, 1, TRIALS, guess) <= 0.73  # the most that epsilon 1 allows: e / (1 + e)
