"""A simulated site sees the GPUs that the command does. No GPU is needed to show that."""

import os
import subprocess

import pytest

from hedgerow.engines.launcher import own_superlink
from hedgerow.engines.services import flower_environment

PROJECT = """
[project]
name = "look"
version = "1.0.0"
[tool.flwr.app]
publisher = "test"
components = {serverapp = "look:server", clientapp = "look:client"}
"""
APP = """
import os, pathlib, time
from flwr.app import Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp

server = ServerApp()
client = ClientApp()

@server.main()
def ask(grid, context):
    while not (nodes := list(grid.get_node_ids())):
        time.sleep(0.1)
    grid.send_and_receive([Message(RecordDict(), nodes[0], "query")])

@client.query()
def look(message, context):
    pathlib.Path(os.environ["SEEN"]).write_text(os.environ["CUDA_VISIBLE_DEVICES"])
    return Message(RecordDict(), reply_to=message)
"""


@pytest.mark.flower
@pytest.mark.extended
def test_ray_leaves_the_visible_devices_as_they_are(tmp_path, monkeypatch):
    (tmp_path / "pyproject.toml").write_text(PROJECT)
    (tmp_path / "look.py").write_text(APP)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3")
    monkeypatch.setenv("SEEN", os.fspath(seen := tmp_path / "seen"))
    with own_superlink() as link:
        nodes = "num-supernodes=1 client-resources-num-cpus=1"
        command = ["flwr", "run", tmp_path, "--stream", "--federation-config", nodes]
        subprocess.run(command, env=flower_environment(link.home), check=True, timeout=600)
    assert seen.read_text() == "3"
