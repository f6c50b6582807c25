"""Each example, run by the command in its own docstring."""

import csv
import gzip
import itertools
import json
import math
import re
import runpy
from collections import Counter, defaultdict

import numpy
import pyarrow.parquet
import pytest

from support.tools import ROOT, parts, python


@pytest.fixture
def example(cluster, tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")

    def example(name, **variables):
        source = (ROOT / "examples" / f"{name}.py").read_text()
        arguments = re.search(r"^python (.*)", source, re.MULTILINE)[1].split()
        finished = python(
            *arguments, cwd=tmp_path, OVERHAND_CLUSTER=cluster.connection_file, **variables
        )
        assert (finished.returncode, finished.stderr) == (0, "")
        if any((tmp_path / arguments[-1]).glob("*.parquet")):
            return pyarrow.parquet.read_table(tmp_path / arguments[-1]).to_pylist()
        files = parts(tmp_path / arguments[-1])
        return finished.stdout or [[line.replace("\t", " ") for line in lines] for lines in files]

    return example


def lines_of(name):
    return (ROOT / "examples/data" / name).read_text().splitlines()


def test_wordcount(example):
    counts = Counter((ROOT / "examples/data/harbour.txt").read_text().split())
    assert example("wordcount") == [[f"{word} {count}" for word, count in sorted(counts.items())]]


def test_top_salary(example):
    assert example("top_salary") == [
        ["female 58000 S102"],
        ["male 55500 S104"],
        ["nonbinary 49000 S105"],
    ]


def test_oldest_passenger(example):
    files = example("oldest_passenger")
    assert len(files) == 4
    assert sorted(line for lines in files for line in lines) == [
        "OH101 68 14F", "OH205 71 3C", "OH330 41 9C", "OH418 62 30F", "OH552 83 17E",
    ]  # fmt: skip


def test_best_score(example):
    assert example("best_score") == [
        ["female 88 17 E01", "male 81 12 E08"],
        ["female 91 20 E03", "male 95 49 E05"],
        ["female 83 64 E07", "male 58 72 E10"],
    ]


def test_departures(example):
    assert example("departures") == [["FNC 1 1", "LIS 4 3", "OPO 2 2"]]


def test_stock_rows(example):
    counts = "{'EAST': 2, 'NORTH': 6, 'SOUTH': 4}"
    assert example("stock_rows").splitlines() == [
        f"RowsPerExchange: {counts}, from 12 shuffled records",
        f"CombinedRowsPerExchange: {counts}, from 3 shuffled records",
    ]


def test_total_sort(example):
    assert [[line.split()[0] for line in lines] for lines in example("total_sort")] == [
        ["230.50", "101.05", "100.00", "99.70"],
        ["55.00", "54.25", "13.00", "12.85"],
        ["12.40", "8.10", "8.05", "7.95"],
    ]


def test_sessions(example):
    assert example("sessions") == [
        [
            "v1 2024-03-04T09:00:00 2024-03-04T09:30:00 3",
            "v1 2024-03-04T14:00:00 2024-03-04T14:25:00 2",
            "v2 2024-03-04T10:00:00 2024-03-04T10:20:00 2",
        ]
    ]


def test_join(example):
    assert example("join") == [
        ["city,orders,total", '"Ponta Delgada, Azores",1,40', "Porto,2,37", "unknown,1,7"]
    ]


def test_log_report(example, tmp_path):
    example("log_report")
    countries = dict(line.split(",") for line in lines_of("users.csv"))
    groups, last_seen = defaultdict(list), {}
    for hit in sorted(map(json.loads, lines_of("hits.jsonl")), key=lambda hit: hit["second"]):
        hit["is_first"] = hit["second"] - last_seen.get(hit["user"], 0) > 1800
        last_seen[hit["user"]] = hit["second"]
        if hit["user"] in countries:
            groups[hit["day"], countries[hit["user"]]].append(hit)
    rows = pyarrow.parquet.read_table(tmp_path / "report").to_pylist()
    assert sorted((row["day"], row["country"]) for row in rows) == sorted(groups)
    for row in rows:
        hits = groups[row["day"], row["country"]]
        pages = Counter(sorted(hit["page"] for hit in hits))
        assert row["sessions"] == sum(hit["is_first"] for hit in hits)
        assert row["users"] == len({hit["user"] for hit in hits})
        assert row["p95_ms"] == numpy.quantile([hit["ms"] for hit in hits], 0.95)
        assert row["top_pages"] == [{"_1": page, "_2": n} for page, n in pages.most_common(3)]


def test_near_duplicates(example, tmp_path):
    example("near_duplicates")
    articles = [json.loads(line) for line in lines_of("articles.jsonl")]
    originals = {}
    for article in articles:
        words = set(article["text"].lower().split())
        for earlier in articles:
            if len(words & set(earlier["text"].lower().split())) > 0.7 * len(words):
                originals.setdefault(article["id"], earlier["id"])

    def written(name):
        rows = (json.loads(line) for lines in parts(tmp_path / name) for line in lines)
        return sorted(rows, key=lambda row: row["id"])

    assert written("kept") == [row for row in articles if originals[row["id"]] == row["id"]]
    assert written("rejects") == [
        {"id": n, "copy_of": of} for n, of in originals.items() if n != of
    ]
    assert len(written("rejects")) == 4


def test_components_follow_a_long_chain(client):
    components = runpy.run_path(str(ROOT / "examples/near_duplicates.py"))["components"]
    links = [*itertools.pairwise([4, 2, 5, 3, 1]), (7, 6)]
    labels = components(client.from_items(links + [link[::-1] for link in links]))
    assert dict(labels) == {1: 1, 2: 1, 3: 1, 4: 1, 5: 1, 6: 6, 7: 6}


def test_inverted_index(example):
    (lines,) = example("inverted_index")
    assert {'noon ["ferry.txt", "fog.txt"]', 'nets ["nets.txt"]'} < set(lines)


def test_tf_idf(example):
    shares = {"ferry": 2 / 9, "fog": 3 / 11, "nets": 2 / 7}
    assert example("tf_idf") == [
        [
            f"examples/data/notes/{word}.txt {word} {round(share * math.log(3), 3)}"
            for word, share in shares.items()
        ]
    ]


def test_pagerank(example):
    ranks = {page: float(rank) for page, rank in map(str.split, example("pagerank").splitlines())}
    links = [line.split() for line in lines_of("links.tsv")]
    expected = dict.fromkeys(itertools.chain(*links), 1.0)
    for _ in range(100):
        before, expected = expected, dict.fromkeys(expected, 0.15)
        for page, rank in before.items():
            targets = [target for source, target in links if source == page] or list(before)
            for target in targets:
                expected[target] += 0.85 * rank / len(targets)
    assert ranks == pytest.approx(expected, abs=0.001)
    assert list(ranks.values()) == sorted(ranks.values(), reverse=True)


def test_embeddings(example):
    try:
        runpy.run_path(str(ROOT / "examples/embeddings.py"))["model_files"](local_files_only=True)
    except FileNotFoundError:
        pytest.skip("The model is not here: run examples/embeddings.py once")
    rows = example("embeddings", HF_HUB_OFFLINE="1")
    assert [row["text"] for row in rows] == list(filter(str.strip, lines_of("harbour.txt")))
    vectors = numpy.array([row["vector"] for row in rows])
    assert vectors.shape[1] == 384 and numpy.allclose(numpy.linalg.norm(vectors, axis=1), 1)
    alike = (vectors @ vectors.T)[numpy.triu_indices(len(rows), 1)]
    assert 0.1 < alike.mean() < alike.max() < 0.99  # All are about a harbour, and no two the same.


def test_enrichment(example):
    (lines,) = example("enrichment")
    users = csv.DictReader(lines_of("users.csv"))
    assert list(map(json.loads, lines)) == [
        user | {"currency": "NOK" if user["country"] == "NO" else "EUR"} for user in users
    ]


def test_top_ten(example):
    (lines,) = example("top_ten")
    assert lines[:3] == ["paint 95 red", "paint 80 white", "paint 9 tar"]
    best = sorted((size * 37 % 101 for size in range(2, 26, 2)), reverse=True)[:10]
    assert [int(line.split()[1]) for line in lines[3:]] == best


def test_log_by_day(example, tmp_path):
    example("log_by_day")
    files = sorted((tmp_path / "days").glob("*/part-m-00000.gz"))
    days = {file.parent.name: gzip.decompress(file.read_bytes()).count(b"\n") for file in files}
    assert days == {"2024-03-04": 3, "2024-03-05": 1}


@pytest.mark.parametrize("path", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.stem)
def test_without_arguments_an_example_shows_its_command(path, monkeypatch):
    monkeypatch.setattr("sys.argv", [str(path)])
    with pytest.raises(SystemExit, match=f"python examples/{path.name} examples/data/"):
        runpy.run_path(str(path), run_name="__main__")


def test_the_index_has_every_example():
    listed = re.findall(r"\[(\w+\.py)]", (ROOT / "examples/README.md").read_text())
    assert sorted(listed) == sorted(path.name for path in ROOT.glob("examples/*.py"))
