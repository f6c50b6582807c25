"""Inputs on the web, and on fsspec's other file systems."""

import base64
import gzip
import http.server
import socket
import sys
from dataclasses import dataclass, field

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import overhand
from overhand import Pairs
from overhand_core import retry
from overhand_core.files.filesystem import web
from overhand_core.files.path_map import PathMap
from overhand_master.server.store import Store
from support.jobs import Paths
from support.tools import contents, python
from support.web import serving

TEXT = b"1\n2\n"


@dataclass
class Site:
    """It has no HEAD and no ranges. A path gives its answers in turn, and then repeats the last."""

    url: str = ""
    answers: dict = field(default_factory=dict)
    requests: list = field(default_factory=list)

    def add(self, path, body=TEXT, status=200, **headers):
        self.answers.setdefault(path, []).append((status, headers, body))
        return self.url + path


@pytest.fixture
def site():
    site = Site()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            site.requests.append(self.headers)
            answers = site.answers.get(self.path, [(404, {}, b"9\n")])
            status, headers, body = answers.pop(0) if len(answers) > 1 else answers[0]
            self.send_response_only(status)
            for name, value in headers.items():
                self.send_header(name.replace("_", "-"), value)
            self.end_headers()
            self.wfile.write(body)

    with serving(Handler) as port:
        site.url = f"http://127.0.0.1:{port}"
        yield site


def run(given, **options):
    return list(overhand.run(Paths(), given, inline=True, **options))


@pytest.mark.parametrize(
    ("path", "body", "headers"),
    [
        ("/a.txt", TEXT, {"Content_Length": 4}),
        ("/no-length", TEXT, {}),
        ("/a.txt", gzip.compress(TEXT), {"Content_Encoding": "gzip"}),
        ("/a.txt.gz", gzip.compress(TEXT), {}),
        ("/a.txt.gz", gzip.compress(TEXT), {"Content_Encoding": "gzip"}),
        ("/a.txt.gz?v=[1]*&sig=a%2Fb%3D", gzip.compress(TEXT), {}),
        ("/a%20b?name=a.gz", TEXT, {}),
        ("/..%2F..%2F..", TEXT, {}),
        (f"/{'long' * 100}.gz", gzip.compress(TEXT), {}),
        ("/api/", TEXT, {}),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_a_file_however_it_is_served(site, path, body, headers):
    url = site.add(path, body, **headers)
    name = url.partition("?")[0]
    assert run(url, split_size=2) == [(name, 1), (name, 2)]
    assert len(site.requests) == 1


def test_a_redirect_an_outage_and_a_broken_connection(site):
    site.add("/real?sig=a%2Fb", status=503)
    site.add("/real?sig=a%2Fb", b"7\n", Content_Length=100)
    site.add("/real?sig=a%2Fb")
    url = site.add("/latest", b"", 302, Location="/real?sig=a%2Fb")
    assert run(url) == [(url, 1), (url, 2)]


def test_each_job_sees_the_file_as_it_is_then(site):
    url = site.add("/a", b"1\n")
    site.add("/a", b"2\n")
    assert [run(url), run(url)] == [[(url, 1)], [(url, 2)]]


def test_urls_that_differ_only_in_their_queries_have_names_of_their_own(site):
    first, second = site.add("/get?page=1", b"1\n"), site.add("/get?page=2", b"2\n")
    name = f"{site.url}/get"
    assert run([first, second, first]) == [(name, 1), (name, 1), (f"{name}#2", 2)]


def test_parquet(site, tmp_path):
    pq.write_table(pa.table({"a": [1, 2]}), tmp_path / "t")
    url = site.add("/n=1/t.parquet?download=true", (tmp_path / "t").read_bytes())
    result = overhand.run(overhand.Job(), url, input_format=overhand.Parquet(), inline=True)
    assert [row for _, row in result] == [{"a": 1}, {"a": 2}]


class Adds(overhand.Job):
    def map(self, _, line):
        yield self.task.input_path, int(line) + int(self.file("the base").read_text())


def test_secrets_stay_with_the_client(site, daemons):
    daemons.master()
    daemons.worker()
    url = site.add("/a?token=hunter2").replace("://", "://me:hunter3@")
    side = site.add("/the%20base?token=hunter4", b"10")
    assert [n for _, n in daemons.client.run(Adds(), url, files=[side])] == [11, 12]
    password = f"Basic {base64.b64encode(b'me:hunter3').decode()}"
    assert password in [headers["Authorization"] for headers in site.requests]
    assert b"hunter" not in b"".join(contents(daemons.folder).values())


@pytest.mark.parametrize(
    ("answer", "fact"),
    [
        ({"status": 404}, "answered 404"),
        ({"status": 403}, "answered 403"),
        ({"status": 500}, "answered 500"),
        ({"status": 206}, "answered 206"),
        ({"status": 302, "Location": "/a/?token=hunter2"}, "TooManyRedirects"),
        ({"Content_Length": 100}, "download failed"),
        ({"Content_Type": "text/html"}, "index page"),
    ],
)
def test_failures_are_named_without_secrets(site, monkeypatch, answer, fact):
    monkeypatch.setattr(web, "_PATIENCE_SECONDS", 0)
    url = site.add("/a/?token=hunter2", **answer).replace("://", "://me:hunter3@")
    with pytest.raises(overhand.UsageError, match=f"{site.url}/a/ .*{fact}") as caught:
        run(url)
    assert "hunter" not in str(caught.value)
    with pytest.raises(overhand.UsageError, match=f"side file {site.url}/a/ ") as caught:
        run(Pairs([]), files=[url])
    assert "hunter" not in str(caught.value)


def test_a_server_that_is_not_there(monkeypatch):
    monkeypatch.setattr(web, "_PATIENCE_SECONDS", 0)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(overhand.UsageError, match="Cannot connect"):
            run(f"http://127.0.0.1:{unused.getsockname()[1]}/a")


def test_another_file_system_follows_the_same_rules(tmp_path):
    root = f"memory://{tmp_path.name}"
    files = {"a": b"1\n", "b/c.gz": gzip.compress(b"2\n"), "b/.d": b"3\n"}
    fsspec.filesystem("memory").pipe({f"{root}/{name}": data for name, data in files.items()})
    assert run(root) == [(f"{root}/a", 1), (f"{root}/b/c.gz", 2)]
    assert run(f"{root}/**/*.gz") == [(f"{root}/b/c.gz", 2)]
    assert run(f"{root}/b/.d") == [(f"{root}/b/.d", 3)]
    with pytest.raises(overhand.UsageError, match="does not exist"):
        run(f"{root}/nothing")


def test_a_file_url_is_a_path_on_disk(write):
    path = write("a b", TEXT)
    assert run(path.as_uri()) == [(str(path), 1), (str(path), 2)]


@pytest.mark.parametrize(
    ("given", "fact"),
    [
        ("gs://bucket/a", "gs:// needs gcsfs"),
        ("nonesuch://a", "nonesuch:// is not supported"),
        ("memory://me:hunter2@a/b", "cannot hold a password"),
        ("zip://a::b.zip", "cannot be chained"),
    ],
)
def test_paths_that_cannot_be_read(monkeypatch, given, fact):
    monkeypatch.setitem(sys.modules, "gcsfs", None)
    with pytest.raises(overhand.UsageError, match=fact):
        run(given)


def test_only_disks_and_s3_take_output(site):
    for output in site.url, "memory://out":
        with pytest.raises(overhand.UsageError, match=f"cannot write to {output.split(':')[0]}://"):
            run(Pairs([]), output=output)
    with pytest.raises(overhand.UsageError, match="cannot write to http://"):
        Store(site.url, "cluster", 0)
    assert site.requests == []


def test_local_paths_need_no_remote_library(write):
    program = (
        "import overhand, sys; overhand.run(overhand.Job(), sys.argv[1]);"
        "print({'aiohttp', 'fsspec', 'tenacity'} & set(sys.modules))"
    )
    assert python("-c", program, write("a", TEXT)).stdout == "set()\n"


def test_the_path_map(tmp_path):
    paths = PathMap({"/data": str(tmp_path / "shared")}, is_writable=False)
    assert paths.for_reading(f"{tmp_path}/shared/a/b") == "/data/a/b"
    assert paths.for_reading(f"{tmp_path}/shared-not/a") is None
    assert paths.for_writing(f"{tmp_path}/shared/out") is None
    assert paths.for_writing("s3://bucket/out") == "s3://bucket/out"


def test_only_errors_that_may_pass_are_tried_again():
    errors = [TimeoutError(), TimeoutError(), KeyError(), TimeoutError()]

    def attempt():
        raise errors.pop(0)

    with pytest.raises(KeyError):
        retry.persist(attempt, lambda error: isinstance(error, TimeoutError), 60)
    assert len(errors) == 1
