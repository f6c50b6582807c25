"""Seeded input for the benchmarks, made once and kept."""

import json
import shutil
import string
from pathlib import Path

import numpy as np

from workloads import CSV_HEADER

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


def _saved(name, files, make, header=()):
    if not (folder := FOLDER / name).exists():
        lines = list(make(np.random.default_rng(0)))
        shutil.rmtree(partial := FOLDER / "partial", ignore_errors=True)
        partial.mkdir(parents=True)
        for number in range(files):
            share = lines[len(lines) * number // files : len(lines) * (number + 1) // files]
            (partial / f"{number:05}").write_text("\n".join([*header, *share]) + "\n", "utf-8")
        partial.rename(folder)
    return folder


def folder_of(name):
    return _saved(name, *SETS[name], [CSV_HEADER] if name.endswith(".csv") else [])


def site_log(count):
    """A week's hits, which come in visits of five, and the users who made them."""
    users = count // 50

    def hits(rng):
        starts = rng.integers(7 * 86_400 - 3_000, size=(count // 5, 1))
        seconds = (starts + rng.integers(600, size=(count // 5, 5)).cumsum(axis=1)).ravel()
        visitors = rng.integers(users, size=count // 5).repeat(5)
        pages, times = rng.zipf(1.3, count) % 2_000, rng.lognormal(4, 1, count).astype(int)
        table = np.column_stack([seconds, visitors, pages, times])[seconds.argsort(kind="stable")]
        for second, user, page, ms in table.tolist():
            day = f"2024-03-{1 + second // 86_400:02}"
            yield json.dumps(
                {"day": day, "second": second, "user": f"u{user}", "page": f"/{page}", "ms": ms}
            )

    def countries(rng):
        return (f"u{user},c{country % 30}" for user, country in enumerate(rng.zipf(1.5, users)))

    return (
        _saved(f"hits-{count}", 8, hits),
        _saved(f"users-{count}", 1, countries, ["user,country"]),
    )


def articles(count):
    """Of 60 words each. One in five is an earlier one with two words changed."""

    def lines(rng):
        known = vocabulary(rng, string.ascii_lowercase)
        weights = 1 / np.arange(1, len(known) + 1)
        texts = rng.choice(len(known), (count, 60), p=weights / weights.sum())
        for number in range(4, count, 5):
            texts[number] = texts[rng.integers(number)]
            texts[number, rng.integers(60, size=2)] = rng.integers(len(known), size=2)
        return (json.dumps({"id": n, "text": " ".join(known[t])}) for n, t in enumerate(texts))

    return _saved(f"articles-{count}", 8, lines)
