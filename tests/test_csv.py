import csv
import io
from typing import NamedTuple

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import overhand
from overhand import Csv, Pairs
from overhand_core import limits
from overhand_core.formats.csv import quoting
from support.reading import read_in_splits, written
from support.strategies import Box

CLEAN = [{"id": "1", "city": "Zürich"}, {"id": "2", "city": 'a "b"'}, {"id": "3", "city": ""}]


def rows(data, size=10**6, **options):
    data = data if isinstance(data, bytes) else data.encode()
    return [row for _, row in read_in_splits(data, Csv(**options), size)]


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ('id,city\n1,Zürich\n2,"a ""b"""\n3,\n', {}),
        ('\ufeff"id","city"\r\n1,Zürich\r\n2,a "b"\r\n3,""', {}),
        ('id;city\r1;Zürich\r\r2;a "b"\r;\r3;\r', {}),
        ('\n \ncity\tid\nZürich\t1\na "b"\t2\n\t3\n\t\n', {}),
        ('\ufeffsep=|\r\nid|city\n1|Zürich\n2|a "b"\n3|\n', {}),
        ('id, city\n1, Zürich\n2, "a ""b"""\n3, \n', {}),
        ('id,city,,\n1,Zürich,,\n2,a "b",,\n3,,,\n', {}),
        ('A "title\nid,city\n1,Zürich\n2,a "b"\n3,\n', {"skip_rows": 1}),
        ('\ufeff"1";Zürich\n2;a "b"\n3;\n', {"header": ["id", "city"]}),
        ('id;city\n1;Zürich\n2;a "b"\n3;\n'.encode("cp1252"), {"encoding": "cp1252"}),
        ('id\tcity\r\n1\tZürich\r\n2\ta "b"\r\n3\t'.encode("utf-16"), {"encoding": "utf-16"}),
    ],
)
def test_files_as_people_save_them(text, options):
    for size in (1, 2, 3, 5, 11, 1000):
        assert rows(text, size, **options) == CLEAN


def test_single_columns_decimal_commas_long_cells_and_empty_files():
    assert rows('name\nplain\n"with, comma"\na;b\n') == [
        {"name": x} for x in ("plain", "with, comma", "a;b")
    ]
    assert rows("a;b\n1,5;2,5\n") == [{"a": "1,5", "b": "2,5"}]
    long = "line\n" * 100_000
    assert rows(f'a,b\n1,"{long}"\n2,x\n', 70_000) == [{"a": "1", "b": long}, {"a": "2", "b": "x"}]
    assert rows("") == rows("\ufeff") == rows("a,b") == rows("\n\n") == []


@pytest.mark.parametrize(
    ("text", "facts"),
    [
        ("Sales 2024\nid,city\n1,a\n2,b\n", ["f.csv:1", "skip_rows=1"]),
        ("Sales, 2024\nid;city;n\n1;a;2\n2;b;3\n", ["f.csv:1", "skip_rows=1"]),
        ("Sales,,\nid,city,n\n1,a,2\n", ["f.csv:1", "skip_rows=1"]),
        ("Sales,\nid,city\n1,a\n", ["f.csv:1", "skip_rows=1"]),
        ("a,b,a\n1,2,3\n", ["f.csv:1", "'a' is repeated", "header=["]),
        ("a,b\n1,2\n\n3\n4,5\n", ["f.csv:4", "1 cell(s) where 2", "skip_bad_records"]),
        ('a,b\n1,2\n3,"x\n4,5\n', ["f.csv:3", "not closed"]),
        ('a,b\n3,"x\n4,5\n6,"y"\n', ["f.csv:2", "never closed"]),
        ("a,b;c\n1,2;3\n", ["ambiguous", "delimiter=';'"]),
        (b"a,b\n1,caf\xe9\n", ["f.csv:2", "Csv(encoding="]),
        (b"caf\xe9,b\n1,2\n", ["f.csv:1", "Csv(encoding="]),
        ("a,b\n1,2\n".encode("utf-16"), ["f.csv:1", "utf-16"]),
        (b"PK\x03\x04\x14", ["binary", "save it as CSV"]),
    ],
)
@pytest.mark.parametrize("split_size", [3, 1000])
def test_what_is_broken_or_ambiguous_is_named(write, text, facts, split_size):
    with pytest.raises(overhand.Error) as caught:
        overhand.run(
            overhand.Job(),
            write("f.csv", text),
            input_format=Csv(),
            split_size=split_size,
            inline=True,
        )
    assert [fact for fact in facts if fact not in str(caught.value)] == []


def test_an_unclosed_quote_is_refused_at_the_limit(monkeypatch):
    monkeypatch.setattr(limits, "CSV_ROW_BYTES", 100)
    with pytest.raises(overhand.Error, match="f:2: .*within 100 bytes"):
        rows('a,b\n1,"x\n' + "2,y\n" * 100)


cells = st.text('a,;"\n\r é', max_size=6)
# Besides what a writer quotes, a cell may have a stray quote anywhere but at its start.
raw_cells = cells.map(lambda cell: '"' + cell.replace('"', '""') + '"') | st.text(
    'a"', max_size=3
).map("x".__add__)


@given(st.lists(st.tuples(raw_cells, raw_cells), max_size=6), st.sampled_from(["\n", "\r\n", "\r"]))
def test_every_split_size_agrees_with_the_csv_module(monkeypatch, table, end):
    monkeypatch.setattr(quoting, "_FIRST_LOOK_BYTES", 2)
    text = "".join(f"{one},{other}{end}" for one, other in [("k", "v"), *table])
    expected = list(csv.DictReader(io.StringIO(text, newline="")))
    whole = read_in_splits(text.encode(), Csv(), 10**6)
    assert [row for _, row in whole] == expected
    for size in range(1, len(text)):
        assert read_in_splits(text.encode(), Csv(), size) == whole


@settings(max_examples=200)
@given(
    st.integers(1, 3).flatmap(
        lambda n: st.lists(st.lists(cells, min_size=n, max_size=n), max_size=5)
    )
)
def test_it_reads_back_what_it_wrote(table):
    dicts = [dict(zip("abc", row, strict=False)) for row in table]
    assert rows(written(Csv(), [(None, row) for row in dicts]), 4) == dicts


class Stop(NamedTuple):
    line: int
    name: str


@pytest.mark.parametrize(
    ("pairs", "text"),
    [
        ([("a", (1, None, "x,y"))], 'a,1,,"x,y"\n'),
        ([(Stop(1, "a"), 2.5)], "line,name,value\n1,a,2.5\n"),
        ([("k", Box([1], "x"))], "key,item,label\nk,[1],x\n"),
        ([(None, {"a": 1, "b": 2}), (None, {"b": 3})], "a,b\n1,2\n,3\n"),
    ],
)
def test_headers(pairs, text):
    assert written(Csv(), pairs).decode() == text


def test_an_empty_part_has_the_header_too(client, out):
    result = client.run(
        overhand.Job(), Pairs([(None, {"a": 1})]), out, output_format=Csv(), reducers=2
    )
    assert sorted(path.read_text() for path in out.glob("part-*")) == ["a\n", "a\n1\n"]
    assert list(client.run(overhand.Job(), result)) == [(2, {"a": "1"})]


def test_a_column_is_never_dropped(out):
    given = Pairs([(None, {"a": 1}), (None, {"a": 1, "b": 2})])
    with pytest.raises(overhand.Error, match="lacked: \\['b'\\]"):
        overhand.run(overhand.Job(), given, out, output_format=Csv(), inline=True)
