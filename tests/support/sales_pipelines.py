"""Pipelines over (city, amount) pairs, for test_every_runner.py. Each returns what it found."""

import json
import random
from collections import defaultdict
from decimal import Decimal

import overhand
from overhand import agg


def parse(row):
    sale = row["city"], int(row["amount"])
    overhand.count("sales")
    return sale


def largest_odd(client, sales):
    odd = sales.flat_map(lambda sale: [sale] * (sale[1] % 2)).map_batches(list, 7).filter(bool)
    return list(odd.sort(overhand.descending(1)).limit(9))


def summaries(client, sales):
    results = {"sum": agg.sum(), "kinds": agg.count_distinct(), "most": agg.quantile(1)}
    rows = sales.group_by(0, value=1).aggregate(**results)
    return sorted(tuple(row.values()) for row in rows)


def with_regions(client, sales):
    names = client.from_items(["regions.json"]).with_settings(files=["regions.json"])
    regions = names.flat_map(lambda name: json.loads(overhand.file(name).read_text()).items())
    return sorted((*sale, region) for sale, (_, region) in sales.join(regions, 0))


class Totals(overhand.Job):
    reduce = agg.sum()
    partitioner = overhand.RangePartitioner()
    reducers = 2


def with_totals(client, sales):
    pairs = sales.join(sales.apply(Totals()), 0, how="outer")
    return sorted((*sale, total) for sale, (_, total) in pairs)


def rewritten(client, sales):
    rows = sales.map(lambda sale: {"city": sale[0], "amount": sale[1]})
    rows.write("out", overhand.Parquet(), partition_by="city")
    fewer = rows.filter(lambda row: row["city"] == "Porto" and row["amount"] > 50)
    fewer.write("out", overhand.Parquet(), partition_by="city", overwrite="partitions")
    return sorted((row["city"], row["amount"]) for row in client.read("out"))


def both_outputs(client, sales):
    large = sales.filter(lambda sale: sale[1] > 50)
    counts = sales.group_by(0).aggregate(agg.count())
    first, second = overhand.write_all(
        one.write(name, overhand.Records(), lazy=True)
        for name, one in {"large": large, "counts": counts}.items()
    )
    skipped = [warning.split()[1].rstrip(":") for warning in first.warnings]
    return list(first), sorted(second), first.counters["sales"], skipped


def by_columns(client, sales):
    """From a batch to Parquet, and from there through a join, aggregates and a sort to CSV."""
    rows = sales.map(lambda sale: {"city": sale[0], "amount": sale[1], "price": Decimal("0.5")})
    rows.map_batches(lambda table: table, 16, "arrow").write("table", overhand.Parquet())
    table = client.read("table")
    dear = table.map_batches(lambda frame: frame[frame.amount > 50], format="pandas")
    results = {"sum": agg.sum("amount"), "least": agg.min("amount"), "price": agg.sum("price")}
    totals = table.join(dear, "amount", how="semi").group_by("city").aggregate(**results)
    totals.sort(overhand.descending("city")).write("out", overhand.Csv())
    return [tuple(row.values()) for row in client.read("out")]


class Tariff:
    async def __aenter__(self):
        self.rate = 3

    async def __aexit__(self, *error):
        del self.rate

    async def __call__(self, sale):
        return sale[0], self.rate * sale[1]


def with_tariff(client, sales):
    odd = sales.filter(lambda sale: sale[1] % 2, concurrency=1)
    return list(odd.map(Tariff(), concurrency=5))


def doubled(client, sales):
    for _ in range(2):
        sales = sales.map(lambda sale: (sale[0], 2 * sale[1])).cache()
    return list(sales)


def split_in_two(client, sales):
    marked = sales.map(lambda sale: (sale, random.random() < 0.5))
    chosen, others = marked.filter(lambda pair: pair[1]), marked.filter(lambda pair: not pair[1])
    return sorted(sale for sale, _ in (*chosen, *others))


WEIGHTS = defaultdict(lambda: 1)


def weighted(client, sales):
    WEIGHTS.update({"Faro": 8})
    datasets = []
    for least in (0, 50):

        def is_dear(sale):
            return sale[1] >= least  # noqa: B023

        datasets.append(sales.filter(lambda sale: is_dear(sale)))
    return [dear.aggregate(agg.sum(lambda sale: WEIGHTS.copy()[sale[0]])) for dear in datasets]
