"""What a client makes of Docker's answers, from a stand-in engine on a socket of our own."""

import http.server
import os
import socket
import socketserver
import tempfile
import threading

import pytest

import overhand
from overhand._cluster import compose
from overhand_core import machine


@pytest.fixture
def address(monkeypatch):
    with tempfile.TemporaryDirectory() as folder:  # tmp_path can be too long for a socket.
        monkeypatch.setenv("DOCKER_HOST", f"unix://{folder}/engine.sock")
        monkeypatch.delenv("OVERHAND_CLUSTER")
        yield f"{folder}/engine.sock"


def assert_is_refused():
    with pytest.raises(overhand.ClusterError, match="(?s)Docker engine.*OVERHAND_CLUSTER=local"):
        overhand.Client()


def test_no_engine_or_a_stopped_one_means_no_cluster(address):
    assert compose.find() is None
    with socket.socket(socket.AF_UNIX) as left_behind:
        left_behind.bind(address)
    with overhand.Client() as client:
        assert client.description == "a temporary local cluster"
    with pytest.raises(overhand.ClusterError, match="Docker engine"):
        overhand.Client("compose:mine")


@pytest.mark.parametrize("status", [403, 500])
def test_an_engine_that_errs_is_not_passed_over(address, status):
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(status)

        def log_message(self, *_):
            pass

    with socketserver.UnixStreamServer(address, Handler) as engine:
        answering = threading.Thread(target=engine.handle_request, daemon=True)
        answering.start()
        assert_is_refused()
        answering.join()


def test_an_engine_that_never_answers_is_not_passed_over(address, monkeypatch):
    monkeypatch.setattr(compose, "_ENGINE_SECONDS", 0.1)
    with socket.socket(socket.AF_UNIX) as engine:
        engine.bind(address)
        engine.listen()
        assert_is_refused()


def test_an_engine_that_denies_access_is_not_passed_over(address):
    user = os.geteuid()
    with socket.socket(socket.AF_UNIX) as engine:
        engine.bind(address)
        assert compose.find() is None  # That has also imported all that is needed, as this user.
        engine.listen()
        os.chmod(address, 0)
        os.seteuid(user or 4321)  # Nothing is denied to root.
        try:
            with pytest.raises(overhand.ClusterError, match="(?s)Permission denied.*usermod"):
                compose.find()
        finally:
            os.seteuid(user)


IN_WSL = "/run/desktop/mnt/host/wsl/docker-desktop-bind-mounts/Ubuntu/39d1be74"


@pytest.mark.parametrize(
    ("source", "labelled", "expected"),
    [
        ("/home/ana/data", None, "/home/ana/data"),
        ("/host_mnt/Users/ana/data", None, "/Users/ana/data"),
        ("/run/desktop/mnt/host/c/ana/data", "C:\\ana\\data", "/mnt/c/ana/data"),
        (IN_WSL, "/home/ana/data", "/home/ana/data"),
    ],
)
def test_mounts_are_traced_to_the_users_own_paths(source, labelled, expected):
    binds = {"0/Source": "/other", "0/Target": "/other", "1/Source": labelled, "1/Target": "/data"}
    labels = {f"desktop.docker.io/binds/{name}": value for name, value in binds.items() if labelled}
    assert compose.host_path({"Source": source, "Destination": "/data"}, labels) == expected


def test_a_container_without_a_quota_is_told_its_cores(monkeypatch):
    all_cores = machine.cores()
    for share, cores in (("0.5", 1), ("1.5", min(2, all_cores)), ("9999", all_cores)):
        monkeypatch.setenv("OVERHAND_CPUS", share)
        assert machine.cores() == cores
