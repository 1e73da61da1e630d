"""Run some studies, with Hedgerow's sentences garbled if asked: `python -m tests.rewording [--garble]`.

It prints what each study did as JSON. Garbling replaces every letter of every sentence as its module is imported.
"""

import ast
import hashlib
import json
import random
import re
import string
import sys
import tempfile
from importlib.machinery import SourceFileLoader
from pathlib import Path

# Patterns, templates and date formats are read by programs, whatever words they hold. So is the level
# "(left blank)", which is the value of a cell, and so are the names that seed a draw.
SEEDS = "made-up rows|held out|events of the curves|log-rank test|in halves"
FOR_A_PROGRAM = re.compile(r"\\|\(\?|\[\S*\w-\w|\w\||\{\{|\{%|<\w|%[a-zA-Z]|^(\(left blank\)|" + SEEDS + ")$")
# Phrases this short can be the names of kinds, such as "own figures", so equal ones stay equal.
MOST_WORDS_IN_A_NAME = 3
LETTER_OR_FIELD = re.compile(r"\{[^}]*\}|[a-z]")


class Garbler(ast.NodeTransformer):
    """Gives each sentence a cipher of its own, so that no search for a word in it, or comparison with it, succeeds."""

    def __init__(self, path):
        self.path = path

    def visit_Call(self, node):
        """A list of words that is written as one string is a vocabulary for reading users' files."""
        splits_text = isinstance(node.func, ast.Attribute) and node.func.attr == "split"
        return node if splits_text and isinstance(node.func.value, ast.Constant) else self.generic_visit(node)

    def visit_Constant(self, node):
        text = node.value
        if not isinstance(text, str) or " " not in text.strip() or FOR_A_PROGRAM.search(text):
            return node
        is_name = len(text.split()) <= MOST_WORDS_IN_A_NAME
        seed = text if is_name else f"{self.path}:{node.lineno}:{node.col_offset}"
        cipher = dict(zip(string.ascii_lowercase, random.Random(seed).sample(string.ascii_lowercase, 26), strict=True))
        garbled = LETTER_OR_FIELD.sub(lambda found: cipher.get(found[0], found[0]), text)
        return ast.copy_location(ast.Constant(garbled), node)


def garbled(source, path):
    return compile(Garbler(path).visit(ast.parse(source)), path, "exec")


def garble_imports():
    get_code = SourceFileLoader.get_code

    def get_garbled_code(loader, name):
        if name.partition(".")[0] != "hedgerow":
            return get_code(loader, name)
        return garbled(loader.get_source(name), loader.path)

    SourceFileLoader.get_code = get_garbled_code


def studies():
    """Tables and settings that draw notices, findings, left-out columns and refusals."""
    import numpy as np

    from tests.private.support import CONFIG
    from tests.support import patients, shares

    plain, rng = patients(180), np.random.default_rng(1)
    untidy = plain.assign(
        constant=1.0,
        empty=np.nan,
        patient_id=np.arange(180) + 500_000,
        remark=[f"seen by {number} today" for number in range(180)],
        smoker=np.where(rng.random(180) < 0.4, "Y", None),
        pulse=np.where(rng.random(180) < 0.3, np.nan, rng.normal(70, 9, 180).round()),
    )
    rare = plain.assign(rare=(np.arange(180) < 2).astype(float))
    coded = plain.assign(age=plain["age"].mask(plain.index % 9 == 0, 999))
    followed = plain.assign(days=rng.integers(1, 900, 180), died=rng.integers(0, 2, 180)).drop(columns="y")
    repeated = plain.assign(patient_id=np.arange(180) % 60 + 500_000)
    train, glm = {"target": "y", "folds": 2, "rounds": 3}, {"target": "y", "method": "glm", "folds": 2}
    describe, survival = {"job": "describe"}, {"target": "days", "event": "died"}
    return {
        "train, untidy": (shares(untidy), train),
        "train, a rare term": (shares(rare), train | {"baselines": False}),
        "train, repeated patients": (shares(repeated), train | {"baselines": False}),
        "check, a code": (shares(coded), {"job": "check", "target": "y"}),
        "glm, untidy": (shares(untidy), glm),
        "glm, a rare term": (shares(rare), glm),
        "glm, a code": (shares(coded), glm),
        "glm, free text with gaps": (shares(untidy.assign(remark=untidy["remark"].mask(plain.index < 9))), glm),
        "glm, separation": (shares(plain.assign(sign=np.where(plain["y"] == "yes", 1, plain.index % 2))), glm),
        "glm, survival": (shares(followed), glm | survival),
        "describe, untidy": (shares(untidy), describe | {"by": "ward", "where": "age>30"}),
        "describe, curves": (shares(followed), describe | survival | {"by": "ward"}),
        "private": (shares(plain), CONFIG),
    }


def without_text(value):
    """All that JSON holds but its strings. Keys can be titles, so they go too."""
    if isinstance(value, dict):
        return [without_text(each) for key, each in value.items() if key not in ("seconds", "traffic", "bytes")]
    if isinstance(value, list):
        return [without_text(each) for each in value]
    return "" if isinstance(value, str) else repr(value)


def outcome_of(frames, keys):
    import hedgerow
    from hedgerow.engines.embedded import run_job
    from hedgerow.errors import BadInput

    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch, "run")
        try:
            result = run_job(frames, keys if keys.get("job") == "check" else keys | {"out": str(out)})
        except BadInput as refusal:
            return {"refused": True, "said": str(refusal)}
        outcome = {"columns": list(result.schema.columns), "left out": list(result.schema.left_out)}
        if out.exists():
            metrics = json.loads((out / "metrics.json").read_text())
            del metrics["bytes_per_site"]
            outcome |= {"metrics": without_text(metrics), "files": sorted(path.name for path in out.iterdir())}
        if (out / "model.json").exists():
            model = hedgerow.load(out)
            weights = hashlib.sha256((out / "model.safetensors").read_bytes()).hexdigest()
            outcome |= {"weights": weights, "predictions": model.predict(frames[0]).tolist()}
        return outcome


if __name__ == "__main__":
    if "--garble" in sys.argv:
        garble_imports()
    import numpy as np

    from hedgerow.exchange.perturbation import Perturbation
    from hedgerow.numerics import noise

    # A simulation's noise follows from each sum's tag, whose letters are garbled too.
    uniforms = Perturbation.uniforms
    Perturbation.uniforms = lambda self, term, *purpose: uniforms(self, term, re.sub("[a-z]", "", str(purpose)))
    noise.discrete_gaussian = lambda scale, count: np.zeros(count, np.int64)
    print(json.dumps({name: outcome_of(*study) for name, study in studies().items()}))
