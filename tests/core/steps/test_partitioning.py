"""`partition_by`: which files it makes, and which folders count as one partition."""

import json
import random
from datetime import date, datetime

import pandas as pd
import pytest

import overhand
from overhand import Csv, JsonLines, Parquet
from support.tools import contents

inline = overhand.Client("inline")


def save(rows, out, format=None, by="k", client=inline):
    dataset = client.from_items(rows) if isinstance(rows, list) else rows
    return dataset.write(out, format or JsonLines(), partition_by=by, overwrite="partitions")


def folders(out):
    return sorted(path.name for path in out.glob("*=*"))


def rows_in(folder):
    parts = sorted(folder.glob("part-*"))
    return [json.loads(line) for part in parts for line in part.read_text().splitlines()]


def test_many_tasks_make_one_file_for_each_folder_in_order(either, out):
    def counted(row):
        overhand.count("calls")
        return row

    chance = random.Random(1)
    rows = [{"a": chance.randrange(4), "b": chance.random() < 0.5, "n": n} for n in range(400)]
    halves = either.from_items(rows[:200]).union(either.from_items(rows[200:]))
    result = save(halves.map(counted).with_settings(split_size=2000), out, by=["a", "b"])
    assert len(result) == result.counters["calls"] == 400
    assert len(list(out.rglob("part-*"))) == 8
    for a, b in {(row["a"], row["b"]) for row in rows}:
        expected = [row for row in rows if (row["a"], row["b"]) == (a, b)]
        assert rows_in(out / f"a={a}/b={str(b).lower()}") == expected


def test_a_large_partition_is_divided_and_keeps_its_order(client, out):
    def row(n):
        return {"k": "large" if n % 50 else "small", "n": n, "filling": "x" * 20_000}

    save(client.from_items(range(2000)).map(row).with_settings(split_size=2000), out)
    assert len(list(out.glob("k=large/part-*"))) > 1 == len(list(out.glob("k=small/part-*")))
    assert [row["n"] for row in rows_in(out / "k=large")] == [n for n in range(2000) if n % 50]


def test_each_of_several_writes_knows_its_own_length(tmp_path):
    rows = inline.from_items([{"k": n % 2} for n in range(5)])
    writes = [
        part.write(tmp_path / f"{number}.jsonl", partition_by="k", lazy=True)
        for number, part in enumerate([rows.filter(lambda row: row["k"]), rows])
    ]
    assert list(map(len, overhand.write_all(writes))) == [2, 5]


@pytest.mark.parametrize("format", [JsonLines(), Parquet()], ids=repr)
def test_equal_numbers_share_a_folder_and_gaps_share_another(format, out):
    save([{"k": k, "n": 1} for k in (7, 7.0, 7.5, None, pd.NA)], out, format)
    assert folders(out) == ["k=7", "k=7.5", "k=__HIVE_DEFAULT_PARTITION__"]
    assert inline.read(out).count() == 5


@pytest.mark.parametrize(
    ("value", "spelling"),
    [
        (7, "7.00"),
        (1e22, "1.0E22"),
        (True, "True"),
        ("a b", "a b"),
        ("é", "%c3%a9"),
        (datetime(2026, 2, 1, 9), "2026-02-01 09%3A00%3A00.000000000"),
        (date(2026, 2, 1), "2026-02-01 00%3A00%3A00"),
    ],
)
def test_another_writers_spelling_is_replaced(value, spelling, out):
    save([{"k": value, "n": 1}], out)
    (out / folders(out)[0]).rename(out / f"k={spelling}")
    save([{"k": value, "n": 2}], out)
    assert [row["n"] for row in inline.read(out)] == [2]


@pytest.mark.parametrize(
    "values",
    [
        ["7", "07", "7.0", "true", "True", "", None, "__HIVE_DEFAULT_PARTITION__", "%37"],
        [True, 1, 2**60, 2**60 + 1],
        [pd.Timestamp(10**18 + 1), pd.Timestamp(10**18 + 2)],
    ],
    ids=["texts", "numbers", "nanoseconds"],
)
def test_values_that_differ_do_not_replace_each_other(values, out):
    for value in values:
        save([{"k": value}], out)
    assert len(folders(out)) == len(values)


def test_a_padded_folder_is_not_taken_for_a_number(either, out):
    save([{"k": "07"}], out)
    before = contents(out)
    with pytest.raises(overhand.Error, match="k=07.*'k' as text"):
        save([{"k": 7}], out, client=either)
    assert contents(out) == before


@pytest.mark.parametrize("format", [JsonLines(), Parquet(), Csv()], ids=lambda one: one.suffix)
@pytest.mark.parametrize("values", [[1.0, 1.5, None], [True, False]], ids=["floats", "bools"])
def test_a_table_is_mended_from_itself(format, values, out):
    save([{"k": value, "n": "old"} for value in values], out, format)
    for source in out / folders(out)[0], out:
        save(inline.read(source).map(lambda row: row | {"n": "new"}), out, format)
    assert [row["n"] for row in inline.read(out)] == ["new"] * len(values)


def test_a_table_inside_its_input_is_still_refused(out):
    save([{"k": 1}], out)
    with pytest.raises(overhand.UsageError, match="overlaps"):
        save(inline.read(out.parent), out)


def test_a_name_that_no_folder_can_have_is_refused(out):
    with pytest.raises(overhand.Error, match="cannot make the folder 'k=海.*255 bytes"):
        save([{"k": "海" * 90}], out)
    assert not out.exists()


def test_a_column_that_some_rows_lack_is_a_gap_and_one_that_all_lack_a_mistake(out):
    rows = [{"k": 1, "n": 1}, {"n": 2}]
    save(rows, out)
    assert folders(out) == ["k=1", "k=__HIVE_DEFAULT_PARTITION__"]
    with pytest.raises(overhand.Error, match="no field 'kk'"):
        save(rows, out.parent / "other", by="kk")
