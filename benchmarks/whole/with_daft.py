"""The whole programs that shuffle tables, on Daft. Processes keep its functions off one GIL."""

import daft
import record_functions as each
from daft import DataType, col

TEXT, INT = DataType.string(), DataType.int64()
TRIP = DataType.struct({"day": TEXT, "bike": TEXT, "dock": TEXT, "seconds": INT, "fare": INT})
POSTAGE = DataType.struct({"shipment": INT, "weekday": TEXT, "aisle": TEXT, "pence": INT})


def applied(function, column, result_type):
    def on_batch(values):
        return [function(value) for value in values.to_pylist()]

    return daft.func.batch(return_dtype=result_type, use_process=True)(on_batch)(column)


def whole_row(frame):
    return daft.functions.to_struct(*frame.columns)


def dedup(data, out):
    reviews = daft.read_json(f"{data}/reviews/*")
    digests = applied(each.digest, whole_row(reviews), DataType.binary())
    reviews.with_column("digest", digests).distinct("digest").exclude("digest").write_parquet(out)


def report(data, out):
    lines = daft.read_text(f"{data}/trips/*.txt")
    trips = lines.select(applied(each.trip, col("text"), TRIP).unnest())
    days = trips.join(daft.read_csv(f"{data}/trips/bikes.csv"), "bike").groupby("depot", "day")
    totals = days.agg(
        col("fare").sum().alias("takings"),
        col("bike").count_distinct().alias("bikes"),
        col("seconds").percentile(0.9).alias("p90"),
    )
    totals.write_parquet(out)


def join(data, out):
    products = daft.read_parquet(f"{data}/shipments/products.parquet")
    rows = daft.read_parquet(f"{data}/shipments/sent-*").join(products, "product")
    costs = rows.select(applied(each.postage, whole_row(rows), POSTAGE).unnest())
    costs.write_parquet(out, partition_cols=["weekday"])
