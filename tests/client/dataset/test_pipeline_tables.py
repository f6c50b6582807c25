"""Nothing is lost on the way between items and tables."""

import pandas as pd
import pyarrow as pa
import pytest

import overhand

inline = overhand.Client("inline")


@pytest.mark.parametrize(
    "table", [pa.table([[1], [2]], names=["n", "n"]), pd.DataFrame([[1, 2]], columns=["n", "n"])]
)
def test_two_columns_of_one_name_are_refused(table):
    with pytest.raises(overhand.Error, match="2 columns called 'n'"):
        inline.from_items(table)


def test_a_results_frame_keeps_a_large_int_beside_a_missing_one(out):
    rows = [{"id": 2**60 + 1}, {"id": None}]
    result = inline.from_items(rows).write(out, overhand.Parquet())
    assert result.to_pandas().to_dict("records") == rows


@pytest.mark.parametrize("length", [0, 2])
def test_a_results_frame_has_the_types_of_its_files(length, out):
    frame = pd.DataFrame({"depth": [0.5, 1.5]}, dtype="float32")[:length]
    assert inline.from_items(frame).write(out, overhand.Parquet()).to_pandas().equals(frame)
