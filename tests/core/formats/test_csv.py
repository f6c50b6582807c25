import csv
import gzip
import io
from typing import NamedTuple

import duckdb
import pandas as pd
import polars as pl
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
        (' id ,city\t \n1,Zürich\n2,a "b"\n3,\n', {}),
        ('id,city\n1,Zürich\n2,"a \\"b\\""\n3,""\n', {"escape": "\\"}),
        ("id,city\n'1',Zürich\n2,'a \"b\"'\n3,''\n", {"quote": "'"}),
        ('id\tcity\n1\tZürich\n2\t"a ""b"""\n3\t\n', {}),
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
        ("Sales,,2024,\nid,city,n,m\n1,a,2,3\n", ["f.csv:1", "skip_rows=1"]),
        ('a\tb\n1\t"x\n2\ty\n3\tz"\n', ["f.csv:2", "Csv(quote=None)"]),
        ('a,b\n1,"the \\"Tern\\""\n', ["f.csv:2", "Csv(escape="]),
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


@pytest.mark.parametrize(
    ("text", "row"),
    [
        (",n\n0,1\n", {"": "0", "n": "1"}),
        (",,n\na,b,1\n", {"column_1": "a", "column_2": "b", "n": "1"}),
        ("a, ,b,\nw,x,y,z\n", {"a": "w", "column_2": "x", "b": "y", "column_4": "z"}),
        ('"a ",b \n1,2\n', {"a ": "1", "b": "2"}),
        ("a,a \n1,2\n", {"a": "1", "a ": "2"}),
    ],
)
def test_blank_and_padded_names(text, row):
    assert rows(text) == [row]


@pytest.mark.parametrize(
    "titles",
    [
        ['"Gull" and others', '12" single', '"Giliap"'],
        ['"We sail', "at dawn"],
        ['"We sail', *["at dawn"] * 300],
        ['"We sail', "at dawn", 'with "Tern" ahead'],
        [*["plain"] * 300, '"Gull" and others', "last"],
    ],
)
@pytest.mark.parametrize("size", [50, 10**6])
def test_stray_quotes_in_tsv_are_text(titles, size):
    text = "id\ttitle\n" + "".join(f"{n}\t{title}\n" for n, title in enumerate(titles))
    assert [row["title"] for row in rows(text, size)] == titles


@pytest.mark.parametrize("text", ["a,b\n1,2,\n3,4,\n", "a,b\nx,1,2\ny,3,4\n"])
def test_a_header_one_name_short_is_explained(text):
    with pytest.raises(overhand.Error, match="start with a label or end in a delimiter"):
        rows(text)
    assert len(rows(text, header=["p", "q", "r"], skip_rows=1)) == 2


def test_quotes_in_tsv_that_may_be_either_are_left_to_the_user(write):
    text = "id\ttitle\n" + "0\tplain\n" * 300 + '1\t"We sail\n2\tat dawn"\n'
    options = {"input_format": Csv(), "skip_bad_records": 9, "inline": True}
    with pytest.raises(overhand.Error, match="f:302: A quote here joins"):
        overhand.run(overhand.Job(), write("f", text), **options)
    assert [row["title"] for row in rows(text, quote=None)[300:]] == ['"We sail', 'at dawn"']
    assert rows(text, quote='"')[300:] == [{"id": "1", "title": "We sail\n2\tat dawn"}]


def test_tsv_that_pandas_quoted():
    table = [{"a": cell, "b": "x"} for cell in ("two\nlines", "a\ttab", '"Gull" and', '"')]
    assert rows(pd.DataFrame(table).to_csv(sep="\t", index=False), 7) == table


def test_an_escape_is_special_only_where_its_writers_use_it():
    text = 'a,b\nC:\\dir\\,"C:\\\\x,\\\\"\n\\\\host,"\\n"\n'
    assert rows(text, escape="\\") == [
        {"a": "C:\\dir\\", "b": "C:\\x,\\"},
        {"a": "\\\\host", "b": "\\n"},
    ]
    text = 'a,b\nx\\,y,"two\\\nlines\n'
    assert rows(text, quote=None, escape="\\") == [{"a": "x,y", "b": '"two\nlines'}]


@pytest.mark.parametrize(
    "options", [{"quote": ""}, {"escape": "ab"}, {"quote": ","}, {"delimiter": '"'}]
)
def test_marks_that_are_refused(options):
    with pytest.raises(overhand.UsageError, match="must be one character"):
        Csv(**options)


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
    monkeypatch.setattr(quoting, "_FIRST_WINDOW_BYTES", 2)
    text = "".join(f"{key},{value}{end}" for key, value in [("k", "v"), *table])
    expected = list(csv.DictReader(io.StringIO(text, newline="")))
    whole = read_in_splits(text.encode(), Csv(), 10**6)
    assert [row for _, row in whole] == expected
    for size in range(1, len(text)):
        assert read_in_splits(text.encode(), Csv(), size) == whole


any_cells = st.text("a,;\t\"'\\=-@1\n\r é", max_size=5)
DIALECTS = [
    {"delimiter": ","},
    {"delimiter": "\t"},
    {"delimiter": ";", "quote": "'"},
    {"delimiter": ",", "escape": "\\"},
    {"delimiter": ",", "escape": "\\", "encoding": "utf-16"},
    {"delimiter": ",", "escape_formulas": False},
]


def tables(cells):
    return st.integers(1, 3).flatmap(
        lambda n: st.lists(st.lists(cells, min_size=n, max_size=n), max_size=5)
    )


@settings(max_examples=200)
@given(tables(cells))
def test_it_reads_back_what_it_wrote(table):
    dicts = [dict(zip("abc", row, strict=False)) for row in table]
    assert rows(written(Csv(), [(None, row) for row in dicts]), 4) == dicts


@pytest.mark.parametrize("options", DIALECTS)
@given(tables(any_cells), any_cells)
def test_any_text_reads_back_at_any_split_size(monkeypatch, options, table, name):
    monkeypatch.setattr(quoting, "_FIRST_WINDOW_BYTES", 2)
    dicts = [dict(zip([f"{name}x", f"y{name}", "z"], row, strict=False)) for row in table]
    data = written(Csv(**options), [(None, row) for row in dicts])
    for size in (1, 2, 3, 7, 1000):
        assert rows(data, size, **options) == dicts


@given(tables(any_cells.map("<{}>".format)))
def test_escapes_without_quotes_read_back(table):
    options = {"delimiter": ",", "header": False, "quote": None, "escape": "\\"}
    assert rows(written(Csv(**options), [(None, tuple(row)) for row in table]), **options) == table


@given(st.lists(st.tuples(*[st.text('a,"\\\n', max_size=5)] * 2), max_size=5))
def test_others_read_what_is_written_with_an_escape(table):
    text = written(Csv(escape="\\"), [(None, row) for row in table]).decode()
    found = csv.reader(io.StringIO(text, newline=""), escapechar="\\", doublequote=False)
    assert list(map(tuple, found)) == table


@pytest.mark.parametrize(
    "cell", ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", " =1", "-1+cmd|' /c calc'!A0", "'=1"]
)
def test_a_formula_is_written_as_text(cell):
    pairs = [(None, {cell: cell, "n": 1})]
    for options, mark in ({}, "'"), ({"escape_formulas": False}, ""):
        text = written(Csv(**options), pairs).decode().replace('"', "")
        assert text == f"{mark}{cell},n\n{mark}{cell},1\n"


@pytest.mark.parametrize(
    "cell", [-5, -1e-07, float("-inf"), "-1.5", "+44 (0)20 7946-0000", "@tern_1", "-", "'tis"]
)
def test_what_no_spreadsheet_would_run_is_left_alone(cell):
    assert written(Csv(), [("k", cell)]).decode() == f"k,{cell}\n"


class Stop(NamedTuple):
    line: int
    name: str


@pytest.mark.parametrize(
    ("pairs", "text"),
    [
        ([("a", (1, None, "x,y"))], 'key,value_1,value_2,value_3\na,1,,"x,y"\n'),
        ([("a", 1), (None, 2), ("b", None)], "key,value\na,1\n,2\nb,\n"),
        ([("a", "b"), ("value", "key")], 'key,value\na,b\n"value","key"\n'),
        ([(Stop(1, "a"), 2.5)], "line,name,value\n1,a,2.5\n"),
        ([("k", Box([1], "x"))], "key,item,label\nk,[1],x\n"),
        ([(None, {"a": 1, "b": 2}), (None, {"b": 3})], "a,b\n1,2\n,3\n"),
    ],
)
def test_headers(pairs, text):
    assert written(Csv().for_items(), pairs).decode() == text


@pytest.mark.parametrize(
    ("pair", "line"),
    [
        ((None, {"c": 3, "a": 1}), "1,,3"),
        ((1, {"c": 3, "b": 2}), "1,2,3"),
        ((1, {"c": 3}), "1,,3"),
        (({"b": 2, "a": 1}, 3), "1,2,3"),
        ((1, (2, 3)), "1,2,3"),
        (((1, 2), None), "1,2,"),
    ],
)
def test_a_given_header_goes_by_name(pair, line):
    assert written(Csv(header=["a", "b", "c"]), [pair]).decode() == f"a,b,c\n{line}\n"


@pytest.mark.parametrize(
    ("pair", "fact"),
    [
        ((None, {"x": 1, "b": 2}), "not in the header: \\['x'\\]"),
        ((None, Stop(1, "a")), "not in the header"),
        ((1, {"a": 2}), "not in the header: \\['key'\\]"),
        ((1, (2, 3)), "3 field.*2 name"),
        ((None, (1, 2, 3)), "3 field.*2 name"),
    ],
)
def test_a_row_that_does_not_fit_the_given_header(pair, fact):
    with pytest.raises(overhand.Error, match=fact):
        written(Csv(header=["a", "b"]), [pair])


def test_without_quotes_a_delimiter_cannot_be_written():
    assert written(Csv(quote=None), [('"a', "b")]) == b'"a,b\n'
    with pytest.raises(overhand.Error, match="quote=None"):
        written(Csv(quote=None), [("a,b", 1)])


class OneToAPart(overhand.Job):
    reducers = 4

    def partition(self, number, row, parts):
        return number

    def reduce(self, number, rows):
        yield None, rows[0]


class OneToAFolder(OneToAPart):
    def folder(self, key, row):
        return str(len(row))


LONG = 'two\n"lines"' * 20_000
UNLIKE = Pairs(enumerate([{"b": "=1"}, {"a": LONG, "b": "x"}, {"c": "y", "a": "z"}]))
ALIKE = [("", "=1", ""), (LONG, "x", ""), ("z", "", "y")]


@pytest.mark.parametrize(
    ("job", "options", "compression"),
    [
        (OneToAPart(), {}, None),
        (OneToAPart(), {"escape": "\\", "encoding": "utf-16"}, "gzip"),
        (OneToAFolder(), {}, None),
    ],
)
def test_all_parts_get_one_header(client, out, job, options, compression):
    result = client.run(job, UNLIKE, out, output_format=Csv(**options), compression=compression)
    for path in out.rglob("part-*"):
        data = gzip.decompress(path.read_bytes()) if compression else path.read_bytes()
        assert data.decode(options.get("encoding", "utf-8")).startswith("a,b,c\n")
    found = client.run(overhand.Job(), result, reducers=0)
    assert [tuple(row.values()) for _, row in found] == ALIKE


@pytest.mark.parametrize(
    ("given", "header", "fact"),
    [([{"a": 1}, (1,)], True, "no header"), ([{"a": 1}, {"b": 1}], False, "no header to say so")],
)
def test_parts_that_cannot_share_a_header(out, given, header, fact):
    options = {"output_format": Csv(header=header), "inline": True}
    with pytest.raises(overhand.Error, match=fact):
        overhand.run(OneToAPart(), Pairs(enumerate(given)), out, **options)


@pytest.mark.parametrize("table", [[], [{"a": "x", "b": 'y,\n"z"'}]])
def test_other_tools_open_the_parts(out, table):
    options = {"output_format": Csv(header=["a", "b"]), "inline": True}
    overhand.run(OneToAPart(), Pairs(enumerate(table)), out, **options)
    assert duckdb.sql(f"from '{out}/*.csv'").df().to_dict("records") == table
    assert pl.read_csv(out / "*.csv").to_dicts() == table
    assert pd.concat(map(pd.read_csv, out.glob("*.csv"))).to_dict("records") == table


def test_an_empty_part_has_the_header_too(client, out):
    result = client.run(
        overhand.Job(), Pairs([(None, {"a": 1})]), out, output_format=Csv(), reducers=2
    )
    assert sorted(path.read_text() for path in out.glob("part-*")) == ["a\n", "a\n1\n"]
    assert list(client.run(overhand.Job(), result)) == [(2, {"a": "1"})]


def test_a_column_is_never_dropped(out):
    given = Pairs([(None, {"a": 1}), (None, {"a": 1, "b": 2})])
    with pytest.raises(overhand.Error, match="different columns.*'a,b'"):
        overhand.run(overhand.Job(), given, out, output_format=Csv(header=False), inline=True)


@pytest.mark.parametrize("size", [7, 10**6])
@pytest.mark.parametrize("header", ["a,b", "\ufeffa,b", '"a","b"', '\ufeff"a","b"', "a, b"])
def test_the_headers_of_joined_files_are_passed_over(header, size):
    assert rows(f"{header}\r\n1,b\r\n" * 3, size) == [{"a": "1", "b": "b"}] * 3


@pytest.mark.parametrize(
    ("text", "fact"),
    [
        ("a,b\n1,2\nb,a\n2,1\n", ":3.*another order"),
        ("a\n1\na\n", ":3.*same as the header"),
        (",,\nOban,Tern,3\n", ":1.*header without names"),
        (",\nOban,Tern\nWick,Skua\n", ":1.*header without names"),
    ],
)
def test_a_header_that_is_in_doubt(write, text, fact):
    with pytest.raises(overhand.Error, match=f"(?s){fact}"):
        overhand.Client("inline").read(write("in.csv", text)).count()


def test_empty_rows_above_a_header_are_passed_over_unless_it_is_in_doubt():
    assert rows(",\n,\nport,tons\nOban,3\n") == [{"port": "Oban", "tons": "3"}]
    assert rows(",\nport,boat\nOban,Tern\n", skip_rows=1) == [{"port": "Oban", "boat": "Tern"}]
