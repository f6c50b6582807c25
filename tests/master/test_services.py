"""The master's services, called as a program without Overhand's client would call them."""

import asyncio
import json
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import grpc
import pytest
from google.protobuf.empty_pb2 import Empty
from msgspec import msgpack

import overhand
from overhand_master.server import jobs_service
from overhand_proto import channels, connection
from overhand_proto.v1 import jobs_pb2, plan_pb2, workers_pb2
from overhand_proto.v1.jobs_pb2_grpc import JobsStub
from overhand_proto.v1.workers_pb2_grpc import WorkersStub
from support.daemons import Daemons
from support.jobs import WordCount
from support.tools import python, wait_until


@pytest.fixture(scope="module")
def idle(tmp_path_factory):
    """A master without workers, whose jobs therefore stay pending."""
    with Daemons(tmp_path_factory.mktemp("services") / "daemons") as daemons:
        daemons.master()
        master = connection.read(daemons.connection_file)
        with channels.blocking_channel(master) as channel:
            yield SimpleNamespace(
                daemons=daemons,
                jobs=JobsStub(channel),
                workers=WorkersStub(channel),
                options={"metadata": master.metadata, "timeout": 60},
            )


def stage(**changes):
    fields = {
        "phase": "PHASE_MAP",
        "steps": [0],
        "inputs": [{"files": {"stop": 1}}],
        "outputs": [{"parts": {"is_output": True}}],
    }
    return fields | changes


STEP = {"name": "step", "origin": "STEP_ORIGIN_JOB", "settings": '{"max_attempts": 1}'}


def spec(**changes):
    fields = {
        "id": "0badc0de",
        "name": "by hand",
        "steps": [STEP],
        "stages": [stage()],
        "files": msgpack.encode([{"path": "/in", "name": "in", "size": 1}]),
        "published": [{}],
        "output": {"is_in_store": True},
        "bundle": "/code",
    }
    return plan_pb2.JobSpec(**fields | changes)


@pytest.mark.parametrize(
    ("changes", "problem"),
    [
        ({"id": "../up"}, "its id"),
        ({"stages": []}, "stages"),
        ({"steps": [STEP | {"settings": '{"max_attempts": 0}'}]}, "allows no attempt"),
        ({"stages": [stage(phase=0)]}, "not a Phase"),
        ({"stages": [stage(outputs=[{}])]}, "Target.kind is not set"),
        ({"stages": [stage(inputs=[{"parts": {"stage": 0}}])]}, "stage 0 reads"),
        ({"files": b""}, "lacks files"),
        ({"files": b"\x91\x01"}, "is malformed"),
        (
            {"files": msgpack.encode([{"path": "in", "name": "in", "size": 1}])},
            "'in' is not a full path",
        ),
        ({"output": {"path": "out"}}, "'out' is not a full path"),
        ({"output": {"path": "/a\0b"}}, "is not a full path"),
        ({"output": {}}, "'' is not a full path"),
        ({"bundle": ""}, "'' is not a full path"),
    ],
)
def test_a_malformed_job_is_refused(idle, changes, problem):
    with pytest.raises(grpc.RpcError) as refusal:
        idle.jobs.Submit(request := spec(**changes), **idle.options)
    assert refusal.value.code() is grpc.StatusCode.INVALID_ARGUMENT
    assert problem in refusal.value.details()
    assert request.id not in [job.id for job in idle.daemons.client.jobs()]


def test_a_job_that_is_sent_twice_is_there_once(idle):
    calls = [idle.jobs.Submit.future(spec(id="22222222"), **idle.options) for _ in range(2)]
    assert [call.result() for call in calls] == [Empty(), Empty()]
    assert [job.id for job in idle.daemons.client.jobs()].count("22222222") == 1


def test_watching_by_a_short_id_waits_between_updates(idle):
    idle.jobs.Submit(spec(id="abcdef012345"), **idle.options)
    updates = idle.jobs.Watch(jobs_pb2.JobRequest(id="abc"), **idle.options)
    first, second, third = (next(updates).status for _ in range(3))
    assert third.seconds - first.seconds > 0.3  # by the master's own clock
    assert (second.id, second.state) == ("abcdef012345", jobs_pb2.STATE_PENDING)
    idle.jobs.Cancel(jobs_pb2.JobRequest(id="abc"), **idle.options)
    assert list(updates)[-1].status.state == jobs_pb2.STATE_CANCELLED


def test_watching_by_a_short_id_gives_the_log(cluster, client, write):
    class Loud(WordCount):
        def setup(self):
            print("hello from", self.task.phase)

    job_id = client.run(Loud(), write("text", "a\n")).id
    updates = client.link.watch(job_id[:8], 0, None)
    assert "hello from map" in "".join(entry.text for update in updates for entry in update.printed)


def test_the_loop_goes_on_while_a_job_is_converted_and_cancel_waits_for_it(monkeypatch):
    may_go_on, calls = threading.Event(), []

    async def note(argument):
        calls.append(argument)

    async def submit_and_cancel():
        master = SimpleNamespace(submit=note, cancel=calls.append, store=Mock())
        service = jobs_service.JobsService(master, None, (), None)
        submitting = asyncio.create_task(service.Submit(spec(), None))
        cancelling = asyncio.create_task(service.Cancel(jobs_pb2.JobRequest(id=spec().id), None))
        for _ in range(10):
            await asyncio.sleep(0)
        may_go_on.set()
        await asyncio.gather(submitting, cancelling)

    monkeypatch.setattr(jobs_service, "_spec_of", lambda _: may_go_on.wait(10) and "converted")
    asyncio.run(submit_and_cancel())
    assert calls == ["converted", spec().id]


@pytest.mark.parametrize("first", [{}, {"leaving": {}}, {"hello": {"worker": "no slots"}}])
def test_a_worker_must_start_with_hello(idle, first):
    batch = workers_pb2.FromWorkerBatch(messages=[first])
    with pytest.raises(grpc.RpcError, match="starts with a Hello"):
        list(idle.workers.Attach(iter([batch]), **idle.options))


def test_the_example_of_the_protocol_lists_jobs(idle, write):
    idle.jobs.Submit(spec(id="33333333"), **idle.options)
    page = (Path(__file__).parents[2] / "docs/protocol.md").read_text()
    program = write("example.py", re.search(r"```py\n(.*?)```", page, re.DOTALL)[1])
    listed = python(program, idle.daemons.connection_file).stdout
    assert "33333333 by hand STATE_PENDING\n" in listed


def test_a_master_with_another_protocol_is_named(idle, tmp_path):
    identity = json.loads((idle.daemons.folder / "identity.json").read_text())["master"]
    keys = [(identity["private_key"].encode(), identity["certificate"].encode())]
    server = grpc.server(ThreadPoolExecutor(1))
    port = server.add_secure_port("127.0.0.1:0", grpc.ssl_server_credentials(keys))
    server.start()
    file = with_port(idle.daemons.connection_file, port, tmp_path)
    try:
        with pytest.raises(overhand.ClusterError, match="protocol of another release"):
            overhand.Client(file)
        worker = python("-m", "overhand_worker", "--cluster", file, "--scratch", tmp_path / "work")
        assert "protocol of another release" in worker.stderr
    finally:
        server.stop(None)


def with_port(connection_file, port, folder):
    details = json.loads(connection_file.read_text()) | {"address": f"127.0.0.1:{port}"}
    (file := folder / "other.json").write_text(json.dumps(details))
    return file


def test_programs_get_objects_of_the_clients_own(client, write):
    result = client.run(WordCount(), write("text", "a b\n"), reducers=1)
    job, worker = client.job(result.id).status(), client.workers()[0]
    assert job == client.jobs()[-1]
    assert (job.state, job.stages[-1].phase, worker.state) == ("succeeded", "reduce", "alive")
    assert result.partitions[0].records == 2
    for public in (job, job.stages[0], worker, result.partitions[0]):
        assert type(public).__module__ == "overhand._results.status"


PARTIAL_UPLOADS = "cache/." + "?" * 16


def chunks_of(name, size, *pieces):
    return [jobs_pb2.UploadChunk(job="job", name=name, size=size, data=data) for data in pieces]


def test_an_upload_mixes_whole_files_with_files_in_pieces(idle):
    contents = {f"cache/{number:08}": [b"%d" % number] for number in range(40)}
    contents["cache/00000005"] = [b"in ", b"three ", b"pieces"]
    contents["cache/00000006"] = [b""]
    chunks = []
    for name, pieces in contents.items():
        chunks += chunks_of(name, sum(map(len, pieces)), *pieces)
    idle.jobs.Upload(iter(chunks), **idle.options)
    for name, pieces in contents.items():
        assert (idle.daemons.folder / "store" / name).read_bytes() == b"".join(pieces)


@pytest.mark.parametrize(("size", "problem"), [(9, "cut short"), (3, "longer than it said")])
def test_a_file_of_another_size_is_refused_and_those_before_it_stay(idle, size, problem):
    whole, wrong = f"cache/aaaaaaa{size}", f"cache/bbbbbbb{size}"
    chunks = chunks_of(whole, 2, b"ab") + chunks_of(wrong, size, b"ab", b"cd")
    with pytest.raises(grpc.RpcError, match=problem):
        idle.jobs.Upload(iter(chunks), **idle.options)
    store = idle.daemons.folder / "store"
    assert (store / whole).read_bytes() == b"ab"
    assert not (store / wrong).exists()
    assert not list(store.glob(PARTIAL_UPLOADS))


def test_an_upload_that_is_cancelled_within_a_file_leaves_nothing(idle):
    may_end, store = threading.Event(), idle.daemons.folder / "store"

    def chunks():
        yield from chunks_of("cache/cccccccc", 9, b"ab")
        may_end.wait()

    call = idle.jobs.Upload.future(chunks(), **idle.options)
    try:
        wait_until(lambda: list(store.glob(PARTIAL_UPLOADS)))
        call.cancel()
        wait_until(lambda: not list(store.glob(PARTIAL_UPLOADS)))
    finally:
        may_end.set()
    assert not (store / "cache/cccccccc").exists()
