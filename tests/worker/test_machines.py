"""Workers on machines of their own: network namespaces that cannot see each other's files."""

import os
import secrets
import shutil
import subprocess
import sys
from contextlib import ExitStack

import pytest

from support.jobs import Hosts
from support.s3 import Place, Server
from support.tools import python, wait_until

SUBNET = "198.51.100"  # set aside for examples, and routed nowhere


def ip(arguments):
    subprocess.run(["ip", *arguments.split()], check=True, capture_output=True)


@pytest.fixture(scope="module")
def network():
    """Two namespaces on a bridge with this one. Gives a function for commands that run in them."""
    name = f"oh{secrets.token_hex(3)}"
    if (
        not shutil.which("ip")
        or subprocess.run(["ip", "link", "add", name, "type", "bridge"]).returncode
    ):
        pytest.skip("making network namespaces needs root and iproute2")
    with ExitStack() as undo:
        undo.callback(ip, f"link delete {name}")
        ip(f"address add {SUBNET}.1/24 dev {name}")
        ip(f"link set {name} up")
        if shutil.which("iptables"):  # Docker has the host drop what crosses other bridges.
            rule = ["FORWARD", "-i", name, "-o", name, "-j", "ACCEPT"]
            if subprocess.run(["iptables", "-I", *rule]).returncode == 0:
                undo.callback(subprocess.run, ["iptables", "-D", *rule])
        for host in (2, 3):
            ip(f"netns add {name}{host}")
            undo.callback(ip, f"netns delete {name}{host}")
            ip(f"link add {name}v{host} type veth peer name eth0 netns {name}{host}")
            ip(f"link set {name}v{host} master {name} up")
            for setting in (
                f"address add {SUBNET}.{host}/24 dev eth0",
                "link set eth0 up",
                "link set lo up",
            ):
                ip(f"-n {name}{host} {setting}")

        def worker_on(host, connection_file, hidden):
            script = (
                'hostname "$0"; copy=$(cat "$1"); mount -t tmpfs none "$2"; '
                'printf %s "$copy" > "$2/cluster.json"; shift 2; exec "$@"'
            )
            machine = [
                "ip",
                "netns",
                "exec",
                f"{name}{host}",
                "unshare",
                "--uts",
                "sh",
                "-c",
                script,
            ]
            return [
                *machine,
                f"host{host}",
                connection_file,
                hidden,
                sys.executable,
                "-m",
                "overhand_worker",
            ]

        yield worker_on


def join(daemons, network, host, tmp_path, *options):
    program = network(host, daemons.connection_file, tmp_path)
    place = "--cluster", tmp_path / "cluster.json", "--scratch", tmp_path, "--slots", 1
    return daemons.start(None, *place, *options, program=program)


def test_two_machines_with_s3_as_the_store(
    network, daemons, write, tmp_path, tmp_path_factory, monkeypatch
):
    with Server(tmp_path_factory.mktemp("s3"), f"{SUBNET}.1") as server:
        for name, value in server.variables().items():
            monkeypatch.setenv(name, value)
        daemons.master("--listen", f"{SUBNET}.1:0", "--store", Place(server).url)
        join(daemons, network, 2, tmp_path)
        join(
            daemons, network, 3, tmp_path, "--listen", "0.0.0.0:7000", "--advertise", f"{SUBNET}.3"
        )
        wait_until(lambda: len(daemons.client.workers()) == 2)
        result = daemons.client.run(Hosts(), write("t", "x\n" * 300), split_size=50, reducers=4)
        assert {("host2", "host3"), ("host3", "host2")} <= set(result)
        assert "cannot reach" not in daemons.log

        join(daemons, network, 3, tmp_path, "--advertise", "127.0.0.1")
        wait_until(lambda: "other workers cannot reach this one at 127.0.0.1" in daemons.log)


def test_a_worker_that_cannot_see_the_store_is_told(network, daemons, tmp_path):
    daemons.master("--listen", f"{SUBNET}.1:0")
    assert join(daemons, network, 2, tmp_path).wait() == 1
    assert "cannot read the cluster's store" in daemons.log


@pytest.mark.parametrize(
    "start", ["from overhand_worker.cli import main; main()", "import overhand; overhand.Client()"]
)
def test_another_version_is_refused(cluster, start, tmp_path):
    code = f"import overhand_core; overhand_core.VERSION = '0.0.1'; {start}"
    options = "--cluster", cluster.connection_file, "--scratch", tmp_path
    finished = python("-c", code, *options, OVERHAND_CLUSTER=cluster.connection_file)
    assert finished.returncode == 1
    assert "is Overhand 0.0.1" in finished.stderr and "same version" in finished.stderr
    assert os.listdir(tmp_path) == []
