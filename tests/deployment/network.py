"""A coordinator and its sites, each in its own network namespace, under the documented firewall rules."""

import json
import re

import numpy as np
import pandas as pd
import tomli_w

from hedgerow import load
from tests.deployment.harness import SEEDED_HEDGEROW, Machine, documented, without_a_network
from tests.support import QUICK

HUB = "198.51.100.1"
SHORT = QUICK | {"rounds": 3}


class Network:
    """The page's steps 1 to 4. Each site's work folder is a small disk of its own."""

    def __init__(self, stack, folder, files, *site_options):
        self.folder, self.files, self.site_options = folder, files, site_options
        self.hub = stack.enter_context(Machine(folder))
        self.machines = {name: stack.enter_context(Machine(folder)) for name in files}
        self.hub.shell("ip link add name switch type bridge; ip link set switch up")
        self.hub.shell(f"ip address add {HUB}/24 dev switch")
        self.hub.hedgerow("federation", "create", "hub", "--address", HUB).ends(0)
        addresses = {name: f"198.51.100.{11 + place}" for place, name in enumerate(files)}
        for name, machine in self.machines.items():
            self.hub.shell(f"ip link add name {name} type veth peer name uplink netns {machine.pid}")
            self.hub.shell(f"ip link set dev {name} master switch up")
            machine.shell(f"ip address add {addresses[name]}/24 dev uplink; ip link set uplink up")
        for name, creation in {name: self._creation(name, name) for name in files}.items():
            creation.ends(0)
            self.machines[name].shell(f"mount -t tmpfs -o size=32m work {name}/work")
        self.hub.hedgerow("federation", "admit", "hub", *(f"{name}/{name}.pub" for name in files)).ends(0)
        operator = '{ "root", "nobody" }'  # started by root, nginx works as nobody
        coordinator_rules, site_rules = (rules.replace('"hedgerow"', operator) for rules in documented("nft"))
        coordinator_rules = re.sub("(?<=define sites = { )[^}]*", ", ".join(addresses.values()), coordinator_rules)
        self.hub.shell(f"nft -f - <<'END'\n{coordinator_rules}END")
        for machine in self.machines.values():
            machine.shell(f"nft -f - <<'END'\n{site_rules}END")
        for machine in (self.hub, *self.machines.values()):
            machine.check_isolation()
        self.sites = {name: self.start_site(name) for name in files}
        self.start_coordinator()

    def create_site(self, name, machine="cleveland", authority="hub/ca.crt"):
        self._creation(name, machine, authority).ends(0)
        return f"{name}/{name}.pub"

    def _creation(self, name, machine, authority="hub/ca.crt"):
        options = ["--name", name, "--data", self.files[machine], "--server", HUB, "--ca", authority]
        return self.machines[machine].start(*SEEDED_HEDGEROW, "site", "create", name, *options, *self.site_options)

    def start_site(self, name, **environment):
        return (self.machines.get(name) or self.machines["cleveland"]).hedgerow("site", "start", name, **environment)

    def start_stock_supernode(self, name):
        """Flower's own command, in place of a site's service that has been stopped."""
        node = self.folder / name / "node.toml"
        node.write_text(tomli_w.dumps({"site": str(node.with_name("site.toml"))}), "utf-8")
        words = ["--superlink", f"{HUB}:8443", "--root-certificates", f"{name}/ca.crt", "--node-config", node]
        words += ["--auth-supernode-private-key", f"{name}/site.key"]
        return self.machines[name].start("flower-supernode", *words, FLWR_HOME=str(node.with_name("stock")))

    def restart_site(self, name, **environment):
        self.sites[name].stop()
        self.sites[name] = self.start_site(name, **environment).says("is connected")

    def start_coordinator(self):
        self.coordinator = self.hub.hedgerow("federation", "start", "hub").says("is open")

    def listing(self):
        return self.hub.hedgerow("federation", "list", "hub").ends(0).lines

    def train(self, *options, out="run", keys=None):
        words = ["--federation", "hub", "--target", "disease", "--set", "masking=true", "--out", out, *options]
        words += [f"--set={key}={value}" for key, value in (keys or {}).items()]
        return self.hub.hedgerow("train", *words)

    def site(self, command, name, *words):
        """The output of a command that a site's person types."""
        return self.machines[name].hedgerow("site", command, name, *words).ends(0).output

    def crash_site(self, name):
        """Not during an upload, for which Flower would wait three minutes."""
        self.sites[name].held_worker()
        self.sites[name].crash()

    def work(self, name):
        return self.machines[name].sees(self.folder / name / "work")


def assert_as_unbroken(network, out, keys):
    """The coordinator and every site hold the model that the same sites give in one process."""
    sites = [network.folder / name for name in network.files]
    expected = without_a_network(sites, keys | {"target": "disease", "masking": True}).model
    rows = pd.read_csv(network.files["cleveland"])
    run_name = json.loads((network.folder / out / "metrics.json").read_text("utf-8"))["run"]
    for folder in (network.folder / out, *(network.work(name) / "runs" / run_name for name in network.files)):
        found = load(folder).probabilities(rows)["disease"]
        np.testing.assert_allclose(found, expected.probabilities(rows)["disease"], atol=1e-9)
    assert not (network.folder / f"{out}.unfinished").exists()
