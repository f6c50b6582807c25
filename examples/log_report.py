"""Sessions, users, slow requests and top pages for each country, as Parquet by day.

python examples/log_report.py examples/data/hits.jsonl examples/data/users.csv report
"""

import sys

import overhand
from overhand import agg


def mark_sessions(user, hits):
    last = float("-inf")
    for hit in hits:
        yield hit | {"starts_session": hit["second"] - last > 30 * 60}
        last = hit["second"]


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    hits = overhand.read(sys.argv[1]).group_by("user", order_by="second").reduce(mark_sessions)
    rows = hits.merge(overhand.read(sys.argv[2]), "user")
    report = rows.group_by(["day", "country"]).aggregate(
        sessions=agg.sum("starts_session"),
        users=agg.count_distinct("user"),
        p95_ms=agg.quantile(0.95, "ms"),
        top_pages=agg.most_common(3, "page"),
    )
    report.write(sys.argv[3], overhand.Parquet(), partition_by="day")
