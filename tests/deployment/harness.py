"""Machines made of namespaces, on which the tests type what a user would."""

import os
import re
import shutil
import subprocess
import sys
import time
import tomllib
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
import tomli_w

from hedgerow.engines.embedded import run_as_deployed
from hedgerow.engines.services import Service, flower_environment

PATIENCE = 400  # seconds without progress, so that a busy machine only slows the tests
HEDGEROW = (sys.executable, "-m", "hedgerow")
REPOSITORY = Path(__file__).resolve().parents[2]
# A site's noise follows from its key. With this in place of HEDGEROW, its key follows from its folder's name.
SEEDED_HEDGEROW = (
    sys.executable,
    "-c",
    """
import zlib, hedgerow.cli
from cryptography.hazmat.primitives.asymmetric import ec
from hedgerow.federation import keys

def generate(path, generate=keys.generate):
    ec.generate_private_key = lambda curve: ec.derive_private_key(2**300 + zlib.crc32(path.parent.name.encode()), curve)
    return generate(path)

keys.generate = generate
hedgerow.cli.main()
""",
)


def wait_for(condition, what, progress=lambda: 0):
    """The condition's first true value. The clock starts again whenever `progress` changes."""
    reached, since = progress(), time.monotonic()
    while not (found := condition()):
        if progress() != reached:
            reached, since = progress(), time.monotonic()
        assert time.monotonic() < since + PATIENCE, f"gave up waiting for {what}"
        time.sleep(0.05)
    return found


def has_ended(process):
    with suppress(psutil.NoSuchProcess):
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    return True


def named(process, name):
    with suppress(psutil.NoSuchProcess):
        return process.name() == name
    return False


def documented(language):
    """The blocks in this language of the coordinator's page and then of the site's."""
    pages = "".join((REPOSITORY / "docs" / name).read_text("utf-8") for name in ("deployment.md", "site.md"))
    return re.findall(rf"```{language}\n(.*?)```", pages, re.DOTALL)


def without_a_network(sites, keys):
    """Run copies of these site folders in this process. They have the same keys, and so add the same noise."""
    with TemporaryDirectory() as scratch:
        return run_as_deployed([copy_of_site(site, Path(scratch)) for site in sites], keys)


def copy_of_site(site, folder):
    config = tomllib.loads((site / "site.toml").read_text("utf-8"))
    config["policy"] = config.get("policy", {}) | {"require-approval": False}
    (copy := folder / site.name).mkdir()
    for name in ("site.key", "ca.crt"):
        shutil.copy(site / name, copy)
    (copy / "site.toml").write_text(tomli_w.dumps(config), "utf-8")
    return copy / "site.toml"


class Command(Service):
    """A running command, whose output is kept and is shown if a test fails."""

    def __init__(self, words, folder, environment):
        self.lines = []
        super().__init__(list(map(str, words)), folder, environment, self._keep)

    def _keep(self, line):
        self.lines.append(line)
        print(f"{time.strftime('%T')} [{self.process.pid}] {line}")

    @property
    def output(self):
        return "\n".join(self.lines)

    def rounds(self):
        return self.output.count("Round ")

    def says(self, pattern, times=1):
        """Wait until the output has matched."""

        def said():
            if not self.running:
                self.stop()
                assert len(re.findall(pattern, self.output)) >= times, f"ended without saying {pattern!r}"
            return len(re.findall(pattern, self.output)) >= times

        wait_for(said, pattern, self.rounds)
        return self

    def ends(self, status, pattern=""):
        """Wait for the end, which must have this status and message, and no traceback of ours."""
        wait_for(lambda: not self.running, "the command to end", self.rounds)
        self.stop()
        assert self.process.returncode == status, self.output
        assert re.search(pattern, self.output), self.output
        assert "hedgerow/cli/" not in self.output
        return self

    def descendants(self, program=""):
        """The live processes below this one that have `program` in their command line."""
        found = []
        for process in psutil.Process(self.process.pid).children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                if (words := process.cmdline()) and program in " ".join(words):
                    found.append(process)
        return found

    def held_worker(self):
        """This site's worker, suspended while the SuperNode awaits its answer."""
        (template,) = [process for process in self.descendants() if named(process, "hedgerow-forks")]
        (worker,) = wait_for(template.children, "a worker")
        worker.suspend()
        waits_in = Path(f"/proc/{template.ppid()}/wchan")  # only a worker is reached through a Unix socket
        wait_for(lambda: waits_in.read_text().startswith(("unix_stream", "sock_alloc_send")), "a message")
        return worker

    def crash(self):
        """End the command and all below it as a power cut would."""
        processes = [psutil.Process(self.process.pid), *self.descendants()]
        for act in (psutil.Process.suspend, psutil.Process.kill):
            for process in processes:
                with suppress(psutil.NoSuchProcess):
                    act(process)
        self.stop()


class Machine(ExitStack):
    """A network and a mount namespace. They have no name, and vanish with the last process in them."""

    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        self.environment = flower_environment(folder / "unused") | {"OMP_NUM_THREADS": "1"}
        self.environment["PATH"] += f"{os.pathsep}/usr/sbin"
        words = ["unshare", "--net", "--mount", "sh", "-c", "ip link set lo up && echo ready && exec sleep infinity"]
        self.pid = self.enter_context(Command(words, folder, self.environment)).says("ready").process.pid
        self.check_isolation()

    def check_isolation(self):
        """Nothing that a test sends may leave the namespaces that the tests made."""
        assert Path(f"/proc/{self.pid}/ns/net").readlink() != Path("/proc/self/ns/net").readlink()
        assert not self.shell("ip route show default; ip -6 route show default")

    def start(self, *words, **environment):
        return self.enter_context(Command([*self._enter(), *words], self.folder, self.environment | environment))

    def hedgerow(self, *words, **environment):
        return self.start(*HEDGEROW, *words, **environment)

    def shell(self, script):
        words = [*self._enter(), "sh", "-ec", script]
        return subprocess.run(words, env=self.environment, check=True, stdout=subprocess.PIPE, text=True).stdout

    def sees(self, path):
        """A path as this machine's mounts show it."""
        return Path(f"/proc/{self.pid}/root{path}")

    def _enter(self):
        return ["nsenter", f"--target={self.pid}", "--net", "--mount", f"--wd=/proc/{self.pid}/cwd"]
