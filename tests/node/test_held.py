"""What a deployed site holds in memory from one message to the next saves time, and changes nothing else."""

from dataclasses import replace

import pytest

from hedgerow.engines import embedded
from hedgerow.errors import RunFailed
from hedgerow.exchange.protocol import Hello
from hedgerow.messages import from_content
from hedgerow.node import deployed
from hedgerow.storage.records import unpack
from tests.support import QUICK, patients, shares, site_configs

KEYS = QUICK | {"target": "y", "masking": True}


@pytest.mark.slow
def test_a_site_reads_its_file_once_and_gives_the_model_of_one_that_restarts_at_each_message(
    tmp_path, monkeypatch, wire
):
    reads, load_table = [], deployed.load_table
    monkeypatch.setattr(deployed, "load_table", lambda *given, **named: reads.append(1) or load_table(*given, **named))

    def trained(name):
        (folder := tmp_path / name).mkdir()
        return embedded.run_as_deployed(site_configs(folder, shares(patients(120))), KEYS)

    held = trained("held")
    assert len(reads) == 3
    assert not any(tmp_path in path.parents for path in deployed._HELD)
    wire(lambda message, context, answer: deployed._HELD.clear() or answer(message, context))
    restarted = trained("restarted")
    assert (restarted.model.model_id, restarted.metrics["scores"]) == (held.model.model_id, held.metrics["scores"])


def test_a_file_that_changes_in_the_middle_of_a_run_is_still_noticed(tmp_path, wire):
    def edit(message, context, answer):
        parts = from_content(message.content)
        if "turn" in parts and unpack(parts["turn"]).serial == 5:
            patients(40, seed=5).to_csv(tmp_path / "b/data.csv", index=False)
        return answer(message, context)

    wire(edit)
    with pytest.raises(RunFailed, match="changed during the run"):
        embedded.run_as_deployed(site_configs(tmp_path, shares(patients(120))), KEYS)


@pytest.mark.privacy
@pytest.mark.parametrize("change", ["", "journal", "session", "setting", "site.toml", "file", "failure"])
def test_nothing_is_taken_up_unless_the_message_goes_on_from_the_last(tmp_path, change):
    (config,) = site_configs(tmp_path, [patients(5)])
    hello, keys = Hello("run", "session", 3, (), "", {}), {"target": "y"}
    first = deployed.DeployedSite(config, keys, hello)
    first.memo["rows"] = "kept"
    first.hold("stamp")
    if change == "site.toml":
        config.write_text(f"{config.read_text()}min-rows = 2\n")
    elif change == "file":
        patients(6).to_csv(first.file, index=False)
    elif change == "failure":
        deployed.DeployedSite(config, keys, hello)
    hello = replace(hello, session="other") if change == "session" else hello
    second = deployed.DeployedSite(config, keys | {"seed": 1} if change == "setting" else keys, hello)
    second.go_on_from("other" if change == "journal" else "stamp")
    assert second.memo == ({} if change else {"rows": "kept"})
