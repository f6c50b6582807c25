"""Real containers, killed, paused, cut off and scaled down."""

import pytest

import overhand
from support.compose import COMPOSE
from support.faults import MAPS, Trial
from support.tools import command, wait_until

pytestmark = pytest.mark.timeout(900)


@pytest.fixture
def client(project):
    project.scale(3)
    with overhand.Client(project.cluster) as client:
        yield client


@pytest.fixture
def trial(project, client, tmp_path):
    trial = Trial(tmp_path, project.data / tmp_path.name, f"/data/{tmp_path.name}")
    trial.start(client, "reduce", held=3)
    return trial


def test_docker_kill(project, trial):
    (master,), worker = project.containers("master"), project.containers("worker")[0]
    worker.kill()
    master.kill()
    master.wait()
    master.start()
    trial.finish()


def test_docker_pause(project, client, trial):
    worker = project.containers("worker")[0]
    worker.pause()
    trial.finish()
    worker.unpause()
    wait_until(lambda: len(client.workers()) == 3)
    of_jobs = "find /scratch -name packages -prune -o -type f -print"
    wait_until(lambda: worker.exec_run(of_jobs).output == b"")


def test_network_disconnect(project, client, trial):
    worker = project.containers("worker")[0]
    network = project.engine.networks.get(f"{project.name}_default")
    network.disconnect(worker)
    trial.finish()
    network.connect(worker)
    wait_until(lambda: len(client.workers()) == 3)


def test_workers_read_each_others_buckets_in_place(project, trial):
    worker = project.containers("worker")[0]
    linked_by_both_others = "find /scratch -name buckets-* -links 3"
    wait_until(lambda: len(worker.exec_run(linked_by_both_others).output.split()) == MAPS)
    trial.finish()


def test_scaling_down(project, client, trial, capsys):
    scaled = command("scale", 1, "--cluster", project.cluster, PATH=COMPOSE.parent)
    assert (scaled.returncode, len(client.workers())) == (0, 1), scaled.stderr
    trial.finish()
    assert capsys.readouterr().out.count("map") == MAPS
