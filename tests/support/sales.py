"""The jobs of test_every_runner.py. They are apart from it so that tasks import little."""

import importlib.metadata
import json
import random
from collections import Counter
from pathlib import Path

import overhand


class Bars(overhand.Format):
    """A user's own format: a row to a line, with bars between its cells."""

    def read(self, file):
        for line in file:
            yield None, line.decode().rstrip("\n").split("|")

    def write(self, file, key, row):
        file.write("|".join(map(str, row.values())).encode() + b"\n")


def parse(record):
    """A sale's city and amount, from the record of any format."""
    if isinstance(record, dict):
        return record["city"], int(record["amount"])
    city, amount = record.split("\t") if isinstance(record, str) else record
    return city, int(amount)


class Sales(overhand.Job):
    def map(self, key, record):
        self.count("sales")
        yield parse(record)


class Totals(Sales):
    def reduce(self, city, amounts):
        self.count("cities")
        yield city, sum(amounts)


class WithPackages(Sales):
    def reduce(self, city, amounts):
        import numpy

        assert importlib.metadata.version("iniconfig")  # Only `requirements` leads to this one.
        yield city, int(numpy.fromiter(amounts, int).sum())


class CombinedTotals(Totals):
    combine = Totals.reduce


class PlainTotals(Sales):
    """The kernel stands in for these hooks."""

    def reduce(self, city, amounts):
        yield city, sum(amounts)

    combine = reduce


class MeanOfMeans(Sales):
    def reduce(self, city, amounts):
        yield city, sum(amounts) / len(amounts)

    combine = reduce


class MaxUnderSum(Totals):
    def combine(self, city, amounts):
        yield city, max(amounts)


class SumUnderLen(Sales):
    combine = Totals.reduce

    def reduce(self, city, amounts):
        yield city, len(amounts)


class EvenAndOdd(Totals):
    reducers = 2

    def partition(self, city, amount, n):
        return amount % n


class LargestFirst(overhand.Job):
    def map(self, key, record):
        city, amount = parse(record)
        yield (city, overhand.descending(amount)), amount

    def group(self, key):
        return key[0]

    def reduce(self, city, amounts):
        yield city, list(amounts)


class Nothing(overhand.Job):
    def map(self, key, record):
        return None


class Report(overhand.Job):
    """After `Totals`: a row for each city, in the folder of the region that a side file gives."""

    files = ["regions.json"]
    reducers = 2

    def setup(self):
        self.regions = json.loads(self.file("regions.json").read_text())

    def reduce(self, city, totals):
        row = {"city": city, "total": sum(totals), "all_sales": self.counters["sales"]}
        if isinstance(self.output_format, overhand.Text):
            row = tuple(row.values())
        yield city if isinstance(self.output_format, overhand.Records) else None, row

    def folder(self, key, row):
        return self.regions[row["city"] if isinstance(row, dict) else row[0]]


class ByParity(overhand.Job):
    """Map only, with a folder for even amounts and one for odd."""

    reducers = 0

    def map(self, key, record):
        city, amount = parse(record)
        yield None, {"city": city, "amount": amount}

    def folder(self, key, row):
        return f"parity/{'odd' if row['amount'] % 2 else 'even'}"


class Uneven(ByParity):
    """The first file's rows have whole numbers. The second's have floats, in another order."""

    def map(self, key, record):
        city, amount = parse(record)
        if self.task.input_path == "in/0":
            yield None, {"city": city, "amount": amount}
        else:
            yield None, {"amount": float(amount), "city": city}


class Sizes(overhand.Job):
    def map(self, path, text):
        yield Path(path).name, len(text)


TALLY = Counter()


class CountsInAGlobal(Totals):
    def map(self, key, record):
        city, amount = parse(record)
        TALLY[city] += amount

    def finish_map(self):
        return list(TALLY.items())


class Draws(overhand.Job):
    """What each kind of generator gives, as `(kind, number)`."""

    def __init__(self):
        self.seeded = random.Random(7)

    def setup(self):
        self.in_setup = self.seeded.random()

    def map(self, key, record):
        yield "setup", self.in_setup
        yield "seeded", self.seeded.random()
        yield "global", random.random()


class Distinct(overhand.Job):
    def reduce(self, kind, numbers):
        distinct = set(numbers)
        yield kind, distinct.pop() if len(distinct) == 1 else len(distinct)
