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
