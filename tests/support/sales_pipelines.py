"""Pipelines over (city, amount) pairs, for test_every_runner.py. Each returns what it found."""

import json
import random
from collections import defaultdict
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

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


def as_rows(sales):
    return sales.map(lambda sale: {"city": sale[0], "amount": sale[1]})


def refusal(action):
    try:
        action()
    except overhand.Error as error:
        return str(error)
    return ""


def merged(client, sales):
    regions = client.from_items([{"city": "Faro", "amount": -1}, {"city": "Beja", "amount": -2}])
    found = []
    for how in "left", "outer":
        rows = as_rows(sales).merge(regions, "city", how=how).select("amount_right", "city")
        found.append({tuple(row.values()) for row in rows})
    return found


def typed_cells(client, sales):
    """The two bad sales are skipped, since their cells do not convert."""
    rows = client.read("in", overhand.Csv(types={"amount": int})).with_settings(skip_bad_records=2)
    rows.sort("amount").write(
        "out.parquet", overhand.Parquet(schema=pa.schema({"amount": "uint8"}))
    )
    table = client.read("out.parquet").to_arrow()
    return str(table["amount"].type), table["amount"].to_pylist()


def carried_types(client, sales):
    def embed(batch):
        amounts = batch["amount"].astype("int16")
        return {"amount": amounts, "vector": amounts[:, None].repeat(2, 1).astype("float32")}

    vectors = as_rows(sales).map_batches(embed, 16, "numpy").sort("amount").cache()
    vectors.map_batches(lambda frame: frame, 7, "pandas").write("out.parquet")
    nothing = vectors.filter(lambda row: False).to_arrow()
    table = pq.read_table("out.parquet")
    kinds = table["amount"].type, table["vector"].type.value_type
    return list(map(str, kinds)), table["vector"][-1].as_py(), nothing.column_names


def cannot_be_meant(client, sales):
    rows, texts = as_rows(sales), client.from_items([{"amount": "9"}, {"amount": "120"}])
    said = [refusal(rows.join(texts, "amount", how=how).count) for how in ("left", "outer")]
    said += (
        refusal(texts.sort("amount").count),
        refusal(rows.group_by("town").aggregate(agg.count()).count),
    )
    causes = "No keys can match", "No keys can match", "types=", "town"
    return [cause in message for cause, message in zip(causes, said, strict=True)]


def with_gaps(client, sales):
    rows = sales.map(lambda sale: {"city": sale[0]} | ({"fee": 2} if sale[1] > 50 else {}))
    return rows.aggregate(agg.sum("fee")), rows.distinct().count()


def changed_in_a_large_group(client, sales):
    def numbered(_, rows):
        for number, row in enumerate(rows):
            row["number"] = number
        return rows

    padded = sales.map(lambda sale: {"note": f"{sale}" * 3000})
    return padded.group_by(lambda _: 0).reduce(numbered).aggregate(agg.sum("number"))


async def is_odd(number):
    return number % 2


def awaited_and_flattened(client, sales):
    odd = sales.filter(lambda sale: is_odd(sale[1]))
    return [row["n"] for row in odd.flat_map(lambda sale: pa.table({"n": [sale[1]] * 2}))]


def a_file_for_each(client, sales):
    totals = sales.group_by(0, value=1).aggregate(agg.sum())
    totals.map(lambda total: (f"{total[0]}/sum.txt", str(total[1]))).write(
        "out", overhand.WholeFiles()
    )
    return sorted((path.parent.name, int(path.read_text())) for path in Path("out").glob("*/*.txt"))


def named_outputs(client, sales):
    sales.write("out.csv.gz")
    (part, *_) = Path("out.csv.gz").glob("part-*")
    return part.suffixes, sorted(tuple(row.values()) for row in client.read("out.csv.gz"))


def daily_tables(client, sales):
    """A second day with a new column, and then the first one mended from itself."""
    found = []
    for name in "days.parquet", "days.jsonl":
        options = {"partition_by": "day", "overwrite": "partitions"}
        client.from_items([{"day": 7, "tons": -1}]).write(name, **options)
        client.from_items([{"day": 8, "tons": 2, "note": "gale"}]).write(name, **options)
        mended = client.read(f"{name}/day=7").map(lambda row: row | {"day": 7.0, "tons": 1})
        mended.write(name, **options)
        found.append([(row["day"], row["tons"], row.get("note")) for row in client.read(name)])
    return found
