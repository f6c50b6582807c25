"""What an editor shows of a pipeline: the examples in its docstrings, and its types."""

import doctest
import re
from pathlib import Path

import pytest

import overhand
from overhand import agg
from support.tools import ROOT, python

PUBLIC = {
    f"{owner.__name__}.{name}": method
    for owner in (overhand.Dataset, overhand.Groups)
    for name, method in vars(owner).items()
    if not name.startswith("_")
}
PUBLIC |= {f"agg.{name}": getattr(agg, name) for name in agg.__all__ if name.islower()}
PUBLIC |= {
    name: getattr(overhand, name) for name in ("read", "from_items", "write_all", "count", "file")
}

TYPED = """
from dataclasses import dataclass
from typing import Any, assert_type

import overhand
from overhand import Dataset, agg

@dataclass
class Sale:
    shop: str
    cents: int

def parse(line: str) -> Sale:
    return Sale(line, len(line))

sales = overhand.from_items(["a"]).map(parse).filter(lambda sale: sale.cents > 0)
assert_type(sales, Dataset[Sale])
assert_type(sales.flat_map(lambda sale: sale.shop.split()).head(), list[str])
assert_type(sales.map_batches(lambda batch: [len(batch)]), Dataset[int])
groups = sales.group_by(lambda sale: sale.shop, value=lambda sale: sale.cents)
counts = groups.aggregate(agg.count())
assert_type(counts, Dataset[tuple[str, int]])
assert_type(groups.reduce(lambda shop, cents: [shop * cents[0]]), Dataset[str])
assert_type(sales.join(counts, "shop", other_on=0), Dataset[tuple[Sale, tuple[str, int]]])
assert_type(sales.join(counts, "shop", other_on=0, how="anti"), Dataset[Sale])
assert_type(list(sales.sort("cents").distinct().limit(1).cache()), list[Sale])
assert_type(sales.group_by("shop"), overhand.Groups[Any, Sale])
assert_type(sales.group_by(["shop"], value="cents"), overhand.Groups[Any, Any])
assert_type(sales.write("out"), overhand.Result)

sales.map(parse)  # mistake
sales.map(lambda sale: sale.price)  # mistake
sales.group_by(lambda sale: sale.city)  # mistake
sales.flat_map(lambda sale: sale.cents)  # mistake
groups.reduce(lambda shop, cents: [cents[0].upper()])  # mistake
counts.map(lambda pair: pair[0] + pair[1])  # mistake
sales.join(sales, "shop", how="left").map(lambda pair: pair[1].cents)  # mistake
sales.join(sales, "shop", how="full")  # mistake
sales.write("out", lazy=True).counters  # mistake
"""


@pytest.mark.parametrize("name", PUBLIC)
def test_the_example_in_a_docstring(name, client, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text, names = PUBLIC[name].__doc__ or "", {"overhand": overhand, "agg": agg, "Path": Path}
    example = doctest.DocTestParser().get_doctest(
        text, names | {"__name__": "example"}, name, None, 0
    )
    monkeypatch.setattr(overhand, "read", client.read)
    monkeypatch.setattr(overhand, "from_items", client.from_items)
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted, "It has no example."
    assert not failed


def test_mypy_follows_the_types_and_finds_each_mistake(tmp_path):
    (tmp_path / "typed.py").write_text(TYPED)
    found = python("-m", "mypy", "--follow-imports=silent", tmp_path / "typed.py", cwd=ROOT).stdout
    planted = {at for at, line in enumerate(TYPED.splitlines(), 1) if line.endswith("# mistake")}
    assert set(map(int, re.findall(r"typed.py:(\d+): error", found))) == planted, found
