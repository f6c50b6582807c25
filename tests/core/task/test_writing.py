"""Outputs that go by their names, and a file for each pair."""

import os

import pytest

import overhand
from overhand import Pairs, WholeFiles
from support.jobs import Dawdle
from support.tools import command, contents

inline = overhand.Client("inline")
FILES = {
    "a/b/1.bin": b"\0\xff",
    "a/empty": b"",
    "海 00001.gz": b"not gzip",
    "part-m-00007": b"keeps its number",
    "a/_SUCCESS": b"deeper down, it is any other name",
}


def files_in(found):
    return {name: data for name, data in found.items() if name != "_SUCCESS"}


@pytest.mark.parametrize(
    ("name", "suffix"),
    [
        ("x.parquet", ".parquet"),
        ("x.CSV.gz/", ".csv.gz"),
        ("x.tsv", ".tsv"),
        ("x.json.zst", ".jsonl.zst"),
    ],
)
def test_the_name_decides_the_format(name, suffix, tmp_path):
    rows, out = [{"boat": "Tern", "port": "Oban, Argyll"}], f"{tmp_path}/{name}"
    inline.from_items(rows).write(out)
    assert sorted(os.listdir(out)) == ["_SUCCESS", f"part-m-00000{suffix}"]
    inline.run(overhand.Job(), Pairs([(None, rows[0])]), out, overwrite=True)
    assert sorted(os.listdir(out)) == ["_SUCCESS", f"part-r-00000{suffix}"]
    assert list(inline.read(out)) == rows


def test_a_format_that_is_given_wins(tmp_path):
    inline.from_items(["a"]).write(out := tmp_path / "x.csv.gz", overhand.Text())
    assert files_in(contents(out)) == {"part-m-00000": b"a\n"}


def test_the_name_decides_on_the_command_line(write, tmp_path):
    rows = write("rows.jsonl", '{"n": 1}\n')
    script = write("copied.py", f"import overhand\nrows = overhand.read({str(rows)!r})\n")
    command("run", "--inline", f"{script}:rows", "-o", out := tmp_path / "x.csv")
    assert files_in(contents(out)) == {"part-m-00000.csv": b"n\n1\n"}


def test_files_replace_earlier_ones_and_read_back(either, out):
    either.from_items([("old/é.txt", "é")]).write(out, WholeFiles("latin-1"))
    assert files_in(contents(out)) == {"old/é.txt": b"\xe9"}
    result = either.from_items(list(FILES.items())).write(out, WholeFiles(), overwrite=True)
    assert files_in(contents(out)) == FILES
    expected = [(f"{out}/{name}", data) for name, data in FILES.items()]
    assert result.head(9) == list(either.read(result)) == expected
    assert not len(either.from_items([]).write(out, WholeFiles(), overwrite=True))
    assert os.listdir(out) == ["_SUCCESS"]


@pytest.mark.parametrize(
    ("names", "problem"),
    [
        (["/a"], "outside"),
        (["a/../../b"], "outside"),
        (["a/"], "a folder"),
        (["_SUCCESS"], "uses that name"),
        (["_skipped/a"], "uses that name"),
        ([7], "str or a Path"),
        (["a/b", "./a//b"], "'a/b' comes twice"),
        (["a/b/c", "a"], "'a' is a file, and also the folder"),
    ],
)
def test_a_bad_path_publishes_nothing(either, names, problem, out):
    first, *others = (either.from_items([(name, "text")]) for name in ["fine", *names])
    with pytest.raises(overhand.Error, match=problem):
        first.union(*others).write(out, WholeFiles())
    assert not os.listdir(out.parent)


def test_a_jobs_files_go_to_s3(place):
    for files in {"old": b"1"}, FILES:
        output = f"{place.url}/out"
        inline.run(overhand.Job(), Pairs(files), output, output_format=WholeFiles(), overwrite=True)
        assert files_in(place.contents("out/")) == files


def test_files_come_from_a_cluster_that_cannot_write_them(daemons, tmp_path, out):
    (tmp_path / "shared").mkdir()
    daemons.master("--share", tmp_path / "shared")
    daemons.worker()
    result = daemons.client.from_items(list(FILES.items())).write(out, WholeFiles())
    assert result.outcome.output.is_in_store and files_in(contents(out)) == FILES


def test_files_keep_their_names_when_tasks_are_cut_retried_and_reused(client, tmp_path, out):
    dawdle, failed = Dawdle(tmp_path / "processes"), str(tmp_path / "failed")

    def file_for(number):
        if number == 300 and not os.path.exists(failed):
            os.mkdir(failed)
            raise OSError("once")
        return f"{dawdle(number):06}", b"%d" % number

    files = client.from_items(range(600)).map(file_for).with_settings(reuse=True)
    for _ in range(2):
        files.write(out, WholeFiles(), overwrite=True)
        assert files_in(contents(out)) == {f"{n:06}": b"%d" % n for n in range(600)}
