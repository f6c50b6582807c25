import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import overhand
from overhand import Parquet, Text
from overhand._submit.inputs import list_input
from overhand_core.files import filesystem

SIGNS = {
    "Delta": "_delta_log/00000000000000000000.json",
    "Hudi": ".hoodie/hoodie.properties",
    "Iceberg": "metadata/00001-5c1e.metadata.json",
}
WAYS_IN = ["lake", "lake/t", "lake/t/data/day=1", "lake/t/**/*.parquet", "lake/*/data/*/a*"]


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def touch(tmp_path):
    def touch(*names):
        for name in names:
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).touch()

    return touch


def names(given, input_format=None):
    return [file.name for file in list_input(given, input_format or Text()).files]


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("in", ["in/a.txt", "in/b/c.txt", "in/b/d.log"]),
        ("in/**", ["in/a.txt", "in/b/c.txt", "in/b/d.log"]),
        ("**/*.txt", ["in/a.txt", "in/b/c.txt"]),
        ("in/*/", ["in/b/c.txt", "in/b/d.log"]),
        ("*/_e/*", ["in/_e/f.txt"]),
        ("in/**/b/**/[cd].l?g", ["in/b/d.log"]),
    ],
)
def test_folders_and_globs(touch, pattern, expected):
    touch("in/a.txt", "in/b/c.txt", "in/b/d.log", "in/_e/f.txt", "in/.g.txt")
    assert names(pattern) == expected


@pytest.mark.parametrize("pattern", ["in", "in/*", "in/**/*.txt", "in/**/**/*"])
def test_a_file_is_found_once_and_by_its_own_name(touch, tmp_path, pattern):
    touch("in/real/x.txt")
    (tmp_path / "in/a.txt").symlink_to("real/x.txt")
    (tmp_path / "in/latest").symlink_to("real")
    (tmp_path / "in/real/y.txt").hardlink_to(tmp_path / "in/real/x.txt")
    for name in "up", "back", "again":
        (tmp_path / "in/real" / name).symlink_to("..")
    assert names(pattern) == ["in/real/x.txt", "in/real/y.txt"]  # which are hard links


def test_a_file_named_twice_is_read_twice(touch):
    touch("in/a")
    assert names(["in/a", "in/a", "in"]) == ["in/a"] * 3


@pytest.mark.parametrize(("kind", "sign"), SIGNS.items())
def test_tables_are_refused(touch, kind, sign):
    touch(f"lake/t/{sign}", "lake/t/data/day=1/a.parquet")
    for pattern in WAYS_IN:
        with pytest.raises(overhand.UsageError, match=f"lake/t is an? {kind}"):
            names(pattern, Parquet())
    assert names("lake/t/data/day=1/a.parquet", Parquet()) == ["lake/t/data/day=1/a.parquet"]
    assert names(f"lake/t/{sign}*") == [f"lake/t/{sign}"]


def test_a_folder_called_metadata_is_no_table(touch):
    touch("in/a.parquet", "in/metadata/a.metadata.json")
    assert names("in/*.parquet", Parquet()) == ["in/a.parquet"]


@pytest.mark.parametrize(("kind", "sign"), SIGNS.items())
def test_tables_on_s3_are_refused(place, kind, sign):
    place.put(f"lake/t/{sign}", "{}")
    place.put("lake/t/data/day=1/a.parquet", "")
    for pattern in WAYS_IN:
        with pytest.raises(overhand.UsageError, match=f"lake/t is an? {kind}"):
            names(f"{place.url}/{pattern}", Parquet())


def test_parquet_on_s3_has_all_its_columns(place):
    for number, name in enumerate("ab"):
        with filesystem.open_write(f"{place.url}/in/n={number}/part") as file:
            pq.write_table(pa.table({name: [True]}), file)
    result = overhand.run(overhand.Job(), f"{place.url}/in/", input_format=Parquet(), inline=True)
    assert [row for _, row in result] == [
        {"a": True, "b": None, "n": 0},
        {"a": None, "b": True, "n": 1},
    ]


def test_an_output_whose_parts_would_match_the_input_glob(touch):
    touch("in/a.csv")
    options = {"input": "in/**/*.csv", "output": "in/out", "inline": True}
    with pytest.raises(overhand.UsageError, match="overlaps"):
        overhand.run(overhand.Job(), output_format=overhand.Csv(), **options)
    assert overhand.run(overhand.Job(), **options).output == "in/out"
