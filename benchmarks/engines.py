"""Each engine as a context that gives `run(workload, source, target)`, on two cores."""

import contextlib
import functools
import operator
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import overhand
from columns import run_columns
from environment import LOCAL, path_with
from jobs import job_for, run_job, run_rows
from pool import process_pool
from workloads import parser_for

# Spark and Daft import the functions in processes of their own.
os.environ.update(LOCAL, PYTHONPATH=path_with(Path(__file__).parent), POLARS_MAX_THREADS="2")


@contextlib.contextmanager
def overhand_cluster(run):
    with overhand.LocalCluster(workers=2, slots=1) as cluster, overhand.Client(cluster) as client:
        yield functools.partial(run, client)


@contextlib.contextmanager
def spark_session():
    from pyspark.sql import SparkSession

    os.environ["PYSPARK_PYTHON"] = sys.executable
    settings = {
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.driver.memory": "4g",
    }
    with SparkSession.builder.master("local[2]").config(map=settings).getOrCreate() as session:
        session.sparkContext.setLogLevel("ERROR")
        yield session


def _line_of(pair):
    return f"{pair[0]}\t{pair[1]}"


@contextlib.contextmanager
def pyspark():
    from pyspark.rdd import portable_hash

    def run(workload, source, target):
        mapper, reducer, parse = workload.map, workload.reduce, parser_for(workload.data)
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


@contextlib.contextmanager
def daft():
    from on_daft import run

    yield run


@contextlib.contextmanager
def polars():
    from on_polars import run

    yield run


class Engine(NamedTuple):
    package: str
    start: Callable
    colour: str
    python: str = "the same Python functions"  # what it runs, for the chart


ENGINES = {
    "Overhand jobs": Engine("overhand", lambda: overhand_cluster(run_job), "#084c94"),
    "Overhand rows": Engine("overhand", lambda: overhand_cluster(run_rows), "#2b8ae8"),
    "Overhand on Spark": Engine("pyspark", overhand_on_spark, "#a9cdf2"),
    "Process pool": Engine("multiprocessing", process_pool, "#434b54"),
    "Daft": Engine("daft", daft, "#7d8894"),
    "PySpark": Engine("pyspark", pyspark, "#bcc4cd"),
    "Overhand columns": Engine(
        "pyarrow",
        lambda: overhand_cluster(run_columns),
        "#14915f",
        "Python for each Arrow batch, and to reduce index and sessions",
    ),
    "Polars": Engine("polars", polars, "#e39b2d", "its own expressions; no Python"),
}
