import functools
import gzip
import re
import shlex
import tarfile
import zipfile
import zlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from overhand._hadoop import aggregate, key_fields
from overhand._hadoop.command import split_command
from overhand._hadoop.lines import splitter
from overhand_core.kernel import encode_key
from support.streaming import IN_TWO_PARTS, MAPPER, REDUCER, TEXT, WORD_COUNTS
from support.tools import command, contents

LIBRARY = "org.apache.hadoop.mapred.lib"
BY_FIELDS = f"""-D mapred.output.key.comparator.class={LIBRARY}.KeyFieldBasedComparator
    -D mapred.text.key.comparator.options"""


@pytest.fixture
def stream(cluster, write, out):
    folder = write("text", TEXT).parent
    write("mapper.py", MAPPER)
    write("reducer.py", REDUCER)

    def stream(options, text=None, status=0):
        if text is not None:
            write("text", text)
        arguments = [
            "-output",
            out,
            *shlex.split(options),
            *["-input", "text"] * ("-input " not in options),
        ]
        finished = command(
            "streaming", *arguments, cwd=folder, OVERHAND_CLUSTER=cluster.connection_file
        )
        assert finished.returncode == status, finished.stderr
        stream.said = finished.stderr
        return [data for name, data in sorted(contents(out).items()) if name != "_SUCCESS"]

    return stream


@pytest.mark.parametrize("language", WORD_COUNTS)
def test_word_count(stream, out, language):
    stream(
        f"{shlex.join(WORD_COUNTS[language])} -D mapred.reduce.tasks=2 -Dmapreduce.map.memory.mb=9"
    )
    assert contents(out).items() > IN_TWO_PARTS.items()
    assert ("saved 2 records" in stream.said) == (language == "python")


@pytest.mark.parametrize(
    ("first", "then", "maps"),
    [
        ("", "", 1),
        ("", "--inline", 2),  # Inline, every task runs.
        (f"{BY_FIELDS}=-r", f"{BY_FIELDS}=-nr", 2),
    ],
    ids=["on a cluster", "inline", "in another order"],
)
def test_a_failed_job_is_resumed_as_it_says(stream, tmp_path, first, then, maps):
    options = f"""-mapper "sh -c 'echo >> {tmp_path}/maps; cat'" -D mapred.reduce.max.attempts=1
        -D 'mapreduce.job.name=sort (daily)'"""
    stream(f"{options} -reducer false {first}", "9\n10\n", status=1)
    (advice,) = re.findall(r"run it again with (.*)", stream.said)
    assert stream(f"{options} -reducer cat {then} {advice}") == [b"10\t\n9\t\n"]
    assert (tmp_path / "maps").read_text().count("\n") == maps


def test_key_fields_partition_and_sort(stream):
    options = f"""-mapper cat -reducer cat -numReduceTasks 2
        -D stream.map.output.field.separator=. -D stream.num.map.output.key.fields=2
        -D map.output.key.field.separator=. -D mapreduce.partition.keypartitioner.options=-k1,1
        -D mapred.output.key.comparator.class={LIBRARY}.KeyFieldBasedComparator
        -D mapred.text.key.comparator.options='-k2,2nr' -D mapred.textoutputformat.separator=,
        -partitioner {LIBRARY}.KeyFieldBasedPartitioner"""
    assert stream(options, "a.9.x.y\nb.1\nc.9.z\na.10.z\na.-1.5\n") == [
        b"b.1,\n",
        b"a.10,z\na.9,x.y\nc.9,z\na.-1,5\n",
    ]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("-mapper cat -reducer NONE", b"b\t\xff\na\t\n"),
        (
            f"-mapper {LIBRARY}.IdentityMapper -reducer {LIBRARY}.IdentityReducer",
            b"0\tb\t\xff\n4\ta\n",
        ),
        ("-inputformat KeyValueTextInputFormat -reducer 'cut -c1'", b"a\t\nb\t\n"),
        ("-mapper 'wc -l' -D mapreduce.job.reduces=0", b"2\t\n"),
        ("-mapper 'echo $HOME|x' -reducer NONE", b"$HOME|x\t\n"),
        ("-mapper 'grep nothing' -reducer 'wc -l' -D stream.non.zero.exit.is.failure=false", b""),
    ],
)
def test_bytes_identities_and_no_shell(stream, options, expected):
    assert stream(options, b"b\t\xff\na\n") == [expected]


def test_the_aggregate_reducer(stream):
    text = "LongValueSum:n\t2\nUniqValueCount:u\ta\nLongValueSum:n\t3\nUniqValueCount:u\ta\n"
    assert stream("-mapper cat -reducer aggregate", text) == [b"n\t5\nu\t1\n"]


@pytest.mark.parametrize(
    ("codec", "name", "decompress"),
    [
        ("GzipCodec", "part-00000.gz", gzip.decompress),
        ("DefaultCodec", "part-00000.deflate", zlib.decompress),
    ],
)
def test_compressed_output(stream, out, codec, name, decompress):
    codec = f"-D mapred.output.compression.codec=org.apache.hadoop.io.compress.{codec}"
    stream(f"-mapper cat -D mapred.output.compress=true {codec}", "x\t1\n")
    assert decompress((out / name).read_bytes()) == b"x\t1\n"
    out.rename(out.with_name("first"))
    assert stream("-mapper cat -input ../first/part-0000[^1]*") == [b"x\t1\n"]


def test_files_archives_the_environment_and_counters(stream, write, client):
    write("lib/helper.py", "WORD = 'sibling'")
    with zipfile.ZipFile(write("one.zip", ""), "w") as archive:
        archive.writestr("inner/z", "zipped")
    with tarfile.open(write("two.tgz", ""), "w:gz") as archive:
        archive.add(write("t", "tarred"), "t")
    script = """#!/usr/bin/env python3
import os, sys, helper
names = "mapreduce_map_input_file map_input_length mapred_task_partition my_own A".split()
print(helper.WORD, open("z/inner/z").read(), open("two.tgz/t").read(), *map(os.getenv, names))
print("reporter:counter:Rows,Seen,2\\nreporter:status:half way", file=sys.stderr)
"""
    write("bin/go.py", script)
    write("d/x1", "12\n")
    write("d/y2", "")
    options = """-file bin/go.py -files lib/helper.py -archives one.zip#z,two.tgz -mapper bin/go.py
        -input d/{x,y,z}* -reducer NONE -D my.own=1 -cmdenv 'A=b c' -D mapred.job.name=Named"""
    assert stream(options) == [
        b"sibling zipped tarred d/x1 3 0 1 b c\t\n",
        b"sibling zipped tarred d/y2 0 1 1 b c\t\n",
    ]
    assert "status: half way" in stream.said
    assert (client.jobs()[-1].name, client.jobs()[-1].counters["Rows.Seen"]) == ("Named", 4)


@pytest.mark.parametrize(
    ("properties", "expected"),
    [
        ("-D mapred.child.env=A=1,B=x=y", "1 x=y 1 x=y"),
        ("-D mapred.child.env=A=1,B=2 -D mapreduce.map.env=A=3", "3 none 1 2"),
        ("-D mapred.reduce.child.env=A=1,B=2 -D mapreduce.reduce.env.B=3,4", "none none 1 3,4"),
        ("-D n=5 -D mapred.child.env=A=$n:${n}:$UNSET,B=2 -cmdenv B=$n", "5:5: $n 5:5: $n"),
    ],
)
def test_variables_from_properties(stream, write, properties, expected):
    write("show", "#!/bin/sh\necho $(cat) ${A-none} ${B-none}\n")
    options = f"-files show -mapper show -reducer show {properties}"
    assert stream(options, "") == [f"{expected}\t\n".encode()]


@pytest.mark.parametrize(
    ("properties", "lines"),
    [
        ("", [4]),
        ("-D mapred.max.split.size=2", [4]),
        ("-D mapreduce.job.maps=2", [2, 2]),
        ("-D mapreduce.job.maps=4 -D mapred.min.split.size=6", [3, 1]),
    ],
)
def test_splits_follow_hadoops_old_api(stream, properties, lines):
    found = stream(f"-mapper 'wc -l' -reducer NONE {properties}", "a\nb\nc\nd\n")
    assert list(map(int, found)) == lines


def test_a_command_that_fails_is_retried(stream, write):
    write("flaky", "#!/bin/sh\ncase $mapred_task_id in *_0) exit 1;; esac\ncat\n")
    assert stream("-files flaky -mapper flaky", "a\t1\n") == [b"a\t1\n"]


@pytest.mark.parametrize("name", ["../escaped", "link/escaped"])
def test_an_archive_cannot_write_outside_its_folder(stream, write, tmp_path, name):
    link = tarfile.TarInfo("link")
    link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path)
    with tarfile.open(write("a.tar", ""), "w") as archive:
        archive.addfile(link)
        archive.addfile(tarfile.TarInfo(name))
    stream("-archives a.tar -mapper cat", status=1)
    assert f"{name!r} leads outside" in stream.said
    assert not (tmp_path / "escaped").exists()


@pytest.mark.parametrize(
    ("command_line", "lines"), [("head -1", 1), ("sh -c 'seq 200000; seq 99999 >&2; cat'", 500_000)]
)
def test_no_deadlock(stream, command_line, lines):
    (data,) = stream(shlex.join(["-mapper", command_line, "-reducer", "cat"]), "k\tv\n" * 300_000)
    assert data.count(b"\n") == lines


@pytest.mark.parametrize(
    ("script", "mapper", "facts"),
    [
        ("#!/bin/sh\necho oh dear >&2; exit 3\n", "s", ["exit status 3", "oh dear"]),
        ("#!/bin/sh\r\ncat\r\n", "s", ["CRLF"]),
        ("#!/usr/bin/env python3\r\n", "s", ["CRLF"]),
        ("print(1)\n", "s", ["no #! line"]),
        ("#!/usr/bin/env python2.1\n", "s", ["python2.1 was not found", "python3"]),
        ("", "python2.1 s", ["python2.1 was not found"]),
        ("#!/bin/sh\ntouch $mapred_work_output_dir/x\n", "s", ["not supported"]),
        ("", "mapper.py", ["not shipped"]),
        ("", "python3 mapper.py", ["exit status 2", "not shipped"]),
    ],
)
def test_the_common_traps_are_named(stream, write, script, mapper, facts):
    write("s", script)
    assert stream(f"-files s -mapper '{mapper}' -D mapred.map.max.attempts=1", status=1) == []
    assert [fact for fact in facts if fact not in stream.said] == []
    assert "attempt 1" not in stream.said and "Traceback" not in stream.said


@pytest.mark.parametrize(
    ("options", "status", "fact"),
    [
        ("-mapper com.example.MyMapper", 1, "com.example.MyMapper"),
        ("-partitioner com.example.Mine", 1, "com.example.Mine"),
        ("-D textinputformat.record.delimiter=x", 1, "textinputformat.record.delimiter"),
        ("-D mapred.output.value.groupfn.class=X", 1, "groupfn"),
        ("-io typedbytes", 1, "-io"),
        ("-files nowhere.py", 1, "nowhere.py"),
        ("-input hdfs://host/x", 1, "hdfs://"),
        ("-input nowhere", 5, "does not exist"),
        ("-output ../in", 5, "output"),
        (
            "-mapper 'sleep 100' -D mapred.task.timeout=200 -D mapred.map.max.attempts=1",
            1,
            "timed out",
        ),
    ],
)
def test_refusals_and_exit_statuses(stream, options, status, fact):
    stream(options, status=status)
    assert fact in stream.said


def test_commands_and_lines_are_split_as_hadoop_splits_them():
    assert split_command("""a  'b "c' d"e f"g '' h\\ i""") == [
        "a",
        'b "c',
        "d",
        "e f",
        "g",
        "h\\",
        "i",
    ]
    assert splitter(b"::", 2)(b"a::b::c::d\na::b\n:a\n\n") == [
        (b"a::b", b"c::d"), (b"a::b", b""), (b":a", b""), (b"", b""),
    ]  # fmt: skip


@given(st.lists(st.text("a\t", max_size=3)))
def test_a_line_is_split_at_its_first_tab_whatever_the_others_have(lines):
    block = "".join(f"{line}\n" for line in lines).encode()
    expected = [line.encode().partition(b"\t")[::2] for line in lines]
    assert list(splitter(b"\t", 1)(block)) == expected


def test_every_line_for_a_mapper_is_counted_and_ends_in_a_line_feed(stream):
    (part,) = stream("-mapper 'wc -lc'", b"\xef\xbb\xbfa\r\n\nb\rc")
    assert part.split() == [b"4", b"7"]
    assert "4 records in" in stream.said


def test_hashes_are_javas():
    assert key_fields.text_hash("é".encode()) == (31 * (31 - 61) - 87) % 2**32
    specs = key_fields.parse_specs("-k2,2 -k9")
    assert key_fields.key_field_hash(b".", specs, b"x.ab.y") == 31 * 97 + 98
    assert key_fields.key_field_hash(b".", [], "😀".encode()) == 31 * 0xD83D + 0xDE00


def test_missing_fields_sort_first_and_numbers_by_value():
    order = functools.partial(key_fields.sort_key, b",", key_fields.parse_specs("-n -k 2,2"))
    keys = [b"z", b"a,-2.5", b"a,x", b"a,.5", b"a,09", b"a,10"]
    assert sorted(set(keys), key=lambda key: encode_key(order(key))) == keys


@pytest.mark.parametrize(
    ("kind", "values", "report"),
    [
        ("LongValueSum", [2**63 - 1, 2], -(2**63) + 1),
        ("LongValueMax", [-3, "+02"], 2),
        ("LongValueMin", [5, 10], 5),
        ("DoubleValueSum", [2e7, 5e6], "2.5E7"),
        ("DoubleValueSum", [0.00002], "2.0E-5"),
        ("StringValueMax", ["\U00010000", "\uffff"], "\uffff"),
        ("StringValueMin", ["b", "B"], "B"),
        ("UniqValueCount", [1, 1, 2], 2),
        ("ValueHistogram", ["a", "b\t2", "b"], "2\t1\t3\t3\t2.0\t1.0"),
    ],
)
def test_aggregators(kind, values, report):
    found = aggregate.aggregate(f"{kind}:a:b".encode(), [str(value).encode() for value in values])
    assert found == (b"a:b", str(report).encode())
