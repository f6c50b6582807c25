"""What is written reads back with default settings: as many items, each value under its name."""

import random

import pytest

import overhand
from overhand import Csv, JsonLines, Parquet, Records, Text

inline = overhand.Client("inline")
TEXTS = ["a", "key", "value", "x", "y", "", " ", "a,b", "a;b", "\t", '"', "1\n2", "\r", "=1", "é"]


def generated(chance):
    """Items of one kind, each with the columns that it stands for."""
    cells = chance.choice([TEXTS, chance.sample(TEXTS, 2), [0, -7, 2**62], [0.5, 1e300]])
    cells = [*cells, *[None] * chance.choice([0, 1, 3])]
    kind = chance.choice(["plain", "pair", "triple", "row", "keyed row"])
    for _ in range(chance.choice([1, 4, 60])):
        first, second, third = chance.choices(cells, k=3)
        row = {name: chance.choice(cells) for name in chance.sample("axy", chance.randint(1, 3))}
        yield {
            "plain": (first, {"value": first}),
            "pair": ((first, second), {"key": first, "value": second}),
            "triple": (
                (first, second, third),
                {"value_1": first, "value_2": second, "value_3": third},
            ),
            "row": (row, row),
            "keyed row": ((first, row), {"key": first} | row),
        }[kind]


def in_parts(chance, items):
    size = chance.choice([1, 30, 100]) if len(items) < 10 else chance.choice([20, 100])
    first, *others = (inline.from_items(items[at : at + size]) for at in range(0, len(items), size))
    return first.union(*others) if others else first


def filled(row):
    return {name: str(cell) for name, cell in row.items() if cell not in (None, "")}


@pytest.mark.parametrize("seed", range(40))
@pytest.mark.parametrize("kind", [Csv, Parquet])
def test_tables(out, kind, seed):
    chance = random.Random(seed)
    items, rows = zip(*generated(chance), strict=True)
    in_parts(chance, items).write(out, kind())
    found = list(inline.read(out))
    assert list(map(filled, found)) == list(map(filled, rows))
    assert len(set(map(tuple, found))) == 1


@pytest.mark.parametrize("seed", range(30))
def test_json_lines_and_records(tmp_path, seed):
    chance = random.Random(seed)
    items = [item for item, _ in generated(chance)]
    pairs = [item if type(item) is tuple and len(item) == 2 else (None, item) for item in items]
    dataset = in_parts(chance, items)
    assert list(inline.read(dataset.write(tmp_path / "records", Records()))) == pairs
    result = dataset.write(tmp_path / "lines", JsonLines(chance.choice(["utf-8", "utf-16"])))
    if any(key is not None for key, _ in pairs):
        wanted = [{"key": key, "value": value} for key, value in pairs]
    else:
        wanted = [list(value) if type(value) is tuple else value for _, value in pairs]
    assert list(inline.read(tmp_path / "lines")) == list(inline.read(result)) == wanted


@pytest.mark.parametrize("text", TEXTS)
def test_text_is_one_line_or_is_refused(out, text):
    if "\n" in text or "\r" in text:
        with pytest.raises(overhand.Error, match="Csv or JsonLines"):
            inline.from_items([text]).write(out, Text())
    else:
        inline.from_items([text] * 2).write(out, Text())
        assert list(inline.read(out)) == [text] * 2


def test_none_keeps_its_cell_with_no_header(client, out):
    client.from_items([(None, 2), ("a", 1)]).write(out, Csv(header=False))
    assert list(client.read(out, Csv(header=False))) == [["", "2"], ["a", "1"]]
    with pytest.raises(overhand.Error, match="None"):
        inline.from_items([(None, 2), ("a", None)]).write(out, Csv(header=False), overwrite=True)


def test_a_later_day_may_have_a_new_column(out):
    for row in {"day": "1", "a": "x"}, {"b": "z", "day": "2", "a": "y"}:
        inline.from_items([row]).write(out, Csv(), partition_by="day", overwrite="partitions")
    assert [list(row.values()) for row in inline.read(out)] == [["1", "x"], ["2", "y", "z"]]


class ByKey(overhand.Job):
    def folder(self, key, value):
        return f"key={key}"


@pytest.mark.parametrize("value", ["text", "a,b", 1e-07])
def test_a_jobs_pairs_are_all_read_back_with_no_header(client, out, value):
    pairs = overhand.Pairs([("a", value), (None, value)])
    result = client.run(overhand.Job(), pairs, out, output_format=Csv(), reducers=3)
    for given in result, out, out / "*.csv", sorted(out.glob("part-*")):
        assert sorted(inline.read(given)) == [["", str(value)], ["a", str(value)]]
    with pytest.raises(overhand.UsageError, match="has no header"):
        inline.read(out, Csv(types={"a": int})).count()


def test_a_job_adds_partitions_with_no_header(out):
    for pairs in [("a", "x")], [("b", "y")], []:
        given = overhand.Pairs(pairs)
        inline.run(ByKey(), given, out, output_format=Csv(), overwrite="partitions")
    assert list(inline.read(out)) == [["a", "x"], ["b", "y"]]
    assert list(inline.read(out / "key=b")) == [["b", "y"]]


def test_a_job_may_lay_out_its_own_rows(out):
    pairs = overhand.Pairs([(None, ("port", "tons")), ("Oban", 3)])
    inline.run(overhand.Job(), pairs, out, output_format=Csv())
    assert (out / "part-r-00000.csv").read_text() == "port,tons\nOban,3\n"


@pytest.mark.parametrize("delimiter", [",", ";"])
@pytest.mark.parametrize("row", [{"2024": "7"}, {"a;b": "1;5", "c,d": "2,5"}])
def test_odd_names_of_columns(out, row, delimiter):
    inline.from_items([row]).write(out, Csv(delimiter))
    assert list(inline.read(out)) == [row]


def test_a_part_that_nothing_marks_as_headerless_loses_no_row(out):
    """As 0.2.0 wrote a job's counts."""
    out.mkdir()
    (out / "_SUCCESS").touch()
    (out / "part-r-00000.csv").write_text("tern,2\nskua,1\n")
    with pytest.raises(overhand.Error, match=r"Csv\(header=False\)"):
        list(inline.read(out))
    assert list(inline.read(out, Csv(header=False))) == [["tern", "2"], ["skua", "1"]]


@pytest.mark.parametrize("then", [lambda pairs: pairs, lambda pairs: pairs.sort(1).filter(bool)])
@pytest.mark.parametrize("key", ["port", lambda row: row.get("port")])
def test_the_group_of_a_missing_key_keeps_its_field_in_text(out, key, then):
    rows = inline.from_items([{"port": "Oban"}, {}, {"port": None}])
    then(rows.group_by(key).aggregate(overhand.agg.count())).write(out)
    assert sorted(inline.read(out)) == ["\t2", "Oban\t1"]


def test_rows_in_several_formats_are_read_together_with_a_word(write, out):
    write("mon.csv", "boat\nTern\n")
    folder = write("tue.jsonl", '{"boat": "Skua"}\n').parent
    result = inline.read(folder).write(out, JsonLines())
    assert list(inline.read(out)) == [{"boat": "Tern"}, {"boat": "Skua"}]
    assert ["tue.jsonl is JSON" in warning for warning in result.warnings] == [True]
