"""What the whole programs do for each record. Every engine calls these."""

import hashlib
import re

ROUNDS, DAMPING = 10, 0.8
WEEKDAYS = "Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"
TRIP = re.compile(r"(\S+) \S+ bike=(\w+) dock=(\w+) seconds=(\d+) fare=(\d+)")
CUE = re.compile(r"(\d\d):(\d\d),(\d{3}) --> 00:(\d\d):(\d\d),(\d{3})")


def is_useful(review):
    words = review["body"].split()
    return len(words) >= 60 and len(set(words[:40])) > 25


def anonymous(review):
    kept = {name: value for name, value in review.items() if name != "email"}
    return kept | {"domain": review["email"].partition("@")[2], "is_happy": review["stars"] > 3}


def digest(review):
    return hashlib.sha1(review["body"].strip().casefold().encode()).digest()


def trip(line):
    day, bike, dock, seconds, fare = TRIP.match(line).groups()
    return {"day": day, "bike": bike, "dock": dock, "seconds": int(seconds), "fare": int(fare)}


def postage(row):
    """`row` has the fields of a shipment and of its product."""
    return {
        "shipment": row["shipment"],
        "weekday": WEEKDAYS[row["sent"].weekday()],
        "aisle": row["aisle"],
        "pence": 250 + round(row["units"] * row["grams"] * row["km"] / 9000),
    }


def speech(subtitles):
    title, _, cues = subtitles.partition("\n")
    spans = [
        (int(m2) - int(m1)) * 60_000 + int(s2 + ms2) - int(s1 + ms1)
        for m1, s1, ms1, m2, s2, ms2 in CUE.findall(cues)
    ]
    return {"title": title, "cues": len(spans), "ms": sum(spans)}


def with_bits(number):
    return number, (number * 2654435761).bit_count()


def how_many(data):
    return int((data / "numbers" / "count").read_text())


def save_totals(pairs, out):
    out.write_text(f"{len(pairs)} {sum(bits for _, bits in pairs)}")
