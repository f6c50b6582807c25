"""Each engine as a context that gives `run(workload, source, target)`, on two cores."""

import contextlib
import csv
import json
import operator
import os
import sys
from pathlib import Path

import overhand
from data import CSV_HEADER
from jobs import job_for

HERE = str(Path(__file__).parent)
os.environ.update(SPARK_LOCAL_IP="127.0.0.1", AWS_EC2_METADATA_DISABLED="true")


@contextlib.contextmanager
def overhand_cluster():
    with overhand.LocalCluster(workers=2, slots=1) as cluster, overhand.Client(cluster) as client:
        yield lambda workload, source, target: client.run(job_for(workload), source, target)


@contextlib.contextmanager
def spark_session():
    from pyspark.sql import SparkSession

    os.environ.update(PYSPARK_PYTHON=sys.executable, PYTHONPATH=HERE)
    settings = {
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.driver.memory": "4g",
    }
    with SparkSession.builder.master("local[2]").config(map=settings).getOrCreate() as session:
        session.sparkContext.setLogLevel("ERROR")
        yield session


def _parser(data):
    """From the lines of a partition to the records that `map` takes."""
    header = CSV_HEADER
    if data.endswith(".csv"):
        return lambda lines: csv.DictReader(filter(header.__ne__, lines), header.split(","))
    return (lambda lines: map(json.loads, lines)) if data.endswith(".jsonl") else iter


def _line_of(pair):
    return f"{pair[0]}\t{pair[1]}"


@contextlib.contextmanager
def pyspark():
    from pyspark.rdd import portable_hash

    def run(workload, source, target):
        mapper, reducer, parse = workload.map, workload.reduce, _parser(workload.data)
        lines, count = session.sparkContext.textFile(str(source)), workload.reducers or 4
        if lines.getNumPartitions() > 100:
            lines = lines.coalesce(8)  # as anyone would, for many small files
        pairs = lines.mapPartitions(lambda part: (p for r in parse(part) for p in mapper(None, r)))
        if workload.adds:
            place = workload.partition
            where = (lambda key: place(key, count)) if place else portable_hash
            pairs = pairs.reduceByKey(operator.add, count, where)
        elif workload.is_grouped:
            groups = pairs.map(lambda pair: (pair[0][0], pair[1])).groupByKey(count)
            pairs = groups.flatMap(lambda group: reducer(group[0], sorted(group[1])))
        elif reducer:
            pairs = pairs.groupByKey(count).flatMap(lambda group: reducer(*group))
        else:
            pairs = pairs.sortByKey(numPartitions=count)
        pairs.map(_line_of).saveAsTextFile(str(target))

    with spark_session() as session:
        yield run


@contextlib.contextmanager
def overhand_on_spark():
    with spark_session() as spark:
        yield lambda workload, source, target: overhand.spark.run(
            spark, job_for(workload), source, target
        )


def _mapped(lines, workload):
    records = _parser(workload.data)(line.removesuffix("\n") for line in lines)
    pairs = (pair for record in records for pair in workload.map(None, record))
    return pairs if workload.adds else list(pairs)  # `groupby` may send them to another worker.


def _reduced(group, workload):
    values = [value for _, value in group[1]]
    return list(workload.reduce(group[0], sorted(values) if workload.is_grouped else values))


@contextlib.contextmanager
def dask_bags():
    from dask import bag
    from distributed import Client

    def run(workload, source, target):
        if not workload.reduce or workload.reducers:
            raise NotImplementedError("A bag can neither be sorted nor be told its partitions.")
        pairs = bag.read_text(f"{source}/*").map_partitions(_mapped, workload=workload)
        if workload.adds:
            pairs = pairs.foldby(lambda p: p[0], lambda total, p: total + p[1], 0, operator.add, 0)
        else:
            key_of = (lambda pair: pair[0][0]) if workload.is_grouped else (lambda pair: pair[0])
            pairs = pairs.groupby(key_of).map(_reduced, workload=workload).flatten()
        pairs.map(_line_of).to_textfiles(f"{target}/part-*", last_endline=True)

    os.environ["PYTHONPATH"] = HERE
    with Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None):
        yield run


# Each engine, with the package that it needs.
ENGINES = {
    "Overhand": ("overhand", overhand_cluster),
    "PySpark": ("pyspark", pyspark),
    "Overhand on Spark": ("pyspark", overhand_on_spark),
    "Dask bags": ("distributed", dask_bags),
}
