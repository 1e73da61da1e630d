"""Successive workers share nothing but their imports, and end with their service. Each test is a process."""

import json
import subprocess
import sys

import psutil
import pytest

from tests.deployment.harness import has_ended, wait_for

pytestmark = pytest.mark.slow

START = """
import json, os, random, sys, time
import numpy as np
from hedgerow.engines.workers import WorkerDied, Workers
from hedgerow.exchange.masks import new_secret

def handle(frames):
    return [json.dumps(eval(frames[0])).encode()]

seen = []
np.random.seed(0), random.seed(0), new_secret()
workers = Workers(handle)

def ask(code):
    return json.loads(workers.ask([code.encode()])[0])
"""


def output_of(script, **options):
    return json.loads(subprocess.check_output([sys.executable, "-c", START + script], timeout=300, **options))


def test_no_key_random_state_or_memory_passes_between_workers_and_a_death_is_one_workers():
    first, again, died, second, third, fourth = output_of("""
draw = "[new_secret().hex(), np.random.random(), random.random(), os.getpid(), seen.append(1) or len(seen)]"
answers = [ask(draw), ask(draw)]
try:
    answers.append(ask("os.kill(os.getpid(), 9)"))
except WorkerDied:
    answers.append("died")
answers.append(ask(draw))
workers.dismiss()
answers.append(ask(draw))
os.kill(answers[-1][3], 9)  # while it is idle, which costs no answer
while os.path.exists(f"/proc/{answers[-1][3]}"):
    time.sleep(0.01)
print(json.dumps([*answers, ask(draw)]))
""")
    assert (again[3:], died) == ([first[3], 2], "died")
    assert [len(set(drawn)) for drawn in zip(first, second, third, fourth, strict=True)] == [4, 4, 4, 4, 1]


def test_pytorch_computes_on_threads_in_a_worker_and_the_template_has_none():
    draws, threads = output_of("""
work = "(t := __import__('torch')).set_num_threads(2) or (t.rand(600, 600) @ t.rand(600, 600)).sum().item()"
print(json.dumps([[ask(work), ask(work)], len(os.listdir(f"/proc/{workers.pid}/task"))]))
""")
    assert (len(set(draws)), threads) == (2, 1)


def test_a_worker_dies_with_its_service():
    script = START + "ask('print(os.getpid(), flush=True) or time.sleep(600)')"
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as service:
        worker = psutil.Process(int(service.stdout.readline()))
        template = worker.parent()
        service.kill()
    wait_for(lambda: has_ended(worker) and has_ended(template), "the worker to end")
