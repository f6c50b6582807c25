"""The main workloads as Overhand pipelines on named fields and Arrow batches."""

import pyarrow as pa
import pyarrow.compute as pc

import overhand
import workloads
from overhand import agg


def plain(delimiter, header):
    return overhand.Csv(delimiter, header=header, quote=None, escape_formulas=False)


def split_words(lines):
    return pa.table({"word": pc.list_flatten(pc.ascii_split_whitespace(lines["value"]))})


def split_documents(documents):
    words = pc.ascii_split_whitespace(documents["text"])
    numbers = pc.take(pc.cast(documents["number"], pa.int64()), pc.list_parent_indices(words))
    return pa.table({"word": pc.list_flatten(words), "number": numbers})


def with_numbers(rows, key, number):
    """CSV gives text, so the column `number` is converted."""
    return rows.map_batches(
        lambda table: pa.table({key: table[key], number: pc.cast(table[number], pa.int64())}),
        format="arrow",
    )


def run_columns(client, workload, source, target):
    def read(*names, delimiter="\t"):
        return client.read(source, plain(delimiter, list(names)))

    output_format = overhand.Text()
    match workload.data:
        case _ if workload in (workloads.MAIN["word count"], workloads.WARM_UP):
            words = client.read(source).map_batches(split_words, format="arrow")
            result = words.group_by("word").aggregate(agg.count())
        case "quotes":
            quotes = read("day", "market", "stock", "low", "high", "volume")
            result = quotes.group_by("market").aggregate(agg.count())
        case "documents":
            words = read("number", "text").map_batches(split_documents, format="arrow")
            result = words.group_by("word", value="number").reduce(workloads.documents)
        case "clicks":
            clicks = with_numbers(read("visitor", "second", "page"), "visitor", "second")
            visitors = clicks.group_by("visitor", value="second", order_by="second")
            result = visitors.reduce(workloads.sessions)
        case "records":
            result = read("key", "rest", delimiter=" ").sort("key")
            output_format = plain("\t", header=False)
        case "sales.csv":
            sales = with_numbers(client.read(source, overhand.Csv()), "product", "pence")
            result = sales.group_by("product").aggregate(agg.sum("pence"))
        case "sales.jsonl":
            sales = client.read(source, overhand.JsonLines())
            result = sales.group_by("product").aggregate(agg.sum("pence"))
        case _:
            raise NotImplementedError("This workload is about Python's objects.")
    result.write(target, output_format)
