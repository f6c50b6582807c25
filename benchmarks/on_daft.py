"""The main workloads on Daft: the Python functions on batches, in processes, and Daft's shuffle."""

from itertools import chain, repeat

import daft
import polars as pl
import pyarrow as pa
from daft import DataType

from on_polars import PLAIN_LINES
from workloads import MAIN, WARM_UP

READERS = {"csv": daft.read_csv, "jsonl": daft.read_json}


def mapped(workload, source):
    value_type = pa.int64() if workload.reduce else pa.string()
    pair_type = pa.struct({"key": pa.string(), "value": value_type})

    @daft.func.batch(return_dtype=DataType.from_arrow_type(pa.list_(pair_type)), use_process=True)
    def map_batch(records):
        keys, values = [], []
        for key, value in chain.from_iterable(map(workload.map, repeat(None), records.to_pylist())):
            keys.append(key)
            values.append(value)
        if workload.is_grouped:
            keys = [key[0] for key in keys]
        columns = [pa.array(keys, pa.string()), pa.array(values, value_type)]
        # Daft wants a list for each record. It is fastest if the last has all the pairs.
        starts = [*repeat(0, len(records)), len(keys)]
        return pa.ListArray.from_arrays(
            starts, pa.StructArray.from_arrays(columns, pair_type.names)
        )

    if read := READERS.get(workload.data.partition(".")[2]):
        table = read(f"{source}/*")
        record = daft.functions.to_struct(*map(daft.col, table.column_names))
    else:
        table, record = daft.read_text(f"{source}/*"), daft.col("text")
    pairs = daft.col("pairs")
    lists = table.select(map_batch(record).alias("pairs")).where(pairs.length() > 0)
    return lists.explode(pairs).select(pairs["key"], pairs["value"])


def reduced(workload, pairs):
    @daft.func.batch(return_dtype=DataType.string(), use_process=True)
    def reduce_batch(keys, groups):
        lists = map(sorted, groups.to_pylist()) if workload.is_grouped else groups.to_pylist()
        results = chain.from_iterable(map(workload.reduce, keys.to_pylist(), lists))
        return [str(value) for _, value in results]

    key, value = daft.col("key"), daft.col("value")
    if workload.adds:
        return pairs.groupby(key).sum(value)
    if not workload.reduce:
        return pairs.sort(key)
    groups = pairs.groupby(key).agg(value.list_agg())
    return groups.select(key, reduce_batch(key, value).alias("value"))


def run(workload, source, target):
    if workload not in (*MAIN.values(), WARM_UP):
        raise NotImplementedError("Daft needs the types of the keys and values.")
    table = reduced(workload, mapped(workload, source)).to_arrow()
    target.mkdir()
    pl.from_arrow(table).write_csv(target / "part-00000", **PLAIN_LINES)  # Daft's would quote.
