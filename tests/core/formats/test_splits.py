"""Every split size against a serial read."""

import io
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import overhand
from overhand_core.files.descriptions import InputFile
from overhand_core.formats import lines
from overhand_core.plan.splits import plan_splits
from support.reading import read_in_splits
from support.strategies import values

texts = st.text("ab\n\r é\u2028\x0c\x85", max_size=40)


def serial(text, encoding="utf-8", bom=b""):
    found = [match for match in re.finditer(r"([^\r\n]*)(\r\n|\r|\n|\Z)", text) if match[0]]
    starts = [len(bom) + len(text[: match.start()].encode(encoding)) for match in found]
    return list(zip([0, *starts[1:]], (match[1] for match in found), strict=False))


@given(texts, st.sampled_from([b"", b"\xef\xbb\xbf"]), st.sampled_from([3, 7, 1000]))
def test_text(monkeypatch, text, bom, read_bytes):
    monkeypatch.setattr(lines, "READ_BYTES", read_bytes)
    data = bom + text.encode()
    for size in range(1, len(data) + 2):
        assert read_in_splits(data, overhand.Text(), size) == serial(text, bom=bom)


@settings(max_examples=30)
@given(st.lists(st.tuples(values, values), max_size=12))
def test_records(pairs):
    with overhand.Records().sink(file := io.BytesIO()) as sink:
        sink.extend("map", pairs)
    for size in (1, 2, 7, 30, 100, 10_000):
        assert repr(read_in_splits(file.getvalue(), overhand.Records(), size)) == repr(pairs)


@settings(max_examples=30)
@given(texts)
def test_utf_16_is_read_whole(write, text):
    path = write("t", text.encode("utf-16"))
    options = {"input_format": overhand.Text("utf-16"), "reducers": 0, "split_size": 3}
    result = overhand.run(overhand.Job(), input=path, inline=True, **options)
    assert list(result) == serial(text, "utf-16-le", b"..")


@given(st.lists(st.tuples(st.integers(0, 300), st.booleans()), min_size=1), st.integers(1, 400))
def test_splits_cover_the_files_once_and_in_order(shapes, size):
    files = [
        InputFile(str(n), "", length, splittable=cut) for n, (length, cut) in enumerate(shapes)
    ]
    pieces = [piece for split in plan_splits(files, size) for piece in split.ranges]
    covered = [(piece.file, at) for piece in pieces for at in range(piece.start, piece.end)]
    assert covered == [(file, at) for file in files for at in range(file.size)]
    assert all(piece.file.splittable or piece.start == 0 for piece in pieces)


def test_small_files_share_a_task():
    assert len(plan_splits([InputFile("", "", 10)] * 100, 1000)) == 1


def test_too_many_tasks_are_refused():
    with pytest.raises(overhand.UsageError, match="split_size"):
        plan_splits([InputFile("", "", 10**12)], 1)
