import json
import stat

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

import overhand
from overhand_proto import channels, connection
from overhand_proto.v1 import jobs_pb2, shuffle_pb2, workers_pb2
from overhand_proto.v1.jobs_pb2_grpc import JobsStub
from overhand_proto.v1.workers_pb2 import EnrolRequest
from overhand_proto.v1.workers_pb2_grpc import WorkersStub
from support.tools import python

SERVICES = [
    service
    for module in (jobs_pb2, workers_pb2, shuffle_pb2, health_pb2)
    for service in module.DESCRIPTOR.services_by_name.values()
]
METHODS = [
    f"/{service.full_name}/{method.name}" for service in SERVICES for method in service.methods
]


@pytest.fixture(scope="module")
def master(cluster):
    return connection.read(cluster.connection_file)


@pytest.fixture(scope="module")
def open_channel(client, master):
    with channels.blocking_channel(master) as to_master:
        keys = WorkersStub(to_master).Enrol(EnrolRequest(), metadata=master.metadata)
        trust = grpc.ssl_channel_credentials(keys.certificate.encode())
        name = [("grpc.ssl_target_name_override", channels.WORKER), ("grpc.enable_http_proxy", 0)]
        with grpc.secure_channel(client.workers()[0].address, trust, name) as to_worker:
            yield lambda method: to_worker if "Shuffle" in method else to_master


def status_of(channel, method, metadata):
    call = channel.stream_stream(method)(iter([b""]), metadata=metadata, timeout=30)
    try:
        next(call, None)
    except grpc.RpcError as error:
        return error.code()
    call.cancel()
    return grpc.StatusCode.OK


@pytest.mark.parametrize("method", METHODS)
def test_every_call_needs_the_token(open_channel, master, method):
    for metadata in ([], [("authorization", "Bearer wrong")], [("authorization", "Bearer ")]):
        assert status_of(open_channel(method), method, metadata) is grpc.StatusCode.UNAUTHENTICATED
    admitted = status_of(open_channel(method), method, master.metadata)
    assert admitted.name not in ("UNAUTHENTICATED", "UNAVAILABLE", "UNKNOWN")
    assert admitted.name != "UNIMPLEMENTED" or "Health" in method


def test_nothing_is_served_without_tls(client, master):
    for address in (master.address, client.workers()[0].address):
        with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
            assert status_of(channel, METHODS[0], master.metadata) is grpc.StatusCode.UNAVAILABLE


def test_health(open_channel, master):
    stub = health_pb2_grpc.HealthStub(open_channel("Health"))
    answer = stub.Check(health_pb2.HealthCheckRequest(), metadata=master.metadata)
    assert answer.status == answer.SERVING


def test_uploads_stay_in_the_store(open_channel, master):
    chunks = iter([jobs_pb2.UploadChunk(name="cache/../../escaped")])
    with pytest.raises(grpc.RpcError, match="not a name in the store"):
        JobsStub(open_channel("Jobs")).Upload(chunks, metadata=master.metadata)


def test_the_state_folder_is_private_and_listens_on_loopback(daemons):
    daemons.master()
    daemons.worker()
    for name in ("cluster.json", "identity.json", "journal.sqlite", "journal.sqlite-wal", "store"):
        assert stat.S_IMODE((daemons.folder / name).stat().st_mode) in (0o600, 0o700)
    details = connection.read(daemons.connection_file)
    assert details.address.startswith("127.0.0.1:")
    assert daemons.client.workers()[0].address.startswith("127.0.0.1:")
    assert details.token not in daemons.log + repr(details)


def test_a_wrong_token_is_named(cluster, tmp_path):
    wrong = tmp_path / "wrong.json"
    wrong.write_text(json.dumps(json.loads(cluster.connection_file.read_text()) | {"token": "x"}))
    with pytest.raises(overhand.ClusterError, match="refused the token"):
        overhand.Client(wrong)
    worker = python("-m", "overhand_worker", "--cluster", wrong, "--scratch", tmp_path / "scratch")
    assert (worker.returncode, worker.stderr.count("\n")) == (1, 1)
    assert "refused the token" in worker.stderr
    assert list((tmp_path / "scratch").iterdir()) == []


def test_another_clusters_master_is_not_given_the_token(daemons, master, tmp_path):
    daemons.master()
    mixed = json.loads(daemons.connection_file.read_text()) | {"address": master.address}
    (tmp_path / "mixed.json").write_text(json.dumps(mixed))
    with pytest.raises(overhand.ClusterError, match="another certificate"):
        overhand.Client(tmp_path / "mixed.json")
