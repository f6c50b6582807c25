import contextlib
import itertools
import multiprocessing
import os
import random
import signal
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import pytest

import overhand
from overhand import Pairs
from overhand._cluster.link import Link
from overhand_core.files import commit, filesystem
from overhand_core.files.commit import objects
from overhand_core.files.descriptions import Output, OutputFile
from support.jobs import Collect, Gate, Paths, WordCount
from support.s3 import CUT, DROP, KEY_ID, SECRET, proxy, refusal
from support.tools import ROOT, command, contents, wait_until


@pytest.fixture
def meddle(server, monkeypatch):
    """Sends requests, from here on, through a proxy that asks the function what to do."""
    with contextlib.ExitStack() as stack:

        def meddle(function):
            port = stack.enter_context(proxy(server, function))
            monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{port}")

        yield meddle


@pytest.fixture
def client(daemons, place):
    daemons.master("--store", f"{place.url}/store")
    daemons.first = daemons.worker()
    yield daemons.client
    state = b"".join(contents(daemons.folder).values())
    assert SECRET.encode() not in state and KEY_ID.encode() not in state


def test_over_a_thousand_objects(client, daemons, place, write, out):
    names = [f"in/{number % 7}/{number} x+y" for number in range(1100)]
    with ThreadPoolExecutor(4) as pool:
        list(
            pool.map(place.put, [*names, "in/.hidden", "in-other"], [f"{n}\n" for n in range(1102)])
        )
    daemons.worker()
    job = overhand.chain(Paths(), Collect())
    client.run(job, f"{place.url}/in", f"{place.url}/out", reducers=2)
    expected = Pairs((f"{place.url}/{name}", number) for number, name in enumerate(names))
    overhand.run(Collect(), expected, out, reducers=2, inline=True)
    assert place.contents("out/") == contents(out)
    assert place.names("store/") == ["cluster-id"]
    assert [n for _, n in client.run(Paths(), f"{place.url}/in/[12]/100? *")] == [1002, 1009, 1003]


def test_the_store_carries_uploads_and_results(client, place, write, out):
    result = client.run(WordCount(), [write("t", "a b a\n")], files=[write("side", "x")])
    client.run(overhand.Job(), result, out, output_format=overhand.Parquet())
    typed = client.run(
        overhand.Job(),
        out,
        f"{place.url}/typed",
        input_format=overhand.Parquet(),
        output_format=overhand.Records(),
    )
    assert [row for _, row in typed] == [{"key": "a", "value": 2}, {"key": "b", "value": 1}]


def test_csv_parts_are_known_to_have_a_header_or_none(client, place, out):
    pairs = Pairs([("Oban", "Tern")])
    for output in f"{place.url}/out", out:
        client.run(overhand.Job(), pairs, output, output_format=overhand.Csv())
        assert list(client.read(output)) == [["Oban", "Tern"]]
    place.put("moved/part-r-00000.csv", "port\nOban\n")
    assert list(client.read(f"{place.url}/moved")) == [{"port": "Oban"}]


def test_existing_output_is_safe(client, place):
    out = f"{place.url}/out"
    place.put("bad", "x\n")
    client.run(Collect(), Pairs([(1, 1)]), out, reducers=3)
    before = place.contents("out/")
    with pytest.raises(overhand.UsageError, match="overwrite=True"):
        client.run(Collect(), Pairs([]), out)
    with pytest.raises(overhand.UsageError, match="overlaps"):
        client.run(Collect(), f"{place.url}/o*", out, overwrite=True)
    with pytest.raises(overhand.JobFailed, match=f"{place.url}/bad:1"):
        client.run(Paths(), f"{place.url}/bad", out, overwrite=True)
    assert place.contents("out/") == before
    client.run(Paths(), f"{place.url}/bad", out, overwrite=True, skip_bad_records=1)
    assert sorted(place.names("out/")) == ["_SUCCESS", "_skipped/records.jsonl", "part-r-00000"]
    place.put("out/mine", "")
    with pytest.raises(overhand.UsageError, match="holds mine"):
        client.run(Collect(), Pairs([]), out, overwrite=True)


def test_an_overwrite_that_fails_half_way_puts_the_earlier_output_back(place):
    overhand.run(Collect(), Pairs([(1, 1)]), path := f"{place.url}/out", reducers=2, inline=True)
    before = place.contents("out/")
    output = Output(path, commit.staging_for(path, "job"), overwrite=True)
    commit.prepare(output)
    with pytest.raises(OSError, match="out/"):
        commit.publish((output, [OutputFile("part-r-00000", f"{output.staging}/lost", 1)]))
    commit.clean_up(output)
    assert place.contents("out/") == before


def replacing(place):
    """An earlier output, and a job that is ready to publish over it."""
    overhand.run(Collect(), Pairs([(1, 1)]), path := f"{place.url}/out", inline=True)
    output = Output(path, commit.staging_for(path, "job"), overwrite=True)
    commit.prepare(output)
    place.put("out/_overhand-job/won", "new")
    return output, [OutputFile("part-r-00000", f"{output.staging}/won", 3)]


@pytest.mark.parametrize(
    ("outage", "part"), [("brief", b"new"), ("of the new part", b"1\t[1]\n"), ("lasting", None)]
)
def test_an_outage_while_publishing(place, meddle, monkeypatch, outage, part):
    output, files = replacing(place)
    failures = itertools.count()

    def failing(request):
        if request.method != "PUT" or not request.path.endswith("/out/part-r-00000"):
            return None
        is_down = {
            "brief": next(failures) < 2,
            "of the new part": request.headers["x-amz-copy-source"].endswith("/won"),
            "lasting": True,
        }
        return refusal(500, "InternalError") if is_down[outage] else None

    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    meddle(failing)
    if outage != "brief":
        monkeypatch.setattr(objects, "_PATIENCE_SECONDS", 0)
    with contextlib.suppress(OSError) if part else pytest.raises(overhand.Error, match="kept in"):
        commit.publish((output, files))
    found = place.contents("out/")
    assert (found.get("part-r-00000"), "_SUCCESS" in found) == (part, bool(part))
    assert found["_overhand-job/earlier/part-r-00000"] == b"1\t[1]\n"


def test_of_two_jobs_that_publish_together_one_is_refused(place):
    output, files = replacing(place)
    place.put("out/_overhand-other/claim", "")
    before = place.contents("out/")
    with pytest.raises(overhand.UsageError, match="Another job"):
        commit.publish((output, files))
    commit.clean_up(output)
    assert place.contents("out/") == {name: before[name] for name in before if "-job" not in name}


def test_brackets_in_a_name_that_exists_are_not_a_glob(place):
    place.put("data[1]/f", "1\n")
    place.put("data1/f", "2\n")
    for given, expected in {"data[1]": 1, "data[1]/*": 1, "data[12]": 2}.items():
        result = overhand.run(Paths(), f"{place.url}/{given}", inline=True)
        assert [number for _, number in result] == [expected]


class Looks(overhand.Job):
    def map(self, name, _):
        yield self.file(name).read_text(), None


def test_a_side_file(client, place):
    place.put("lists/stop.txt", "the")
    result = client.run(Looks(), Pairs([("stop.txt", 0)]), files=[f"{place.url}/lists/stop.txt"])
    assert list(result) == [("the", None)]


@pytest.mark.parametrize(
    ("output", "fact"),
    [
        ("s3://tests/a//b", "has //"),
        ("s3://tests/./b", "has //"),
        ("s3://tests/a?versionId=1", "versionId"),
        (Path("s3://tests/a"), "not a Path"),
    ],
)
def test_outputs_that_would_end_up_elsewhere_are_refused(server, output, fact):
    with pytest.raises(overhand.UsageError, match=fact):
        overhand.run(Collect(), Pairs([]), output, inline=True)


@dataclass
class Large(overhand.Job):
    """Its first attempt stops in the middle of a multipart upload."""

    gate: Gate | None

    def reduce(self, key, values):
        rng = random.Random(0)
        for number in range(40):
            yield number, rng.randbytes(1 << 18).hex()
        if self.gate and self.task.attempt == 0:
            self.gate.wait("writing")


@pytest.mark.parametrize("blow", ["kill", "cancel", "freeze"])
def test_a_worker_struck_while_it_writes(client, daemons, place, tmp_path, out, blow):
    gate = Gate(tmp_path / "gate")
    handle = client.submit(Large(gate), Pairs([(1, 1)]), f"{place.url}/out")
    wait_until(gate.arrivals)
    assert place.unfinished_uploads()
    assert "_SUCCESS" not in place.names("out/")
    if blow == "cancel":
        handle.cancel()
    else:
        daemons.first.send_signal(signal.SIGKILL if blow == "kill" else signal.SIGSTOP)
        daemons.worker()
        handle.wait()
        overhand.run(Large(None), Pairs([(1, 1)]), out, inline=True)
        gate.open()
        daemons.first.send_signal(signal.SIGCONT)
        wait_until(lambda: not list(daemons.scratch.glob("*/*")))
    wait_until(lambda: place.contents("out/") == contents(out))
    assert place.unfinished_uploads() == []


def test_throttling_and_broken_connections(place, meddle, write, out):
    text = "".join(f"w{number % 100}\n" for number in range(100_000))
    place.put("text", text)
    throttle = refusal(503, "SlowDown")
    turns, seen, cut = itertools.cycle([None, throttle, None, DROP, None, None, None]), [], {None}

    def unreliable(request):
        fault, span = next(turns), request.headers.get("Range")
        if not fault and span not in cut:
            cut.add(span)
            fault = CUT
        seen.append((fault, request.method, request.path, span))
        return fault

    meddle(unreliable)
    options = ["-o", f"{place.url}/out", "-psplit_size=200KB", "-pmax_attempts=1", "--inline"]
    finished = command("run", ROOT / "examples/wordcount.py", f"{place.url}/text", *options)
    assert finished.returncode == 0, finished.stderr
    overhand.run(WordCount(), write("t", text), out, inline=True)
    assert place.contents("out/") == contents(out)
    assert {fault for fault, *_ in seen} == {None, throttle, DROP, CUT}
    assert all(span for _, method, path, span in seen if method == "GET" and path.endswith("/text"))
    assert [path for _, method, path, _ in seen if method == "PUT"][-1].endswith("/out/_SUCCESS")


@pytest.mark.parametrize(
    ("given", "variables", "fact"),
    [
        ("{}/nowhere", {}, "does not exist"),
        ("s3://no-such-bucket/x", {}, "does not exist"),
        ("{}/x", {"AWS_SECRET_ACCESS_KEY": "wrong"}, "refused these AWS credentials"),
        ("s3://id:hunter2@tests/x", {}, "cannot hold credentials"),
    ],
)
def test_mistakes_are_named(place, out, given, variables, fact):
    finished = command(
        "run", ROOT / "examples/wordcount.py", given.format(place.url), "-o", out, **variables
    )
    assert (finished.returncode, fact in finished.stderr) == (2, True), finished.stderr
    assert "hunter2" not in finished.stderr
    assert not os.path.exists(out)


def numbers(given, output=None, **options):
    result = overhand.run(Paths(), given, output, inline=True, **options)
    return None if output else [number for _, number in result]


def read(path):
    with filesystem.open_read(path) as file:
        return file.read()


def test_an_empty_object_does_not_hide_the_folder_of_its_name(place, meddle):
    place.put("data/a.txt", "1\n")
    place.put("empty", "")

    def beside_the_folder(request):
        """SeaweedFS itself cannot hold both."""
        return (200, b"") if request.method == "HEAD" and request.path.endswith("/data") else None

    meddle(beside_the_folder)
    assert numbers(f"{place.url}/data/") == numbers(f"{place.url}/data") == [1]
    assert numbers(f"{place.url}/empty") == []
    with pytest.raises(overhand.UsageError, match="has no files"):
        numbers(f"{place.url}/empty/")


def test_nothing_is_remembered_from_an_earlier_job(place):
    place.put("in/a", "1\n")
    assert numbers(f"{place.url}/in") == [1]
    place.put("in/a", "22\n")
    place.put("in/b", "3\n")
    assert numbers(f"{place.url}/in") == [22, 3]


def test_an_object_that_changes_under_a_job(place, meddle):
    place.put("text", "1\n")

    def change(request):
        if request.method == "GET" and request.path.endswith("/text"):
            place.put("text", "2\n")

    meddle(change)
    with pytest.raises(overhand.Error, match="text changed while the job was running"):
        numbers(f"{place.url}/text")


def test_a_small_look_is_small_and_a_long_read_takes_few_requests(place, meddle):
    place.put("text", "x" * (20 << 20))
    spans = []
    meddle(lambda request: spans.append(request.headers.get("Range")))
    with filesystem.open_read(f"{place.url}/text") as file:
        assert file.read(1) == b"x"
        assert int(spans[-1].partition("-")[2]) < 256 << 10
        assert sum(map(len, iter(lambda: file.read(64 << 10), b""))) == (20 << 20) - 1
    assert len(spans) < 12


@pytest.fixture
def keys_file(server, monkeypatch, tmp_path):
    """There are no credentials until this file is written."""
    for name in "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY":
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "keys"))
    return tmp_path / "keys"


def test_credentials_can_be_set_and_renewed(place, keys_file, monkeypatch):
    place.put("f", "1\n")
    with pytest.raises(overhand.UsageError, match="No AWS credentials"):
        numbers(f"{place.url}/f")
    profile = f"[default]\naws_access_key_id={KEY_ID}\naws_secret_access_key="
    keys_file.write_text(profile + "outdated")
    with pytest.raises(overhand.UsageError, match="refused these AWS credentials"):
        numbers(f"{place.url}/f")
    keys_file.write_text(profile + SECRET)
    assert numbers(f"{place.url}/f") == [1]
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", KEY_ID)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "outdated")
    with pytest.raises(overhand.UsageError, match="refused these AWS credentials"):
        numbers(f"{place.url}/f")


def test_a_public_bucket_needs_no_credentials(server, keys_file):
    server.api.create_bucket(Bucket="public")
    server.api.put_object(Bucket="public", Key="in/f", Body=b"7\n")
    assert numbers("s3://public/in") == numbers("s3://public/in/f") == [7]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_connects_for_itself(place):
    place.put("f", "1")
    assert read(f"{place.url}/f") == b"1"
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply(read, [f"{place.url}/f"]) == b"1"


def test_narrow_rights_are_enough(place, meddle):
    place.put("in/f", "1\n")
    listable = (f"{place.prefix}in/", f"{place.prefix}out/")

    def policy(request):
        key = request.path.removeprefix(f"/tests/{place.prefix}")
        is_denied = (
            "uploads" in request.query
            or ("list-type" in request.query and not request.query["prefix"].startswith(listable))
            or (request.method == "HEAD" and key not in place.names())
        )
        return refusal(403, "AccessDenied") if is_denied else None

    meddle(policy)
    for given in "in/", "in", "in/*", "in/f":
        numbers(f"{place.url}/{given}", f"{place.url}/out", overwrite=True)
        assert sorted(place.names("out/")) == ["_SUCCESS", "part-r-00000"]
    with pytest.raises(overhand.UsageError, match="does not exist"):
        numbers(f"{place.url}/in/missing")
    with pytest.raises(overhand.UsageError, match="refused these AWS credentials"):
        numbers(f"{place.url}/elsewhere/")


def test_many_uploads_cost_one_question_each_and_no_call_asks_them_all(
    meddle, daemons, place, write, monkeypatch
):
    asked, calls, stored = [], [], Link.stored

    def counting(link, job, sizes):
        calls.append(len(sizes))
        return stored(link, job, sizes)

    monkeypatch.setattr(Link, "stored", counting)
    meddle(lambda request: asked.append((request.method, request.query.get("prefix", ""))))
    daemons.master("--store", f"{place.url}/store")
    daemons.client.submit(Paths(), [write(f"{number}", "1\n") for number in range(210)]).cancel()
    assert (sum(calls), max(calls)) == (210, 200)
    assert len([method for method, _ in asked if method != "PUT"]) < 210 * 1.5


def not_deleted(code):
    failure = f"<Error><Key>k</Key><Code>{code}</Code><Message>No.</Message></Error>"
    return 200, f"<DeleteResult>{failure}</DeleteResult>".encode()


def test_a_key_that_cannot_be_deleted_just_now(place, meddle):
    turns = itertools.cycle([not_deleted("InternalError"), not_deleted("SlowDown"), None])
    meddle(lambda request: next(turns) if "delete" in request.query else None)
    overhand.run(Collect(), Pairs([(1, 1)]), f"{place.url}/out", inline=True)
    assert sorted(place.names("out/")) == ["_SUCCESS", "part-r-00000"]
    meddle(lambda request: not_deleted("AccessDenied") if "delete" in request.query else None)
    with pytest.raises(PermissionError):
        filesystem.remove(f"{place.url}/out")


@pytest.mark.parametrize(
    ("status", "code", "methods", "fact"),
    [
        (403, "InvalidObjectState", ["GET"], "Glacier"),
        (403, "RequestTimeTooSkewed", ["GET", "HEAD"], "clock"),
        (400, "ExpiredToken", ["GET", "HEAD"], "have expired"),
    ],
)
def test_refusals_give_their_own_cause(place, meddle, status, code, methods, fact):
    place.put("f", "1\n")
    meddle(lambda request: refusal(status, code) if request.method in methods else None)
    with pytest.raises(PermissionError, match=fact):
        read(f"{place.url}/f")


def test_the_parts_of_an_upload_are_equal(place, meddle, monkeypatch):
    monkeypatch.setenv("AWS_REQUEST_CHECKSUM_CALCULATION", "when_required")
    sizes = []
    meddle(
        lambda request: sizes.append(len(request.body)) if "partNumber" in request.query else None
    )
    with filesystem.open_write(f"{place.url}/f") as file:
        for megabytes in 17, 18, 1:
            file.write(bytes(megabytes << 20))
    assert sizes == [16 << 20, 16 << 20, 4 << 20]


def test_uploads_are_aborted_where_a_folder_is_no_prefix(place, meddle):
    for name in "ours/f", "ours-not/f":
        place.api.create_multipart_upload(Bucket="tests", Key=place.prefix + name)

    def as_minio(request):
        is_by_folder = "uploads" in request.query and request.query.get("prefix")
        return (200, b"<ListMultipartUploadsResult/>") if is_by_folder else None

    meddle(as_minio)
    filesystem.remove(f"{place.url}/ours")
    assert [upload["Key"] for upload in place.unfinished_uploads()] == [f"{place.prefix}ours-not/f"]


def test_compose_passes_on_the_settings_that_other_servers_need():
    lines = (ROOT / "docker-compose.yml").read_text().split()
    assert {"AWS_REQUEST_CHECKSUM_CALCULATION", "AWS_RESPONSE_CHECKSUM_VALIDATION"} <= set(lines)
