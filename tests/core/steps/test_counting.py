"""Counted aggregates mean the same in a group of any size, however it is combined or spilled."""

import random
from collections import Counter

import numpy as np
import pytest

import overhand
from overhand import agg
from support.cramped import Cramped


@pytest.mark.parametrize("seed", range(6))
def test_groups_of_every_size(seed):
    rng = random.Random(seed)
    distinct = rng.choice([3, 500, 10**6])
    spelling = rng.choice([str, lambda n: (n, "x"), lambda n: float(n) if n % 2 else n])
    sizes = [1, 2, 40, 3000, 120_000]
    rows = [
        {
            "key": size,
            "tag": spelling(rng.randrange(distinct)),
            "n": rng.choice([None, rng.random()]),
        }
        for size in sizes
        for _ in range(size)
    ]
    rng.shuffle(rows)
    groups = Cramped(rng.choice([1 << 20, 64 << 20])).from_items(rows).group_by("key")
    found = groups.aggregate(
        tags=agg.count_distinct("tag"),
        rows=agg.count(),
        common=agg.most_common(3, "tag"),
        last=agg.fold(list, lambda _, row: [row], lambda first, second: second or first),
        p90=agg.quantile(0.9, "n"),
    )
    expected = []
    for size in sizes:
        own = [row for row in rows if row["key"] == size]
        tags = Counter(row["tag"] for row in own)
        numbers = [row["n"] for row in own if row["n"] is not None]
        common = sorted(tags.items(), key=lambda pair: (-pair[1], pair[0]))[:3]
        p90 = np.quantile(numbers, 0.9) if numbers else None
        results = {"tags": len(tags), "rows": size, "common": common, "last": own[-1:], "p90": p90}
        expected.append({"key": size} | results)
    assert sorted(found, key=lambda row: row["key"]) == expected


def test_a_value_that_cannot_be_counted_is_its_items_fault():
    items = overhand.Client("inline").from_items([1, object, 1, 2])
    with pytest.raises(overhand.Error, match="Item: +<class 'object'>"):
        items.aggregate(agg.most_common(1))
    assert items.with_settings(skip_bad_records=1).aggregate(agg.most_common(1)) == [(1, 2)]
