"""The whole programs on one core. Only those that need pyarrow or NumPy pay for importing them."""

import csv
import gzip
import json
from collections import defaultdict

import record_functions as each


def reviews_of(path):
    with gzip.open(path) as lines:
        for line in lines:
            yield json.loads(line.decode())


def rows_of(path):
    from pyarrow import parquet

    for batch in parquet.ParquetFile(path).iter_batches():
        yield from batch.to_pylist()


def save(rows, out, partition_by=None):
    """Each call adds files of its own to the folder."""
    from pyarrow import Table, parquet

    parquet.write_to_dataset(Table.from_pylist(rows), out, partition_by)


def clean_one(path, out):
    out.mkdir(exist_ok=True)
    with gzip.open(out / path.name, "wt", compresslevel=6) as file:
        for review in filter(each.is_useful, reviews_of(path)):
            file.write(json.dumps(each.anonymous(review)) + "\n")


def clean(data, out):
    for path in data.glob("reviews/*"):
        clean_one(path, out)


def dedup(data, out):
    seen, kept = set(), []
    for path in sorted(data.glob("reviews/*")):
        for review in reviews_of(path):
            if (digest := each.digest(review)) not in seen:
                seen.add(digest)
                kept.append(review)
    save(kept, out)


class DepotDay:
    def __init__(self):
        self.takings, self.bikes, self.seconds = 0, set(), []

    def totals(self):
        import numpy

        p90 = float(numpy.quantile(self.seconds, 0.9))
        return {"takings": self.takings, "bikes": len(self.bikes), "p90": p90}


def report(data, out):
    with (data / "trips" / "bikes.csv").open() as file:
        depots = {bike["bike"]: bike["depot"] for bike in csv.DictReader(file)}
    days = defaultdict(DepotDay)
    for path in data.glob("trips/*.txt"):
        with path.open() as lines:
            for trip in map(each.trip, lines):
                day = days[depots[trip["bike"]], trip["day"]]
                day.takings += trip["fare"]
                day.bikes.add(trip["bike"])
                day.seconds.append(trip["seconds"])
    save([{"depot": key[0], "day": key[1], **day.totals()} for key, day in days.items()], out)


def join(data, out):
    products = {row["product"]: row for row in rows_of(data / "shipments" / "products.parquet")}
    for path in data.glob("shipments/sent-*"):
        costs = [each.postage(row | products[row["product"]]) for row in rows_of(path)]
        save(costs, out, ["weekday"])


def rank(data, out):
    users = defaultdict(list)
    for path in data.glob("follows/*"):
        for row in rows_of(path):
            users[row["user"]].append(row["followed"])
    scores = dict.fromkeys(users, 1.0)
    for _ in range(each.ROUNDS):
        received = dict.fromkeys(users, 1 - each.DAMPING)
        for user, followed in users.items():
            share = each.DAMPING * scores[user] / len(followed)
            for other in followed:
                received[other] += share
        scores = received
    save([{"user": user, "score": score} for user, score in scores.items()], out)


def speech_of(path):
    return each.speech(path.read_text())


def files(data, out):
    save([speech_of(path) for path in data.glob("subtitles/*/*.srt")], out)


def items(data, out):
    each.save_totals([each.with_bits(number) for number in range(each.how_many(data))], out)


def hello(data, out):
    each.save_totals([each.with_bits(number) for number in range(8)], out)
