"""The whole programs in a process pool, with Polars for whatever joins or groups.

Processes get paths, and send back Arrow tables or write their own files, so that rows are never
pickled one by one. They are forked, and do not collect cycles. Polars is imported only after the
fork, which its threads would not survive. There is no `rank`: in Polars it would run no Python.
"""

import functools
import gc
import multiprocessing

import record_functions as each
import with_loop


def spread(function, arguments, chunksize=1):
    gc.disable()
    with multiprocessing.get_context("fork").Pool() as pool:
        return pool.map(function, arguments, chunksize)


def table_from(rows_of, path):
    import pyarrow

    return pyarrow.Table.from_pylist(rows_of(path))


def gathered(rows_of, paths):
    """One Polars frame of all the files' rows."""
    import pyarrow  # before the fork, so that it is imported once

    tables = spread(functools.partial(table_from, rows_of), sorted(paths))
    import polars

    return polars.from_arrow(pyarrow.concat_tables(tables), rechunk=False)


def save(frame, out):
    frame.write_parquet(out / "all.parquet", compression="snappy", mkdir=True)


def clean(data, out):
    spread(functools.partial(with_loop.clean_one, out=out), data.glob("reviews/*"))


def with_digests(path):
    reviews = list(with_loop.reviews_of(path))
    for review in reviews:
        review["digest"] = each.digest(review)
    return reviews


def dedup(data, out):
    reviews = gathered(with_digests, data.glob("reviews/*"))
    save(reviews.filter(reviews["digest"].is_first_distinct()).drop("digest"), out)


def trips_of(path):
    with path.open() as lines:
        return list(map(each.trip, lines))


def report(data, out):
    trips = gathered(trips_of, data.glob("trips/*.txt"))
    from polars import col, scan_csv

    days = trips.lazy().join(scan_csv(data / "trips" / "bikes.csv"), "bike")
    totals = days.group_by("depot", "day").agg(
        takings=col("fare").sum(),
        bikes=col("bike").n_unique(),
        p90=col("seconds").quantile(0.9, "linear"),
    )
    save(totals.collect(), out)


@functools.cache
def products_in(folder):
    import polars

    return polars.read_parquet(folder / "products.parquet")


def join_one(path, out):
    import polars

    rows = polars.read_parquet(path).join(products_in(path.parent), "product")
    with_loop.save(list(map(each.postage, rows.iter_rows(named=True))), out, ["weekday"])


def join(data, out):
    spread(functools.partial(join_one, out=out), data.glob("shipments/sent-*"))


def files(data, out):
    with_loop.save(spread(with_loop.speech_of, data.glob("subtitles/*/*.srt"), None), out)


def items(data, out):
    each.save_totals(spread(each.with_bits, range(each.how_many(data)), None), out)


def hello(data, out):
    each.save_totals(spread(each.with_bits, range(8)), out)
