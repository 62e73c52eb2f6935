import os
import socket
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

from tensorsh.diagnosis.checkpoints import cluster

COMMANDS = [
    ("ls", "--stats", "--json", "a.safetensors"),
    ("diff", "--json", "a.safetensors", "b.npz"),
]


@pytest.fixture(scope="module")
def client():
    from distributed import Client, LocalCluster

    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as local,
        Client(local, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture(autouse=True)
def _files(_in_an_empty_folder):
    random = np.random.default_rng(0)
    first = {f"w{n}": random.normal(size=(50, n + 1)).astype("f4") for n in range(12)}
    save_file(first, "a.safetensors")
    np.savez_compressed("b.npz", **first | {"w1": first["w1"].astype("f2"), "w2": -first["w2"]})


def on_cluster(command, client, *arguments):
    return command(*arguments, "--cluster", client.scheduler.address)


@pytest.mark.parametrize("arguments", COMMANDS)
def test_results_are_identical(command, client, arguments):
    assert on_cluster(command, client, *arguments)[:2] == command(*arguments)[:2]


def test_a_worker_that_dies_in_a_job(command, client):
    def plant(marker):
        from tensorsh.files.entry import Dense

        def read(self, original=Dense.read):
            if self.name == "w2" and not os.path.exists(marker):
                Path(marker).touch()
                os._exit(1)
            return original(self)

        Dense.read = read

    client.run(plant, os.path.abspath("died"))
    assert on_cluster(command, client, *COMMANDS[1])[:2] == command(*COMMANDS[1])[:2]
    assert Path("died").exists()


def test_a_fault_on_a_worker_is_reported(command, client):
    np.savez("c.npz", a=np.zeros(100_000))
    data = bytearray(Path("c.npz").read_bytes())
    data[700_000] ^= 1  # Past what reading the header buffers.
    Path("c.npz").write_bytes(data)
    ended = on_cluster(command, client, "ls", "--stats", "c.npz")
    assert (ended.status, "on the cluster: c.npz is damaged" in ended.err) == (2, True)


def test_a_cluster_with_no_workers(command, monkeypatch):
    from distributed import LocalCluster

    monkeypatch.setattr(cluster, "WORKERLESS_SECONDS", 0.1)
    with LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0") as empty:
        ended = command(*COMMANDS[0], "--cluster", empty.scheduler_address)
    assert (ended.status, "no worker" in ended.err) == (2, True)


def test_no_scheduler(command, monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 0.2)
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{held.getsockname()[1]}"
        ended = command(*COMMANDS[0], "--cluster", address)
        assert (ended.status, "cannot reach" in ended.err) == (2, True)
        monkeypatch.setitem(sys.modules, "distributed", None)
        assert "pip install distributed" in command(*COMMANDS[0], "--cluster", address).err
