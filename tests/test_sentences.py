"""Sentences are for people: rewording any of them changes nothing that a run does."""

import ast
import json
import re
import subprocess
import sys

import pytest

from tests.rewording import garbled
from tools.generate import ROOT

# What the source calls a text that is meant for people.
SENTENCE = re.compile(r"(^|_)(error|failure|refusal|message|warning|reason|sentence|notice|note|problem|public)s?$")
SEARCHES = {"startswith", "endswith", "partition", "split", "find", "removeprefix", "search", "match", "fullmatch"}
# These search only what cannot be reworded.
EXEMPT = {
    "hedgerow/coordinator/transport.py",  # Flower's errors
    "hedgerow/strategies/replies.py",  # the same
    "hedgerow/exchange/protocol.py",  # the separator between an error's owner and its sentence
    "hedgerow/storage/migrations.py",  # the sentences that earlier releases stored
}


@pytest.mark.slow
def test_garbling_every_sentence_changes_no_result():
    commands = [[sys.executable, "-m", "tests.rewording", *flag] for flag in ([], ["--garble"])]
    runs = [subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE) for command in commands]
    plain, reworded = (json.loads(run.communicate()[0]) for run in runs)
    refused = [name for name, outcome in plain.items() if "refused" in outcome]
    assert refused == ["glm, a rare term", "glm, a code", "glm, free text with gaps"]
    for name in refused:
        assert plain[name].pop("said") != reworded[name].pop("said")
    for name, outcome in plain.items():
        assert reworded[name] == outcome, name


@pytest.mark.parametrize("reading", ["'constant' in said", "said == 'it is constant throughout'"])
def test_garbling_breaks_code_that_reads_a_sentence(reading):
    source = f"said = 'it is constant throughout'\nfound = {reading}"
    plain, reworded = {}, {}
    exec(source, plain)
    exec(garbled(source, "example.py"), reworded)
    assert (plain["found"], reworded["found"]) == (True, False)


def is_sentence(node):
    if isinstance(node, ast.Call) and node.args and ast.unparse(node.func) == "str":
        node = node.args[0]
    return isinstance(node, ast.Name | ast.Attribute) and SENTENCE.search(ast.unparse(node).rpartition(".")[2])


def is_phrase(node):
    return isinstance(node, ast.JoinedStr) or (isinstance(node, ast.Constant) and isinstance(node.value, str))


def searches_of_sentences(source):
    """This reaches the code that the studies above do not run, such as a deployed site's."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Compare) and isinstance(node.ops[0], ast.In | ast.NotIn):
            if is_phrase(node.left) and is_sentence(node.comparators[0]):
                yield ast.unparse(node)
        elif isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr in SEARCHES:
            operands = [node.func.value, *node.args]
            if any(map(is_sentence, operands)):
                yield ast.unparse(node)


@pytest.mark.slow
def test_no_code_searches_a_message():
    example = "a = 'lost' in str(error); b = reply.error.reason.startswith('Its'); c = re.search('x', warning)"
    assert len(list(searches_of_sentences(example))) == 3
    sources = {path.relative_to(ROOT).as_posix(): path.read_text("utf-8") for path in (ROOT / "hedgerow").rglob("*.py")}
    searching = {name for name, source in sources.items() if any(searches_of_sentences(source))}
    assert searching <= EXEMPT
