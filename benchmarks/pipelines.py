"""Times two whole pipelines on Overhand and on PySpark, and checks that the outputs agree.

python benchmarks/pipelines.py [--runs N] [--only NAME]... [--engine NAME]... [--scale X]
"""

import argparse
import contextlib
import csv
import importlib.util
import json
import statistics
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np

import data
import overhand
from engines import spark_session
from overhand import agg
from pipeline_functions import (
    as_line,
    bands,
    is_a_copy,
    links_in,
    mark_sessions,
    merged,
    own_label,
)
from run import fingerprint

HITS, DOCUMENTS = 1_500_000, 150_000
PARTITIONS = 4  # for Spark's two cores


def report_on_overhand(client, target, hits, users):
    marked = client.read(hits, overhand.JsonLines())
    marked = marked.group_by("user", order_by="second").reduce(mark_sessions)
    rows = marked.join(client.read(users, overhand.Csv()), "user").map(merged)
    report = rows.group_by(["day", "country"]).aggregate(
        sessions=agg.sum("starts_session"),
        users=agg.count_distinct("user"),
        p95_ms=agg.quantile(0.95, "ms"),
        top_pages=agg.most_common(3, "page"),
    )
    report.map(as_line).write(target / "report")


class Totals:
    """What Spark combines for each line of the report."""

    def __init__(self):
        self.sessions, self.users, self.ms, self.pages = 0, set(), Counter(), Counter()

    def add(self, row):
        self.sessions += row["starts_session"]
        self.users.add(row["user"])
        self.ms[row["ms"]] += 1
        self.pages[row["page"]] += 1
        return self

    def merge(self, other):
        self.sessions += other.sessions
        self.users |= other.users
        self.ms.update(other.ms)
        self.pages.update(other.pages)
        return self

    def row(self, day, country):
        return {
            "day": day,
            "country": country,
            "sessions": self.sessions,
            "users": len(self.users),
            "p95_ms": np.quantile(np.repeat(list(self.ms), list(self.ms.values())), 0.95),
            "top_pages": sorted(self.pages.items(), key=lambda page: (-page[1], page[0]))[:3],
        }


def report_on_spark(spark, target, hits, users):
    with next(users.iterdir()).open(newline="") as file:
        table = spark.broadcast({row["user"]: row for row in csv.DictReader(file)})

    def rows_of(group):
        user, own = group
        if details := table.value.get(user):
            for hit in mark_sessions(user, sorted(own, key=lambda hit: hit["second"])):
                row = merged((hit, details))
                yield (row["day"], row["country"]), row

    parsed = spark.textFile(str(hits)).map(json.loads)
    rows = parsed.keyBy(lambda hit: hit["user"]).groupByKey(PARTITIONS).flatMap(rows_of)
    totals = rows.aggregateByKey(Totals(), Totals.add, Totals.merge, PARTITIONS)
    totals.map(lambda pair: as_line(pair[1].row(*pair[0]))).saveAsTextFile(str(target / "report"))


def duplicates_on_overhand(client, target, articles):
    documents = client.read(articles, overhand.JsonLines())
    links = documents.flat_map(bands).group_by(0, value=1).reduce(links_in).distinct().cache()
    labels, total = links.map(own_label).distinct(), None
    while True:
        offers = links.join(labels, 0).map(lambda pair: (pair[0][1], pair[1][1]))
        labels = labels.union(offers).group_by(0).aggregate(agg.min(1)).cache()
        before, total = total, labels.aggregate(agg.sum(1))
        if total == before:  # Labels only fall, so none has changed.
            break
    copies = labels.filter(is_a_copy)
    kept = documents.join(copies, "id", other_on=0, how="anti")
    outputs = {"kept": kept, "rejects": copies}
    overhand.write_all(
        items.map(as_line).write(target / name, lazy=True) for name, items in outputs.items()
    )


def duplicates_on_spark(spark, target, articles):
    documents = spark.textFile(str(articles)).map(json.loads)
    links = documents.flatMap(bands).groupByKey(PARTITIONS).flatMap(lambda band: links_in(*band))
    # Links and labels are partitioned alike, so that their join needs no shuffle.
    links = links.distinct(PARTITIONS).partitionBy(PARTITIONS).cache()
    labels, total = links.map(own_label).reduceByKey(min, PARTITIONS), None
    cached = [links]
    while True:
        offers = links.join(labels, PARTITIONS).values()
        labels = labels.union(offers).reduceByKey(min, PARTITIONS).cache()
        cached.append(labels)
        before, total = total, labels.values().sum()
        if total == before:
            break
    copies = labels.filter(is_a_copy)
    rejected = spark.broadcast(set(copies.keys().collect()))
    kept = documents.filter(lambda document: document["id"] not in rejected.value)
    for name, items in {"kept": kept, "rejects": copies}.items():
        items.map(as_line).saveAsTextFile(str(target / name))
    for items in cached:
        items.unpersist()


# For each pipeline: its inputs at a given scale, and its code for each engine.
PIPELINES = {
    "log report": (
        lambda scale: data.site_log(int(HITS * scale)),
        {"Overhand": report_on_overhand, "PySpark": report_on_spark},
    ),
    "near duplicates": (
        lambda scale: [data.articles(int(DOCUMENTS * scale))],
        {"Overhand": duplicates_on_overhand, "PySpark": duplicates_on_spark},
    ),
}


def measure(pipeline, engine, inputs):
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        pipeline(engine, Path(folder), *inputs)
        seconds = time.perf_counter() - started
        return seconds, tuple(fingerprint(path, False) for path in sorted(Path(folder).iterdir()))


def race(name, engines, scale, runs):
    inputs_at, code = PIPELINES[name]
    for engine, running in engines.items():  # to warm up
        measure(code[engine], running, inputs_at(scale / 20))
    times, outputs = {engine: [] for engine in engines}, set()
    for _ in range(runs):
        for engine, running in engines.items():
            seconds, output = measure(code[engine], running, inputs_at(scale))
            times[engine].append(seconds)
            outputs.add(output)
    if len(outputs) > 1:
        raise SystemExit(f"The outputs for {name} differ.")
    return [statistics.median(seconds) for seconds in times.values()]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=list(PIPELINES))
    parser.add_argument("--engine", action="append", choices=["Overhand", "PySpark"])
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--scale", type=float, default=1, help="a factor for the inputs' sizes")
    options = parser.parse_args()
    wanted = options.engine or ["Overhand", "PySpark"]
    with contextlib.ExitStack() as running:
        engines = {}
        if "Overhand" in wanted:
            cluster = running.enter_context(overhand.LocalCluster(workers=2, slots=1))
            engines["Overhand"] = running.enter_context(overhand.Client(cluster))
        if "PySpark" in wanted and importlib.util.find_spec("pyspark"):
            engines["PySpark"] = running.enter_context(spark_session()).sparkContext
        elif "PySpark" in wanted:
            print("PySpark is left out: pyspark is not installed.")
        print(f"| Pipeline | {' | '.join(engines)} |\n|---|{'---:|' * len(engines)}")
        for name in options.only or PIPELINES:
            times = race(name, engines, options.scale, options.runs)
            print(f"| {name} | {' | '.join(f'{seconds:.2f}' for seconds in times)} |", flush=True)


if __name__ == "__main__":
    main()
