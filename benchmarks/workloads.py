"""The functions that every engine is given, and the shape of each job."""

import csv
import json
import zlib
from collections.abc import Callable
from dataclasses import dataclass

CSV_HEADER = "order,product,pence,shop"
SESSION_GAP = 1800


def parser_for(data):
    """From lines to the records that `map` takes, for an engine that reads only lines."""
    if data.endswith(".csv"):
        return lambda lines: csv.DictReader(filter(CSV_HEADER.__ne__, lines), CSV_HEADER.split(","))
    return (lambda lines: map(json.loads, lines)) if data.endswith(".jsonl") else iter


def words(_, line):
    for word in line.split():
        yield word, 1


def market(_, line):
    yield line.split("\t", 2)[1], 1


def postings(_, line):
    number, _, text = line.partition("\t")
    document = int(number)
    for word in text.split():
        yield word, document


def click(_, line):
    visitor, second, _page = line.split("\t")
    yield (visitor, int(second)), int(second)


def record(_, line):
    yield line[:10], line[11:]


def long_keys(_, line):
    for word in line.split():
        yield "https://www.example.org/catalogue/products/reviews/by-word/" + word, 1


def int_keys(_, line):
    yield int(line.split("\t")[1]), 1


def float_keys(_, line):
    yield int(line.split("\t")[1]) / 7, 1


@dataclass(frozen=True)
class Visit:
    page: str
    hour: int

    def __str__(self):  # so that every engine writes it alike
        return f"{self.page} {self.hour}"


def dataclass_keys(_, line):
    _visitor, second, page = line.split("\t")
    yield Visit(page, int(second) // 3600 % 24), 1


def dict_values(_, line):
    visitor, second, page = line.split("\t")
    yield visitor, {"second": int(second), "page": page}


def sale(_, row):
    yield row["product"], int(row["pence"])


def total(key, numbers):
    yield key, sum(numbers)


def documents(word, numbers):
    yield word, " ".join(map(str, sorted(set(numbers))))


def sessions(visitor, seconds_in_order):
    count, previous = 0, None
    for second in seconds_in_order:
        count += previous is None or second - previous > SESSION_GAP
        previous = second
    yield visitor, count


def latest(visitor, clicks):
    yield visitor, max((click["second"], click["page"]) for click in clicks)[1]


def by_checksum(word, n):
    return zlib.crc32(word.encode()) % n


@dataclass(frozen=True)
class Workload:
    data: str
    map: Callable
    reduce: Callable | None = total
    adds: bool = True  # whether reduce is a sum, which every engine can combine
    is_grouped: bool = False  # by the first part of the key, in the order of the second
    partition: Callable | None = None
    reducers: int | None = None


MAIN = {
    "word count": Workload("text", words),
    "few keys": Workload("quotes", market),
    "index": Workload("documents", postings, documents, adds=False),
    "sessions": Workload("clicks", click, sessions, adds=False, is_grouped=True),
    "sort": Workload("records", record, None, adds=False),
    "CSV": Workload("sales.csv", sale),
    "JSON lines": Workload("sales.jsonl", sale),
}
WARM_UP = Workload("less-text", words)
SHAPES = {
    "non-ASCII text": Workload("greek", words),
    "long keys": Workload("less-text", long_keys),
    "int keys": Workload("fewer-clicks", int_keys),
    "float keys": Workload("fewer-clicks", float_keys),
    "dataclass keys": Workload("fewer-clicks", dataclass_keys),
    "dict values": Workload("fewer-clicks", dict_values, latest, adds=False),
    "partition hook": Workload("less-text", words, partition=by_checksum, reducers=4),
    "10,000 files": Workload("small-files", words),
    "500 reducers": Workload("less-text", words, reducers=500),
}
