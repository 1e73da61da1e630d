"""Forked workers share nothing but their imports, and end with their service. Each test has a process of its own."""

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
    first, died, second = output_of("""
draw = "[new_secret().hex(), np.random.random(), random.random(), os.getpid(), seen.append(1) or len(seen)]"
first = ask(draw)
try:
    died = ask("os.kill(os.getpid(), 9)")
except WorkerDied:
    died = "died"
print(json.dumps([first, died, ask(draw)]))
""")
    assert all(one != other for one, other in zip(first[:4], second[:4], strict=True))
    assert (first[4], died, second[4]) == (1, "died", 1)


def test_pytorch_is_imported_once_and_computes_on_threads_after_the_fork():
    loaded, draws, threads = output_of("""
work = "(t := __import__('torch')).set_num_threads(2) or (t.rand(600, 600) @ t.rand(600, 600)).sum().item()"
loaded, draws = [], []
for _ in range(3):
    loaded.append(ask("'torch' in sys.modules"))
    draws.append(ask(work))
print(json.dumps([loaded, draws, len(os.listdir(f"/proc/{workers.pid}/task"))]))
""")
    assert (loaded, len(set(draws)), threads) == ([False, True, True], 3, 1)


def test_a_module_that_starts_a_thread_is_never_imported_before_a_fork(tmp_path):
    (tmp_path / "calm.py").touch()
    (tmp_path / "busy.py").write_text(
        "import threading, time\nthreading.Thread(target=time.sleep, args=[60], daemon=True).start()"
    )
    script = """
ask("bool(__import__('calm'))"), ask("bool(__import__('busy'))")
print(json.dumps(ask("['calm' in sys.modules, 'busy' in sys.modules]")))
"""
    assert output_of(script, cwd=tmp_path) == [True, False]


def test_a_worker_dies_with_its_service():
    script = START + "ask('print(os.getpid(), flush=True) or time.sleep(600)')"
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as service:
        worker = psutil.Process(int(service.stdout.readline()))
        template = worker.parent()
        service.kill()
    wait_for(lambda: has_ended(worker) and has_ended(template), "the worker to end")
