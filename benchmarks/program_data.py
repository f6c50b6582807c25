"""Seeded input for the whole programs, made once for each scale and kept."""

import gzip
import json
import math
import shutil
import string

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from data import FOLDER, vocabulary

FILES = 12  # up to full size. Beyond it there are more files, and not larger ones.


def popular(rng, choices, size, flatness):
    """Zipf's law, without the first `flatness` ranks, which would have most of the draws."""
    ranks = flatness * (1 + choices / flatness) ** rng.random(size) - flatness
    return np.minimum(ranks.astype(int), choices - 1)


def moments(rng, days, size):
    return np.datetime64("2024-09-01T00:00:00") + rng.integers(days * 86_400, size=size)


def reviews(rng, folder, count, files):
    """Of about 1.3 KB. One in six is an earlier one again, with a capital letter."""
    words, bodies = vocabulary(rng, string.ascii_lowercase, 30_000), []
    for file in range(files):
        lines = []
        for length in (rng.lognormal(5, 0.65, count // files).astype(int) + 1).tolist():
            number = len(bodies)
            if number % 6 == 5:
                bodies.append(bodies[rng.integers(number)].capitalize())
            else:
                bodies.append(" ".join(words[popular(rng, len(words), length, 3)]))
            review = {
                "review": number,
                "stars": 1 + length % 5,
                "email": f"reader{number * 31 % 70_001}@post{length % 23}.example",
                "body": bodies[-1],
            }
            lines.append(json.dumps(review) + "\n")
        packed = gzip.compress("".join(lines).encode(), compresslevel=2, mtime=0)
        (folder / f"{file:03}.jsonl.gz").write_bytes(packed)


def trips(rng, folder, count, files):
    """A month of hired bikes. The fleet is the same at any scale."""
    fleet, size = 40_000, count // files
    depots = popular(rng, 36, fleet, 8).tolist()
    bikes = (f"B{bike},Depot {depot},{2015 + bike % 9}\n" for bike, depot in enumerate(depots))
    (folder / "bikes.csv").write_text("bike,depot,bought\n" + "".join(bikes))
    for file in range(files):
        columns = (
            moments(rng, 30, size).astype(str),
            popular(rng, fleet, size, 400),
            rng.integers(900, size=size),
            rng.gamma(2, 400, size).astype(int),
        )
        lines = (
            f"{at[:10]} {at[11:]} bike=B{bike} dock=D{dock} seconds={seconds} "
            f"fare={100 + seconds // 60 * 15}\n"
            for at, bike, dock, seconds in zip(*(c.tolist() for c in columns), strict=True)
        )
        (folder / f"{file:03}.txt").write_text("".join(lines))


def shipments(rng, folder, count, files):
    kinds, size = count * 3 // 10, count // files
    codes = rng.permutation(kinds) * 7 + 1_000_000
    products = {
        "product": np.sort(codes),
        "label": [f"Article {number:x}, boxed" for number in range(kinds)],
        "aisle": [f"aisle {aisle}" for aisle in popular(rng, 300, kinds, 20).tolist()],
        "grams": rng.lognormal(6, 1, kinds).astype(int),
    }
    parquet.write_table(pa.table(products), folder / "products.parquet", row_group_size=100_000)
    for file in range(files):
        sent = {
            "shipment": np.arange(file * size, (file + 1) * size),
            "product": codes[popular(rng, kinds, size, 500)],
            "sent": moments(rng, 180, size).astype("datetime64[us]"),
            "units": rng.geometric(0.5, size),
            "km": rng.gamma(2, 90, size).round(1),
        }
        parquet.write_table(pa.table(sent), folder / f"sent-{file:03}.parquet")


def follows(rng, folder, count, files):
    """Everyone follows somebody, and on average twelve."""
    users = count // 12
    followers = rng.permutation(np.arange(users).repeat(rng.geometric(1 / 12, users)))
    for file, share in enumerate(np.array_split(followers, files)):
        table = pa.table({"user": share, "followed": popular(rng, users, len(share), 30)})
        parquet.write_table(table, folder / f"{file:03}.parquet")


def subtitles(rng, folder, count, files):
    """A file of about 2 KB for each clip, and a folder for each thousand."""
    words = vocabulary(rng, string.ascii_lowercase, 2_000)
    sayings = [" ".join(rng.choice(words, 4)) for _ in range(997)]

    def clock(ms):
        return f"00:{ms // 60_000:02}:{ms // 1000 % 60:02},{ms % 1000:03}"

    for clip in range(count):
        spans = rng.integers(200, 4000, 2 * rng.integers(5, 60)).cumsum().reshape(-1, 2).tolist()
        cues = (
            f"\n{number}\n{clock(start)} --> {clock(end)}\n{sayings[end % len(sayings)]}\n"
            for number, (start, end) in enumerate(spans, 1)
        )
        (shelf := folder / f"{clip // 1000:03}").mkdir(exist_ok=True)
        (shelf / f"{clip}.srt").write_text(f"Clip {clip}\n" + "".join(cues))


def numbers(rng, folder, count, files):
    (folder / "count").write_text(str(count))


RECORDS = {
    reviews: 200_000,
    trips: 4_000_000,
    shipments: 2_400_000,
    follows: 2_000_000,
    subtitles: 30_000,
    numbers: 2_000_000,
}


def folder_with(make, scale):
    """The folder of all the inputs of this scale, once it has those that `make` writes."""
    root = FOLDER / f"programs-{scale:g}"
    if not (root / make.__name__).exists():
        shutil.rmtree(partial := root / "partial", ignore_errors=True)
        partial.mkdir(parents=True)
        files = math.ceil(FILES * max(scale, 1))
        make(np.random.default_rng(0), partial, max(int(RECORDS[make] * scale), 10 * files), files)
        partial.rename(root / make.__name__)
    return root
