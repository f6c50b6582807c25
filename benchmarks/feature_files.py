"""The kinds of file in `features.py`: for each, Overhand's format and a plain loop's code."""

import bz2
import contextlib
import csv
import gzip
import json
import lzma
import pickle
import zlib
from collections.abc import Callable
from itertools import chain, islice
from typing import Any, NamedTuple

import overhand

BATCH = 50_000


def batches(items, size=BATCH):
    items = iter(items)
    return iter(lambda: list(islice(items, size)), [])


def opened(path, mode):
    """At the levels of compression that the formats' own commands use."""
    if path.suffix == ".gz":
        return gzip.open(path, mode, compresslevel=6)
    if path.suffix == ".zst":
        try:
            from compression import zstd
        except ImportError:
            from backports import zstd
        return zstd.open(path, mode)
    return {".bz2": bz2.open, ".xz": lzma.open}.get(path.suffix, open)(path, mode)


def read_text(path):
    with opened(path, "rt") as file:
        for line in file:
            yield line[:-1]


def read_csv(path):
    with path.open(newline="") as file:
        yield from csv.DictReader(file)


def read_parquet(path):
    from pyarrow import parquet

    return chain.from_iterable(b.to_pylist() for b in parquet.ParquetFile(path).iter_batches())


def read_pickles(path):
    with path.open("rb") as file, contextlib.suppress(EOFError):
        while True:
            yield from pickle.load(file)


def write_text(path, items):
    with opened(path, "wt") as file:
        for batch in batches(items, 1000):
            if isinstance(batch[0], tuple):
                batch = [f"{key}\t{value}" for key, value in batch]
            file.write("\n".join(batch) + "\n")


def write_csv(path, rows):
    first = next(rows := iter(rows))
    with path.open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(first)
        writer.writerows(map(dict.values, chain([first], rows)))


def write_json_lines(path, rows):
    write_text(path, map(json.dumps, rows))


def write_parquet(path, rows):
    import pyarrow
    from pyarrow import parquet

    first = next(tables := map(pyarrow.Table.from_pylist, batches(rows)))
    with parquet.ParquetWriter(path, first.schema) as writer:
        for table in chain([first], tables):
            writer.write_table(table)


def write_pickles(path, items):
    with path.open("wb") as file:
        for batch in batches(items, 1000):
            pickle.dump(batch, file)


def write_in_folders(path, folders_and_lines):
    with contextlib.ExitStack() as stack:
        files = {}
        for folder, line in folders_and_lines:
            if folder not in files:
                (path.parent / folder).mkdir()
                files[folder] = stack.enter_context((path.parent / folder / path.name).open("w"))
            files[folder].write(line + "\n")


def write_partitions(path, rows):
    write_in_folders(path, (("day=" + row["day"], json.dumps(row)) for row in rows))


class Kind(NamedTuple):
    format: Any
    suffix: str = ""
    read: Callable = read_text
    write: Callable = write_text
    options: dict = {}  # for Overhand's output
    files: int = 4  # of an input


COMPRESSIONS = {"gzip": ".gz", "bzip2": ".bz2", "xz": ".xz", "zstd": ".zst"}
KINDS = {
    "text": Kind(overhand.Text()),
    "CSV": Kind(overhand.Csv(), ".csv", read_csv, write_csv),
    "JSON Lines": Kind(
        overhand.JsonLines(),
        ".jsonl",
        lambda path: map(json.loads, read_text(path)),
        write_json_lines,
    ),
    "JSON": Kind(
        overhand.Json(),
        ".json",
        lambda path: json.loads(path.read_bytes()),
        lambda path, rows: path.write_text(json.dumps(rows)),
    ),
    "Parquet": Kind(overhand.Parquet(), ".parquet", read_parquet, write_parquet),
    "Records": Kind(overhand.Records(), ".pickle", read_pickles, write_pickles),
    "whole files": Kind(overhand.WholeFiles(), read=lambda path: [(path, path.read_text())]),
    "one gzip file": Kind(overhand.Text(), ".gz", files=1),
    "folders": Kind(overhand.Text(), write=write_in_folders),
    "partitions": Kind(
        overhand.JsonLines(), ".jsonl", write=write_partitions, options={"partition_by": "day"}
    ),
} | {
    name: Kind(overhand.Text(), suffix, options={"compression": name})
    for name, suffix in COMPRESSIONS.items()
}


def lines_of(path, kind):
    """What a part holds, as bytes that do not depend on who wrote it."""
    if kind == "Parquet":
        import polars

        return polars.read_parquet(path).write_ndjson().encode().splitlines()
    if kind == "Records":
        pairs = read_pickles(path)
        if path.suffix != ".pickle":
            pairs = overhand.Client("inline").read(path, overhand.Records())
        return [repr(pair).encode() for pair in pairs]
    with opened(path, "rb") as file:
        return file.read().splitlines()[kind == "CSV" :]


def fingerprint(folder, kind, is_ordered):
    """The number of lines and their checksum, for each subfolder."""
    found = {}
    for part in sorted(folder.rglob("part-*")):
        count, checksum = found.get(place := part.parent.relative_to(folder), (0, 0))
        lines = lines_of(part, kind)
        if is_ordered:
            checksum = zlib.crc32(b"".join(lines), checksum)
        else:
            checksum += sum(map(zlib.crc32, lines))
        found[place] = count + len(lines), checksum
    return {place: totals for place, totals in found.items() if totals[0]}
