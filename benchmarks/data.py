"""Seeded input for the benchmarks, made once and kept."""

import json
import shutil
import string
from pathlib import Path

import numpy as np

FOLDER = Path(__file__).parents[1] / "build" / "benchmark-data"


def vocabulary(rng, letters, size=200_000):
    lengths = rng.integers(2, 11, size)
    return np.array(
        [
            "".join(row[:n])
            for row, n in zip(rng.choice(list(letters), (size, 10)), lengths, strict=True)
        ],
        dtype=object,
    )


def zipf_lines(rng, count, letters=string.ascii_lowercase):
    known = vocabulary(rng, letters)
    weights = 1 / np.arange(1, len(known) + 1)
    return map(" ".join, known[rng.choice(len(known), (count, 12), p=weights / weights.sum())])


def columns(rng, count, *limits):
    return zip(*(rng.integers(limit, size=count).tolist() for limit in limits), strict=True)


def clicks(rng, count):
    return (f"u{a}\t{b}\t/page/{c}" for a, b, c in columns(rng, count, count // 25, 500_000, 500))


def records(rng, count):
    text = rng.integers(33, 127, (count, 99), dtype=np.uint8)
    text[:, 10] = ord(" ")
    return (row.tobytes().decode() for row in text)


def sales(rng, count):
    for number, (product, pence, shop) in enumerate(columns(rng, count, 20_000, 10_000, 300)):
        yield {
            "order": number,
            "product": f"p{product}",
            "pence": pence,
            "shop": f"Unit {shop}, Quay Road",
        }


# For each data set: its number of files, and its lines.
SETS = {
    "text": (8, lambda rng: zipf_lines(rng, 1_500_000)),
    "less-text": (8, lambda rng: zipf_lines(rng, 400_000)),
    "greek": (8, lambda rng: zipf_lines(rng, 400_000, "αβγδεζηθικλμνξοπρστυφχψω")),
    "small-files": (10_000, lambda rng: zipf_lines(rng, 200_000)),
    "documents": (
        8,
        lambda rng: (f"{n}\t{line}" for n, line in enumerate(zipf_lines(rng, 500_000))),
    ),
    "quotes": (
        8,
        lambda rng: (
            f"2024-01-02\tM{a}\tS{b}\t{c}.50\t{c}.75\t{b * c}"
            for a, b, c in columns(rng, 4_000_000, 7, 5000, 900)
        ),
    ),
    "clicks": (8, lambda rng: clicks(rng, 3_000_000)),
    "fewer-clicks": (8, lambda rng: clicks(rng, 1_500_000)),
    "records": (8, lambda rng: records(rng, 2_000_000)),
    "sales.csv": (
        2,
        lambda rng: (
            '{order},{product},{pence},"{shop}"'.format_map(s) for s in sales(rng, 3_000_000)
        ),
    ),
    "sales.jsonl": (2, lambda rng: map(json.dumps, sales(rng, 3_000_000))),
}
CSV_HEADER = "order,product,pence,shop"


def folder_of(name):
    if not (folder := FOLDER / name).exists():
        files, make = SETS[name]
        lines = list(make(np.random.default_rng(0)))
        shutil.rmtree(partial := FOLDER / "partial", ignore_errors=True)
        partial.mkdir(parents=True)
        for number in range(files):
            share = lines[len(lines) * number // files : len(lines) * (number + 1) // files]
            header = [CSV_HEADER] if name.endswith(".csv") else []
            (partial / f"{number:05}").write_text("\n".join(header + share) + "\n", "utf-8")
        partial.rename(folder)
    return folder
