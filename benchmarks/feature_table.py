"""Each feature as Overhand does it, and as a plain loop does it.

Large libraries are imported where they are used, so that only the features that need them pay.
"""

import heapq
import operator
import statistics
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from functools import partial
from itertools import chain, islice
from operator import itemgetter
from typing import Any
from zoneinfo import ZoneInfo

import overhand
from feature_files import COMPRESSIONS, batches
from overhand import agg

ZONE = ZoneInfo("America/Chicago")


@dataclass(frozen=True)
class Feature:
    overhand: Any  # a job, a function of a dataset, or the options of `overhand streaming`
    loop: Callable | str  # from items to items, or a shell pipeline
    source: str = "text"  # a kind of file, or "memory"
    sink: str = "text"
    is_ordered: bool = False
    share: float = 1  # of the rows, where all would take minutes


def parse(line):
    time, user, page, ms, price = line.split("\t")
    return {"day": time[:10], "user": user, "page": page, "ms": int(ms), "price": price}


def on_rows(steps, loop, **options):
    return Feature(lambda d: steps(d.map(parse)), lambda lines: loop(map(parse, lines)), **options)


def summed(pairs):
    totals = {}
    for key, value in pairs:
        totals[key] = totals[key] + value if key in totals else value
    return totals.items()


def grouped(pairs):
    groups = defaultdict(list)
    for key, value in pairs:
        groups[key].append(value)
    return groups.items()


def job(pair_of, finish=None, **members):
    """Maps each line to a pair, and each key's values to one value."""

    def map(self, key, line):
        yield pair_of(line)

    def reduce(self, key, values):
        yield key, finish(values)

    hooks = {"map": map} | ({"reduce": reduce} if finish else {})
    return type("Step", (overhand.Job,), hooks | members)()


def shuffled(pair_of, finish, is_ordered=False, **members):
    def loop(lines):
        groups = grouped(map(pair_of, lines))
        return ((key, finish(values)) for key, values in (sorted(groups) if is_ordered else groups))

    return Feature(job(pair_of, finish, **members), loop, is_ordered=is_ordered)


def user_and_ms(line):
    fields = line.split("\t")
    return fields[1], int(fields[3])


def page_and_ms(row):
    return row["page"], int(row["ms"])


def user_and_zoned_time(line):
    time, user, _ = line.split("\t", 2)
    return user, datetime.fromisoformat(time + "Z").astimezone(ZONE)


def zoned_row(line):
    user, time = user_and_zoned_time(line)
    return {"user": user, "time": time}


def nested_row(line):
    time, user, page, ms, price = line.split("\t")
    request = {"path": page.split("/")[1:], "ms": int(ms)}
    return {"user": user, "request": request, "basket": [{"day": time[:10], "price": price}]}


# Formats


def reading(source, pair_of, share=1):
    return Feature(
        lambda d: d.map(pair_of).group_by(0).aggregate(agg.sum(1)),
        lambda items: summed(map(pair_of, items)),
        source,
        share=share,
    )


def writing(sink, change, share=1):
    return Feature(lambda d: d.map(change), partial(map, change), sink=sink, share=share)


def page_and_one(line):
    return line.split("\t")[2], 1


def distinct_users(file):
    return len({line.split("\t")[1] for line in file[1].splitlines()}), 1


SLOW_SHARE = {"bzip2": 0.2, "xz": 0.05}
FORMATS = {
    "text in": reading("text", page_and_one),
    **{f"{k} in": reading(k, page_and_ms) for k in ("CSV", "JSON Lines", "JSON", "Parquet")},
    "Records in": reading("Records", lambda pair: page_and_ms(pair[1])),
    "whole files in": reading("whole files", distinct_users),
    **{f"{k} in": reading(k, page_and_one, SLOW_SHARE.get(k, 1)) for k in COMPRESSIONS},
    "one gzip file in": reading("one gzip file", lambda line: page_and_ms(parse(line))),
    "text out": writing("text", user_and_ms),
    **{f"{kind} out": writing(kind, parse) for kind in ("CSV", "JSON Lines", "Parquet")},
    "zoned datetimes out": writing("Parquet", zoned_row),
    "nested rows out": writing("Parquet", nested_row),
    "Records out": writing("Records", user_and_ms),
    **{f"{k} out": writing(k, user_and_ms, SLOW_SHARE.get(k, 1)) for k in COMPRESSIONS},
    "partition_by": writing("partitions", parse),
    "folder hook": Feature(
        job(lambda line: (None, line), reducers=0, folder=lambda self, key, line: line[:10]),
        lambda lines: ((line[:10], line) for line in lines),
        sink="folders",
    ),
}

# Jobs


@dataclass
class Hit:
    page: str
    ms: int


def user_and_hit(line):
    _, user, page, ms, _ = line.split("\t")
    return user, Hit(page, int(ms))


def user_and_price(line):
    fields = line.split("\t")
    return fields[1], Decimal(fields[4])


def user_and_time(line):
    time, user, _ = line.split("\t", 2)
    return user, datetime.fromisoformat(time)


def user_and_nested_row(line):
    row = nested_row(line)
    return row["user"], row


def page_and_array(line):
    import numpy

    _, _, page, ms, _ = line.split("\t")
    return page, numpy.array([1, int(ms), len(line)])


class Visits(overhand.Job):
    reduce = agg.sum()

    def map(self, _, line):
        _, user, page, _ = line.split("\t", 3)
        yield (user, page), 1


class PagesOfUsers(Visits):
    def map(self, user_and_page, _):
        yield user_and_page[0], 1


class UsersByPages(Visits):
    def map(self, _, pages):
        yield pages, 1


def chain_by_hand(lines):
    visits = Counter((fields[1], fields[2]) for fields in (line.split("\t", 3) for line in lines))
    return Counter(Counter(user for user, _ in visits).values()).items()


def slow_hit(line):
    """Fails on about one line in a thousand."""
    user, ms = user_and_ms(line)
    return user, 1_000_000 // ms


def skipping_by_hand(lines):
    for line in lines:
        try:
            yield slow_hit(line)
        except ZeroDivisionError:
            continue


def by_checksum(self, user, ms, count):
    return zlib.crc32(user.encode()) % count


def placed(**members):
    return shuffled(user_and_ms, max, reducers=4, **members)


JOBS = {
    "array values": shuffled(page_and_array, lambda arrays: int(sum(arrays).sum())),
    "Decimal values": shuffled(user_and_price, sum),
    "datetime values": shuffled(user_and_time, lambda times: max(times).isoformat()),
    "zoned datetime values": shuffled(user_and_zoned_time, lambda times: max(times).isoformat()),
    "nested row values": shuffled(
        user_and_nested_row, lambda rows: sum(row["request"]["ms"] for row in rows)
    ),
    "dataclass values": shuffled(user_and_hit, lambda hits: sum(hit.ms for hit in hits)),
    "chain of three": Feature(
        overhand.chain(Visits(), PagesOfUsers(), UsersByPages()), chain_by_hand
    ),
    "hash partitioner": placed(partitioner=overhand.HashPartitioner(on=lambda user: user[:4])),
    "balanced partitioner": placed(partitioner=overhand.BalancedPartitioner()),
    "range partitioner": placed(partitioner=overhand.RangePartitioner(), is_ordered=True),
    "partition hook": placed(partition=by_checksum),
    "skipping": Feature(job(slow_hit, reducers=0, skip_bad_records=10**6), skipping_by_hand),
    "streaming": Feature(
        ["-mapper", "cut -f2", "-reducer", "uniq -c"],
        "cut -f2 | LC_ALL=C sort | uniq -c | sed 's/$/\t/'",  # Hadoop ends a lone key with a tab.
    ),
}

# Steps


def is_slow(row):
    return row["ms"] > 500


def ms_by_page(rows):
    return grouped((row["page"], row["ms"]) for row in rows)


def aggregating(aggregate, loop):
    return on_rows(lambda d: d.group_by("page").aggregate(aggregate).map(as_text), loop)


def on_values(aggregate, function):
    return aggregating(aggregate, lambda rows: ((k, function(v)) for k, v in ms_by_page(rows)))


def as_text(pair):
    return pair[0], str(pair[1])


def commonest(numbers):
    return heapq.nsmallest(3, Counter(numbers).items(), key=lambda pair: (-pair[1], pair[0]))


def slowest_by_hand(rows):
    pages = grouped((row["page"], row) for row in rows)
    return ((page, heapq.nlargest(3, hits, key=itemgetter("ms"))) for page, hits in pages)


def first_of_each_user(rows):
    firsts = {}
    for row in rows:
        firsts.setdefault(row["user"], row)
    return map(page_and_ms, firsts.values())


def last_page(user, pages):
    yield user, list(pages)[-1]


def last_pages_by_hand(rows):
    for user, hits in grouped((row["user"], (row["ms"], row["page"])) for row in rows):
        yield from last_page(user, (page for _, page in sorted(hits, key=itemgetter(0))))


def joined(is_wanted, how):
    """Each hit beside its user's total, of the hits that are wanted."""

    def steps(lines):
        pairs = lines.map(user_and_ms)
        totals = pairs.filter(is_wanted).group_by(0).aggregate(agg.sum(1))
        both = pairs.join(totals, 0, how=how)
        return both if how == "semi" else both.map(lambda p: (p[0][1], p[1][1] if p[1] else 0))

    def loop(lines):
        pairs = list(map(user_and_ms, lines))
        totals = dict(summed(filter(is_wanted, pairs)))
        if how == "semi":
            return (pair for pair in pairs if pair[0] in totals)
        if how == "inner":
            return ((ms, totals[user]) for user, ms in pairs if user in totals)
        return ((ms, totals.get(user, 0)) for user, ms in pairs)

    return Feature(steps, loop)


def page_and_total(row):
    return row["page"], row["total"]


def merged(rows):
    totals = rows.group_by("user").aggregate(total=agg.sum("ms"))
    return rows.merge(totals, "user").map(page_and_total)


def merged_by_hand(rows):
    rows = list(rows)
    sums = summed((row["user"], row["ms"]) for row in rows)
    totals = {user: {"total": total} for user, total in sums}
    return (page_and_total(row | totals[row["user"]]) for row in rows)


def doubled(batch):
    if isinstance(batch, list):
        return [{"page": row["page"], "ms": row["ms"] * 2} for row in batch]
    if hasattr(batch, "schema"):
        from pyarrow import compute

        return batch.select(["page"]).append_column("ms", compute.multiply(batch["ms"], 2))
    return {"page": batch["page"], "ms": batch["ms"] * 2}


def batching(kind):
    return Feature(
        lambda d: d.map_batches(doubled, format=kind).group_by("page").aggregate(agg.sum("ms")),
        lambda rows: summed(
            map(page_and_ms, chain.from_iterable(map(doubled, batches(rows, 1024))))
        ),
        "Parquet",
    )


STEPS = {
    "map": on_rows(lambda d: d.map(page_and_ms), partial(map, page_and_ms)),
    "flat_map": Feature(
        lambda d: d.flat_map(str.split), lambda lines: chain.from_iterable(map(str.split, lines))
    ),
    "filter": on_rows(
        lambda d: d.filter(is_slow).map(page_and_ms),
        lambda rows: map(page_and_ms, filter(is_slow, rows)),
    ),
    "group_by with order_by": on_rows(
        lambda d: d.group_by("user", value="page", order_by="ms").reduce(last_page),
        last_pages_by_hand,
    ),
    "distinct": on_rows(lambda d: d.distinct("user").map(page_and_ms), first_of_each_user),
    "sort": Feature(lambda d: d.sort(), sorted, is_ordered=True),
    "union": Feature(
        lambda d: d.map(user_and_ms).union(d.map(page_and_one)),
        lambda lines: (pair for line in lines for pair in (user_and_ms(line), page_and_one(line))),
    ),
    "limit": on_rows(
        lambda d: d.map(page_and_ms).limit(500_000),
        lambda rows: islice(map(page_and_ms, rows), 500_000),
        is_ordered=True,
    ),
    "apply": Feature(lambda d: d.apply(job(user_and_ms, max)), shuffled(user_and_ms, max).loop),
    **{
        f"{how} join": joined(lambda p: p[1] > 990, how)
        for how in ("inner", "left", "semi", "outer")
    },
    "merge": Feature(merged, merged_by_hand, "Parquet"),
    "agg.count": aggregating(agg.count(), lambda rows: Counter(r["page"] for r in rows).items()),
    "agg.sum": aggregating(agg.sum("ms"), lambda rows: summed((r["page"], r["ms"]) for r in rows)),
    "agg.mean": on_values(agg.mean("ms"), lambda numbers: sum(numbers) / len(numbers)),
    "agg.min": on_values(agg.min("ms"), min),
    "agg.max": on_values(agg.max("ms"), max),
    "agg.count_distinct": on_values(agg.count_distinct("ms"), lambda numbers: len(set(numbers))),
    "agg.quantile": on_rows(
        lambda d: (
            d.group_by("page").aggregate(agg.quantile(0.5, "ms")).map(lambda p: (p[0], float(p[1])))
        ),
        lambda rows: ((page, float(statistics.median(ms))) for page, ms in ms_by_page(rows)),
    ),
    "agg.most_common": on_values(agg.most_common(3, "ms"), commonest),
    "agg.top": aggregating(agg.top(3, by="ms"), slowest_by_hand),
    "agg.fold": on_values(agg.fold(int, lambda total, row: total + row["ms"], operator.add), sum),
    **{f"{kind} batches": batching(kind) for kind in ("list", "arrow", "pandas", "numpy")},
}

# To and from the client's memory. A list that an action gives is written as the loop's items are.


def in_arrow(rows):
    import pyarrow

    return pyarrow.Table.from_pylist(list(rows))


def in_pandas(rows):
    import pandas

    return pandas.DataFrame(rows)


def outline(table):
    return [(len(table), int(table["ms"].to_numpy().sum()))]


def three_rounds(rows):
    rows = rows.cache()
    return [(n, rows.filter(lambda row, n=n: row["ms"] > n).count()) for n in (10, 100, 900)]


def three_rounds_by_hand(rows):
    rows = list(rows)
    return [(n, sum(row["ms"] > n for row in rows)) for n in (10, 100, 900)]


def total_ms(rows):
    return [("ms", sum(row["ms"] for row in rows))]


MEMORY = {
    "to_arrow": on_rows(lambda d: outline(d.to_arrow()), lambda rows: outline(in_arrow(rows))),
    "to_pandas": on_rows(lambda d: outline(d.to_pandas()), lambda rows: outline(in_pandas(rows))),
    "cache": on_rows(three_rounds, three_rounds_by_hand),
    "iteration": on_rows(total_ms, total_ms),
    "from_items": reading("memory", lambda line: page_and_ms(parse(line))),
    "Pairs": Feature(job(user_and_ms, max), shuffled(user_and_ms, max).loop, "memory"),
}

FEATURES = FORMATS | JOBS | STEPS | MEMORY
