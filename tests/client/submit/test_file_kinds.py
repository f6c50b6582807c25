import gzip

import pytest

import overhand
from overhand import Csv
from overhand._submit.inputs import ByName, list_input

inline = overhand.Client("inline")
MARKERS = ["_SUCCESS", "_committed_17", "_metadata", "_schema.json", ".a.csv.crc", "._a.csv"]
FOLDERS = ["_temporary/0", "__MACOSX", "_skipped", ".ipynb_checkpoints"]
LITTER = [*MARKERS, ".DS_Store", "Thumbs.db", "~$a.csv", *(f"{name}/a.csv" for name in FOLDERS)]


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def write(tmp_path):
    def write(name, content="n\n1\n"):
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)

    return write


def names(given):
    return [file.name for file in list_input(given, ByName()).files]


@pytest.mark.parametrize("pattern", ["in", "in/", "in/*", "in/**/*.csv"])
def test_data_is_read_whatever_its_name_and_litter_is_not(write, pattern):
    data = ["_day=mon/a.csv", "_k9Q.csv", "_temp_2024.csv", "a.csv"]
    for name in data + LITTER:
        write(f"in/{name}")
    assert names(pattern) == [f"in/{name}" for name in data]


def test_a_folder_that_may_be_set_aside_is_left_to_the_user(write):
    write("in/a.csv")
    write("in/_old/a.csv")
    with pytest.raises(overhand.UsageError, match=r"_old.*'in/\*\*'"):
        names("in")
    assert names("in/**") == ["in/_old/a.csv", "in/a.csv"]
    assert names("in/_old") == ["in/_old/a.csv"]


@pytest.mark.parametrize("given", [None, Csv()])
@pytest.mark.parametrize("other", ["README.md", "a.json"])
def test_files_of_different_kinds_are_read_only_if_listed(write, other, given):
    write("in/b.csv")
    write(f"in/{other}")
    with pytest.raises(overhand.UsageError, match=f"in/{other}.*such as 'in/"):
        inline.read("in", given).count()
    assert len(names(["in/*.csv", f"in/{other}"])) == 2


@pytest.mark.parametrize(
    ("name", "content", "day"),
    [
        ("a.csv", "n,port\n1,Wick\n", "2"),
        ("a.tsv", "n;port\n1;Wick\n", "2"),
        ("a.jsonl", '{"n": "1", "port": "Wick"}', 2),
        ("a.json", '{"n": "1", "port": "Wick"}\n', 2),
        ("a.json.gz", gzip.compress(b'[{"n": "1", "port": "Wick"}]'), 2),
    ],
)
def test_rows_get_their_folders_columns(client, write, name, content, day):
    write(f"run=1/in/day=2/port=Oban/_zip=0%2F1/{name}", content)
    for path in "run=1/in", "run=1/in/day=2":
        assert list(client.read(path)) == [{"n": "1", "port": "Wick", "day": day, "_zip": "0/1"}]


@pytest.mark.parametrize(
    ("content", "items"),
    [
        ("[1, 2]\n", [1, 2]),
        ("[[1]\n,[2]\n]", [[1], [2]]),
        ("[1]\n[2]\n", [[1], [2]]),
        ('\ufeff\r\n{"a": 1}\r\n\ufeff{"a": 2}', [{"a": 1}, {"a": 2}]),
        ("", []),
    ],
)
def test_a_json_file_is_an_array_or_lines(write, content, items):
    write("a.json", content)
    assert list(inline.read("a.json")) == items


def test_a_large_json_file_of_lines_is_shared_and_a_bad_line_is_named(write):
    write("large.json", f'{{"a": "{"x" * 1000}"}}\n' * 2000)
    assert list_input("large.json", ByName()).files[0].splittable
    write("bad.json", '{"a": 1}\n\n{"a"\n')
    with pytest.raises(overhand.Error, match=r"bad\.json:3"):
        inline.read("bad.json").count()


def test_a_tsv_file_of_one_column_keeps_its_commas(write):
    write("a.tsv", "name\nLee, A\nRoy, B\n")
    assert list(inline.read("a.tsv")) == [{"name": "Lee, A"}, {"name": "Roy, B"}]
