"""The whole programs on Overhand, with no settings and no cluster started beforehand."""

import record_functions as each

import overhand
from overhand import agg


def clean(data, out):
    reviews = overhand.read(data / "reviews").filter(each.is_useful).map(each.anonymous)
    reviews.write(out, overhand.JsonLines(), compression="gzip")


def dedup(data, out):
    reviews = overhand.read(data / "reviews")
    reviews.distinct(each.digest).write(out, overhand.Parquet())


def with_depot(pair):
    trip, bike = pair
    return {**trip, "depot": bike["depot"]}


def report(data, out):
    trips = overhand.read(f"{data}/trips/*.txt").map(each.trip)
    bikes = overhand.read(data / "trips" / "bikes.csv")
    days = trips.join(bikes, "bike").map(with_depot).group_by(["depot", "day"])
    totals = days.aggregate(
        takings=agg.sum("fare"), bikes=agg.count_distinct("bike"), p90=agg.quantile(0.9, "seconds")
    )
    totals.write(out, overhand.Parquet())


def join(data, out):
    shipments = overhand.read(f"{data}/shipments/sent-*")
    products = overhand.read(data / "shipments" / "products.parquet")
    costs = shipments.merge(products, "product").map(each.postage)
    costs.write(out, overhand.Parquet(), partition_by="weekday")


def with_list(user, followed):
    yield user, list(followed)


def shares(match):
    (user, followed), (_, score) = match
    share = each.DAMPING * score / len(followed)
    return [(user, 1 - each.DAMPING), *((other, share) for other in followed)]


def rank(data, out):
    follows = overhand.read(data / "follows")
    users = follows.group_by("user", value="followed").reduce(with_list).cache()
    scores = users.map(lambda user: (user[0], 1.0))
    for _ in range(each.ROUNDS):
        received = users.join(scores, 0).flat_map(shares)
        scores = received.group_by(0).aggregate(agg.sum(1)).cache()
    scores.map(lambda pair: {"user": pair[0], "score": pair[1]}).write(out, overhand.Parquet())


def files(data, out):
    clips = overhand.read(f"{data}/subtitles/*/*.srt", overhand.WholeFiles())
    clips.map(lambda clip: each.speech(clip[1])).write(out, overhand.Parquet())


def items(data, out):
    numbers = overhand.from_items(range(each.how_many(data)))
    each.save_totals(list(numbers.map(each.with_bits)), out)


def hello(data, out):
    each.save_totals(list(overhand.from_items(range(8)).map(each.with_bits)), out)
