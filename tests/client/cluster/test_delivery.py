"""Results that the cluster keeps until a client fetches them, as on Compose."""

import errno
import functools
import gc
import os
import shutil
import stat
from dataclasses import dataclass
from pathlib import Path

import pytest

import overhand
from overhand import Pairs
from overhand._cluster.link import Link
from support.daemons import Daemons
from support.jobs import Gate, Gated, WordCount
from support.tools import command, parts, wait_until


class Numbers(overhand.Job):
    skip_bad_records = 1

    def map(self, key, text):
        yield int(text), None


@pytest.fixture(scope="module")
def apart(tmp_path_factory):
    """A cluster that shares no folder with its client."""
    with Daemons(tmp_path_factory.mktemp("apart") / "daemons") as daemons:
        daemons.master("--share", daemons.folder / "nothing")
        daemons.worker()
        yield daemons


@pytest.fixture
def no_links(monkeypatch):
    """As when the store is on another machine."""

    def link(*_):
        raise OSError(errno.EXDEV, os.strerror(errno.EXDEV))

    monkeypatch.setattr(os, "link", link)


@pytest.mark.parametrize("is_downloaded", [False, True])
@pytest.mark.parametrize("has_output", [False, True])
def test_skipped_records_are_delivered(apart, out, request, has_output, is_downloaded):
    if is_downloaded:
        request.getfixturevalue("no_links")
    pairs, output = Pairs([(0, "1"), (1, "two")]), out if has_output else None
    result = apart.client.run(Numbers(), pairs, output, output_format=overhand.Records())
    assert list(result) == [(1, None)]
    assert "two" in Path(result.folder, "_skipped/records.jsonl").read_text()


class Noise(overhand.Job):
    """Makes a result too large to be fetched at once."""

    def map(self, key, value):
        yield key + 1, os.urandom(2 << 20)


@pytest.fixture
def downloads(monkeypatch, no_links):
    """The ids of the jobs whose results have been downloaded."""
    download, ids = Link.download, []
    monkeypatch.setattr(Link, "download", lambda link, job: ids.append(job) or download(link, job))
    return ids


def is_released(client, job_id):
    return client.link.outcome(job_id).is_collected


def test_a_result_is_downloaded_when_it_is_read(apart, downloads):
    result = apart.client.run(Noise(), Pairs([(0, 0)]))
    assert downloads == []
    assert not is_released(apart.client, result.id)
    assert [key for key, _ in result] == [key for key, _ in result] == [1]
    assert downloads == [result.id]
    wait_until(lambda: is_released(apart.client, result.id))


@dataclass
class Sample:
    noise: bytes


class Samples(overhand.Job):
    def map(self, key, value):
        yield key, Sample(os.urandom(2 << 20))


def test_only_the_round_of_a_loop_that_is_read_is_downloaded(apart, downloads):
    result = Pairs([(0, 0)])
    for _ in range(3):
        result = apart.client.run(Noise(), result)
    assert [key for key, _ in result] == [3]
    assert downloads == [result.id]


def test_a_result_that_stays_on_the_cluster_brings_its_classes(apart, downloads):
    samples = apart.client.run(Samples(), Pairs([(0, 0)]))
    result = apart.client.run(overhand.Job(), samples)  # This job never names the class.
    assert downloads == []
    assert [type(value) for _, value in result] == [Sample]


def test_a_result_that_is_garbage_is_released(apart, downloads):
    job_id = apart.client.run(Noise(), Pairs([(0, 0)])).id
    gc.collect()
    wait_until(lambda: is_released(apart.client, job_id))
    assert downloads == []


def test_a_result_outlives_its_client_and_cluster(daemons, downloads):
    master = daemons.master()
    daemons.worker()
    with overhand.Client(daemons.connection_file) as client:
        result = client.run(Noise(), Pairs([(0, 0)]))
    master.kill()
    assert [key for key, _ in result] == [1]


def test_a_result_feeds_another_cluster_or_an_inline_job(apart, client, downloads):
    first, second = (apart.client.run(Noise(), Pairs([(0, 0)])) for _ in range(2))
    assert [key for key, _ in client.run(Noise(), first)] == [2]
    assert [key for key, _ in overhand.run(Noise(), second, inline=True)] == [2]


def test_status_fetches_nothing(apart, out, downloads):
    handle = apart.client.submit(WordCount(), Pairs([(0, "a")]), out)
    wait_until(lambda: handle.status().state == "succeeded")
    shown = command("status", handle.id, "--cluster", apart.connection_file).stdout
    assert f"until `overhand wait {handle.id}` fetches it" in shown
    assert not out.exists()
    handle.wait()
    assert parts(out) == [["a\t1"]]


class Stopwords(overhand.Job):
    def map(self, offset, line):
        if line not in Path(self.file("stop")).read_text().split():
            yield line, 1


def test_an_emptied_upload_is_sent_again(apart, write):
    text, stop = write("text", "a\nthe\n"), write("stop", "the\n")
    for _ in range(2):
        assert dict(apart.client.run(Stopwords(), text, files=[stop])) == {"a": 1}
        for entry in filter(Path.is_file, (apart.folder / "store/cache").iterdir()):
            entry.write_bytes(b"")


@pytest.mark.parametrize("runner", ["inline", "in place", "delivered"])
def test_an_output_folder_keeps_its_permissions(apart, client, out, runner):
    group = max([os.getgid(), *os.getgroups()]) if os.getuid() else 4321
    out.mkdir()
    os.chown(out, -1, group)
    out.chmod(0o2750)
    os.setxattr(out, "user.team", b"payroll")
    run = {
        "inline": functools.partial(overhand.run, inline=True),
        "in place": client.run,
        "delivered": apart.client.run,
    }[runner]
    for _ in range(2):
        run(WordCount(), Pairs([(0, "a")]), out, overwrite=True)
        assert stat.S_IMODE(out.stat().st_mode) == 0o2750
        assert os.getxattr(out, "user.team") == b"payroll"
        assert {path.stat().st_gid for path in [out, *out.iterdir()]} == {group}


def test_a_private_output_is_private_while_it_is_written(client, tmp_path, out):
    out.mkdir(0o700)
    gate = Gate(tmp_path / "gate")
    handle = client.submit(Gated(gate), Pairs([(0, "a")]), out)
    (staging,) = tmp_path.glob(".out.overhand-*")
    mode = stat.S_IMODE(staging.stat().st_mode)
    gate.open()
    handle.wait()
    assert mode == 0o700


@dataclass
class Deletes(overhand.Job):
    doomed: Path

    def map(self, key, value):
        shutil.rmtree(self.doomed, ignore_errors=True)
        yield key, value


@pytest.mark.parametrize("reducers", [0, 1])
@pytest.mark.parametrize("inline", [False, True])
def test_an_output_whose_parent_is_deleted(client, tmp_path, inline, reducers):
    (parent := tmp_path / "parent").mkdir()
    run = functools.partial(overhand.run, inline=True) if inline else client.run
    with pytest.raises(overhand.JobFailed, match="was deleted or moved while the job ran") as error:
        run(Deletes(parent), Pairs([(0, 0)]), parent / "out", reducers=reducers)
    assert "FileNotFoundError" not in str(error.value)
    assert not parent.exists()
