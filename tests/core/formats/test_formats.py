import bz2
import gzip
import io
import json
import lzma
import os
import random
import resource
import tarfile
import tracemalloc
import zipfile
import zlib
from datetime import date

import polars
import pytest
from hypothesis import given
from hypothesis import strategies as st

import overhand
from overhand import Json, JsonLines, Pairs, WholeFiles
from overhand_core import limits
from overhand_core.files import compression
from overhand_core.formats import json_array, text
from overhand_core.formats.base import Source
from support.jobs import Collect, Gate, WordCount
from support.reading import read_in_splits, written
from support.strategies import Box
from support.tools import contents, leftovers, parts, wait_until


def read(path, input_format, **options):
    return list(
        overhand.run(
            overhand.Job(), path, input_format=input_format, reducers=0, inline=True, **options
        )
    )


json_values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text('a\n\u2028é\\,]"', max_size=4),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=2), inner, max_size=3)
    ),
    max_leaves=5,
)


@given(st.lists(json_values, max_size=5), st.integers(1, 40))
def test_json_lines_read_back_at_any_split_size(values, size):
    values = [0, *values]  # A lone array would be taken for a whole document.
    data = written(JsonLines(), [(None, value) for value in values])
    assert repr([value for _, value in read_in_splits(data, JsonLines(), size)]) == repr(values)


def test_json_lines(write):
    assert written(JsonLines(), [(date(2024, 1, 2), {(1, 2): Box({3})})]) == (
        b'{"key": "2024-01-02", "value": {"[1, 2]": {"item": [3], "label": ""}}}\n'
    )
    assert read(write("a", '\ufeff{"a": 1}\r\n\r\n  \n[2]'), JsonLines()) == [
        (0, {"a": 1}),
        (18, [2]),
    ]
    with pytest.raises(overhand.Error, match="b:2: This line is not JSON"):
        read(write("b", '1\n{"a":\n2}\n'), JsonLines())


def test_equal_names_in_different_objects_are_written():
    assert written(JsonLines(), [(None, [{1: "a"}, {"1": "b"}])]) == b'[{"1": "a"}, {"1": "b"}]\n'


@pytest.mark.parametrize("output_format", [JsonLines(), overhand.Text()])
def test_values_that_were_spooled_are_written_whole(daemons, out, output_format):
    class PassOn(overhand.Job):
        def map(self, key, count):
            for number in range(count):
                yield key, str(number)

        def reduce(self, key, values):
            yield type(values).__name__, values

    daemons.master()
    daemons.worker("--memory", "1MB")
    daemons.client.run(PassOn(), Pairs([(0, 200_000)]), out, output_format=output_format)
    array = json.dumps(list(map(str, range(200_000))))
    lines = f'{{"key": "SpooledValues", "value": {array}}}', f"SpooledValues\t{array}"
    is_right = parts(out) == [[lines[isinstance(output_format, overhand.Text)]]]
    assert is_right


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.json", "[1, 2]\n"),
        ("a.jsonl", "[1, 2]"),
        ("a.jsonl", '\ufeff\n[{"n": 1}, {"n": 2}]\r\n\n'),
        ("a.json.gz", gzip.compress(b"[1, 2]\n", mtime=0)),
        ("a", json.dumps([{"n": 1}, 2], indent=1)),
        ("a", '[{"n": 1},\n{"n": 2}\n]'),
    ],
)
def test_json_lines_refuses_a_file_that_is_one_array(write, name, content):
    with pytest.raises(overhand.Error, match=r":1: This file is one JSON array.*Json\(\)"):
        read(write(name, content), JsonLines(), split_size=1000, skip_bad_records=9)


def test_lines_may_each_be_an_array(write, out):
    path = write("a.json", '[{"n": 1}]\n\n[2]')
    assert read(path, JsonLines(), split_size=2) == [(0, [{"n": 1}]), (12, [2])]
    assert read(write("a.jsonl", "[1, 2]\n"), JsonLines()) == [(0, [1, 2])]
    given = Pairs([(None, [{"n": 1}])])
    overhand.run(overhand.Job(), given, out, output_format=JsonLines(), inline=True)
    assert read(out, JsonLines()) == [(0, [{"n": 1}])]


@given(
    st.lists(json_values, max_size=6),
    st.sampled_from([None, 1]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.integers(1, 30) | st.integers(30, 2000),
)
def test_json_gives_the_items_wherever_a_read_ends(monkeypatch, items, indent, encoding, size):
    monkeypatch.setattr(json_array, "READ_BYTES", size)
    data = json.dumps(items, indent=indent, ensure_ascii=bool(size % 2)).encode(encoding)
    found = read_in_splits(data, Json(encoding.removesuffix("-sig")), 5)
    assert repr(found) == repr(list(enumerate(items)))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"rows": []}', "a:1: This starts with '{'.*JsonLines"),
        ("[1]\n[2]\n", "a:2: There is more after the end.*JsonLines"),
        ("[\n1,\n{oops}\n]", "a:3: This is not JSON.*item 1"),
        ("[1,\n2,]", "a:2: This is not JSON"),
        ("[1\n2]", "a:2: This is not JSON"),
        ("[1, 2", "ends before the array does"),
        ("[1,", "ends before the array does"),
        ('[1, "a', "ends before the array does"),
        (b'[\n"caf\xe9"]', r"a:2: .*Json\(encoding="),
        ("[1]".encode("utf-16"), "utf-16"),
        ("[" * 100_000, "a:1: Item 0 cannot be read"),
    ],
    ids=range(11),
)
def test_json_that_is_refused(write, content, message):
    with pytest.raises(overhand.Error, match=message):
        read(write("a", content), Json())


@pytest.mark.parametrize(("content", "place"), [("[1, 0]", "a:1, item 1"), ("[\n1,\n0]", "a:3")])
def test_a_bad_item_of_json_is_placed_and_skipped(write, content, place):
    class Invert(overhand.Job):
        def map(self, number, item):
            yield number, 1 / item

    options = {"input_format": Json(), "skip_bad_records": 1, "inline": True}
    result = overhand.run(Invert(), write("a", content), **options)
    assert list(result) == [(0, 1.0)]
    assert f"{place}: ZeroDivisionError" in "".join(result.warnings)


ALIKE = ['{"a": 1}', '{"a": [{"a": 1}, {"a": 2}]}', '{"a":\n"}, {"}', '"x"', '", "', "[1, 2]", "3"]


@given(st.lists(st.tuples(st.sampled_from(ALIKE), st.sampled_from([", ", ",\n", " , \n "]))))
def test_json_items_keep_their_places_however_they_are_parted(pieces):
    document, expected = "[", []
    for number, (item, gap) in enumerate([*pieces, *pieces[:1] * 3, ("0", "]")]):
        line = document.count("\n") + 1
        expected.append((number, json.loads(item), line if line > 1 else -number))
        document += item + gap
    batches = Json().batches(Source(io.BytesIO(document.encode()), "a"))
    found = [
        row for batch in batches for row in zip(batch.keys, batch.values, batch.marks, strict=True)
    ]
    assert found == expected


def peak_bytes(input_format, data):
    """While reading, and the error that ended it, if any."""
    source, problem = Source(io.BufferedReader(io.BytesIO(data)), "f"), ""
    tracemalloc.start()
    try:
        for _ in input_format.batches(source):
            pass
    except overhand.Error as error:
        problem = str(error)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak, problem


@pytest.mark.parametrize(
    ("input_format", "start", "repeated", "end", "fact"),
    [
        (Json(), b"[", b'"%s",' % (b"x" * 997), b"0]", ""),
        (Json(), b"[{oops},", b'"%s",' % (b"x" * 997), b"0]", "not JSON"),
        (Json(), b'["', b"x", b"", "over 1,000,000 bytes"),
        (overhand.Text("utf-16-le"), b"", b"x\0", b"", "over 1,000,000 bytes"),
        (overhand.Csv(), b'a,b\n1,"x\n', b"2,y\n", b"", "within 1,000,000 bytes"),
    ],
    ids=["array", "broken array", "endless item", "endless line", "unclosed quote"],
)
def test_memory_does_not_grow_with_the_file(monkeypatch, input_format, start, repeated, end, fact):
    monkeypatch.setattr(limits, "RECORD_BYTES", 10**6)
    monkeypatch.setattr(limits, "CSV_ROW_BYTES", 10**6)
    peak, problem = peak_bytes(input_format, start + repeated * (10**7 // len(repeated)) + end)
    assert fact in problem and bool(fact) == bool(problem)
    assert peak < 6 * 10**6


@given(st.text("a\r\n", max_size=20), st.integers(1, 5))
def test_utf_16_lines_are_whole_wherever_a_read_ends(monkeypatch, content, size):
    monkeypatch.setattr(text, "READ_BYTES", size)
    found = read_in_splits(content.encode("utf-16"), overhand.Text("utf-16"), 99)
    assert [line for _, line in found] == content.splitlines()


@pytest.mark.parametrize("name", ["a.tar", "a.tar.gz", "a.tgz", "a.zip", "a.7z", "a.rar"])
def test_an_archive_is_named(write, name):
    member = write("member.csv", "id,n\n1,2\n")
    path = write(name, b"7z\xbc\xaf\x27\x1c\0\4" if "7z" in name else b"Rar!\x1a\x07\1\0")
    if name == "a.zip":
        with zipfile.ZipFile(path, "w") as archive:
            archive.write(member, "member.csv")
    elif name.startswith("a.t"):
        with tarfile.open(path, "w:gz" if "gz" in name else "w") as archive:
            archive.add(member, "member.csv")
    texts = [overhand.Text(encoding) for encoding in ("utf-8", "latin-1", "utf-16", None)]
    for input_format in (*texts, overhand.Csv(), JsonLines(), Json(), WholeFiles()):
        with pytest.raises(overhand.Error, match=f"{name}:1: .* archive"):
            read(path, input_format, skip_bad_records=9)
    stored = path.read_bytes()
    assert read(path, WholeFiles(None))[0][1] == (
        gzip.decompress(stored) if name.endswith(".gz") else stored
    )


def test_zstd_with_a_long_window(write):
    # A frame that declares a window of 2 GB, as `zstd --long=31` does for a pipe, and a raw block.
    frame = b"\x28\xb5\x2f\xfd\0" + bytes([(31 - 10) << 3, 2 << 3 | 1, 0, 0]) + b"a\n"
    assert read(write("t.zst", frame), overhand.Text()) == [(0, "a")]


def test_whole_files(write):
    paths = [
        write("a [1].txt", "\ufeffx\r\ny\r"),
        write("b.gz", gzip.compress(b"z")),
        write("c", ""),
    ]
    assert read(paths, WholeFiles()) == list(zip(map(str, paths), ["x\ny\n", "z", ""], strict=True))
    assert read(write("d", b"a\n\xff\r"), WholeFiles(None))[0][1] == b"a\n\xff\r"
    with pytest.raises(overhand.Error, match=r"d:2: .*WholeFiles\(encoding="):
        read(paths[0].with_name("d"), WholeFiles())


def packed(kind, data):
    with compression.writing(file := io.BytesIO(), kind) as stream:
        stream.write(data)
    return file.getvalue()


@pytest.mark.parametrize(("kind", "suffix"), compression.SUFFIXES.items())
def test_compressed_input_is_read_whole_or_refused(write, kind, suffix):
    data = packed(kind, b"a\r") + packed(kind, b"\nb\n" * 40_000)
    assert len(read(write(f"two{suffix}", data), overhand.Text(), split_size=10)) == 80_000
    assert read(write(f"empty{suffix}", b""), overhand.Text()) == []
    with pytest.raises(overhand.Error, match=f"cut{suffix} is cut short"):
        read(write(f"cut{suffix}", data[:-3]), overhand.Text())
    with pytest.raises(overhand.Error, match="damaged"):
        read(write(f"second{suffix}", packed(kind, b"a\n") + b"?" + data[1:]), overhand.Text())
    with pytest.raises(overhand.Error, match=f"not {kind}"):
        read(write(f"plain{suffix}", b"only text, and enough of it\n"), overhand.Text())


@pytest.mark.parametrize(
    ("kind", "module"), [("gzip", gzip), ("bzip2", bz2), ("xz", lzma), ("zstd", None)]
)
def test_compressed_output_is_reproducible(client, write, tmp_path, kind, module):
    options = {"input": write("t", "a a\n"), "compression": kind, "reducers": 2}
    result = client.run(WordCount(), output=tmp_path / "one", **options)
    overhand.run(WordCount(), output=tmp_path / "two", inline=True, **options)
    files = contents(tmp_path / "one")
    assert files == contents(tmp_path / "two")
    assert read(result, overhand.Text()) == [(0, "a\t2")]
    if module:
        assert {module.decompress(files[name]) for name in files if name != "_SUCCESS"} == {
            b"",
            b"a\t2\n",
        }


def test_padded_xz_streams(write):
    data = lzma.compress(b"a\n") + bytes(4) + lzma.compress(b"b\n")
    assert read(write("t.xz", data), overhand.Text()) == [(0, "a"), (2, "b")]


class InFolders(overhand.Job):
    def folder(self, key, value):
        return value


@pytest.mark.parametrize("output_format", [overhand.Text(), overhand.Csv(), overhand.Records()])
def test_thousands_of_folders_with_few_open_files(daemons, out, output_format):
    daemons.master()
    daemons.worker(
        "--memory", "1MB", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (100, 100))
    )
    given = Pairs((number, f"{number % 3}/{number % 2100}") for number in range(6300))
    for _ in range(2):
        result = daemons.client.run(
            InFolders(), given, out, output_format=output_format, overwrite=True
        )
    assert len(list(out.glob(f"*/*/part-r-00000{output_format.suffix}"))) == 2100
    assert len(read(result, overhand.Text())) == 6300
    if isinstance(output_format, overhand.Text):
        assert parts(out / "1/7") == [["7\t1/7", "2107\t1/7", "4207\t1/7"]]


@pytest.mark.parametrize("folder", ["..", "a/../../b", "/tmp/x", "_SUCCESS", "a\0", "x" * 300, 1.5])
def test_folders_that_are_refused(out, folder):
    with pytest.raises(overhand.Error, match="folder returned"):
        overhand.run(InFolders(), Pairs([(1, folder)]), out, inline=True)
    assert os.listdir(out.parent) == []


class ByCount(Collect):
    def map(self, word, count):
        self.count("words")
        yield count, word


class Share(overhand.Job):
    def map(self, count, words):
        yield count, len(words) / self.counters["words"]


def test_a_chain(client, cluster, write, out):
    steps = overhand.chain(overhand.chain(WordCount(), ByCount()), Share())
    result = client.run(
        steps, write("t", "a b a\nc d\n"), out, reducers=2, output_format=overhand.Csv()
    )
    assert sorted(line for lines in parts(out) for line in lines) == ["1,0.75", "2,0.25"]
    assert [step["map_input_records"] for step in result.steps] == [2, 4, 2]
    assert len(result.partitions) == 2
    assert leftovers(cluster.folder) == []
    with pytest.raises(overhand.JobFailed, match=r"step 2 \(Share\)"):
        client.run(overhand.chain(WordCount(), Share()), write("t", "a\n"))


def test_a_chain_recovers_in_its_second_step(daemons, write, tmp_path):
    gate = Gate(tmp_path / "gate")

    class Second(ByCount):
        def finish_map(self):
            gate.wait("second")

    victims = daemons.master(), daemons.worker()
    handle = daemons.client.submit(overhand.chain(WordCount(), Second()), write("t", "a b a\n"))
    wait_until(gate.arrivals)
    for victim in victims:
        victim.kill()
        victim.wait()
    gate.open()
    daemons.master()
    daemons.worker()
    assert list(handle.wait()) == [(1, ["b"]), (2, ["a"])]


def test_a_result_feeds_the_next_job_without_being_sent_again(client, monkeypatch):
    result, upload, names = client.run(Collect(), Pairs([(1, 2)])), client.link.upload, []
    # As for a cluster that cannot see the client's files, which has to be sent all that it needs.
    monkeypatch.setattr(client.link.locator, "sees_what_the_client_sees", False)
    monkeypatch.setattr(
        client.link, "upload", lambda chunks: upload(c for c in chunks if not names.append(c.name))
    )
    assert list(client.run(Collect(), result)) == [(1, [[2]])]
    assert [name.rpartition("/")[2] for name in names] == ["bundle"]


class AllValues(overhand.Job):
    reducers, backup_attempts = 1, False

    def map(self, key, count):
        return (("all", f'"{number:0200}') for number in range(count))

    def reduce(self, key, values):
        tracemalloc.start()
        yield key, values
        self.count("peak", tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("output_format", "read"),
    [
        (overhand.Records(), lambda result, part: dict(result)["all"]),
        (overhand.Text(), lambda result, part: json.loads(part.removeprefix(b"all\t"))),
        (overhand.JsonLines(), lambda result, part: json.loads(part)["value"]),
        (overhand.Csv(), lambda result, part: json.loads(part[5:-2].replace(b'""', b'"'))),
    ],
    ids=["Records", "Text", "JsonLines", "Csv"],
)
def test_values_that_are_on_disk_are_written_from_there(client, out, output_format, read):
    given = overhand.Pairs([(0, 100_000)])  # 20 MB
    result = client.run(AllValues(), given, out, output_format=output_format)
    found = read(result, next(out.glob("part-*")).read_bytes())
    assert found == [f'"{number:0200}' for number in range(100_000)]
    assert result.counters["peak"] < 5 << 20


@pytest.mark.parametrize(
    ("output_format", "scan"),
    [
        (overhand.Parquet(), polars.scan_parquet),
        (overhand.Csv(), polars.scan_csv),
        (overhand.JsonLines(), polars.scan_ndjson),
    ],
)
def test_polars_opens_the_folder_and_only_parts_are_overwritten(out, output_format, scan):
    def run(number):
        given = overhand.Pairs([(None, {"n": number})])
        settings = {"output_format": output_format, "overwrite": True, "inline": True}
        overhand.run(overhand.Job(), given, out, **settings)

    run(1)
    run(2)
    assert scan(out).collect().to_dicts() == [{"n": 2}]
    (out / f"mine{output_format.suffix}").touch()
    with pytest.raises(overhand.UsageError, match="holds mine"):
        run(3)


@pytest.mark.parametrize("kind", ["gzip", "deflate"])
def test_compressed_bytes_do_not_depend_on_the_sizes_of_the_writes(kind):
    data = " ".join(map(str, random.Random(0).choices(range(5000), k=200_000))).encode()
    results = set()
    for size in (1000, 70_001, len(data)):
        with compression.writing(stored := io.BytesIO(), kind) as file:
            for start in range(0, len(data), size):
                file.write(data[start : start + size])
        results.add(stored.getvalue())
    (packed,) = results
    assert zlib.decompress(packed, zlib.MAX_WBITS | 32) == data
