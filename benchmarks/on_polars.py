"""The main workloads as Polars expressions, which run no Python for a record."""

import polars as pl

from workloads import MAIN, SESSION_GAP, WARM_UP

PLAIN_LINES = {"separator": "\t", "include_header": False, "quote_style": "never"}


def query_for(workload, files):
    def scan(separator="\t", **schema):
        return pl.scan_csv(
            files, separator=separator, schema=schema, has_header=False, quote_char=None
        )

    words = pl.col("text").str.split(" ")
    match workload.data:
        case _ if workload in (MAIN["word count"], WARM_UP):
            return scan(text=pl.String).select(words).explode("text").group_by("text").len()
        case "quotes":
            names = ["day", "market", "stock", "low", "high", "volume"]
            return scan(**dict.fromkeys(names, pl.String)).group_by("market").len()
        case "documents":
            postings = scan(number=pl.Int64, text=pl.String).with_columns(words).explode("text")
            index = postings.group_by("text").agg(pl.col("number").unique().sort())
            return index.with_columns(pl.col("number").cast(pl.List(pl.String)).list.join(" "))
        case "clicks":
            clicks = scan(visitor=pl.String, second=pl.Int64, page=pl.String)
            pauses = (pl.col("second").sort().diff() > SESSION_GAP).sum()
            return clicks.group_by("visitor").agg(pauses + 1)
        case "records":
            return scan(" ", key=pl.String, rest=pl.String).sort("key")
        case "sales.csv":
            return pl.scan_csv(files).group_by("product").agg(pl.sum("pence"))
        case "sales.jsonl":
            return pl.scan_ndjson(files).group_by("product").agg(pl.sum("pence"))
    raise NotImplementedError("This workload is about Python's objects.")


def run(workload, source, target):
    query = query_for(workload, sorted(source.iterdir()))
    target.mkdir()
    query.sink_csv(target / "part-00000", **PLAIN_LINES)
