"""Every feature on every runner. To add a feature, add a row to CASES or PIPELINES.

Inputs are written, outputs read and answers worked out by other code than Overhand's.
"""

import bz2
import csv
import functools
import gzip
import io
import json
import lzma
import random
import re
import time
import traceback
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import overhand
import overhand.spark
from overhand import Csv, JsonLines, Pairs, Parquet, Records, Text, WholeFiles, chain
from support import sales, sales_pipelines
from support.daemons import Daemons
from support.packages import Python, add_worker
from support.tools import contents

# The data, and the answers

REGIONS = {"Porto": "north", "Évora": "south", 'Braga, "old town"': "north", "Faro": "south"}
CITIES = sorted(REGIONS)
SALES = [(CITIES[n * 5 % 7 % 4], n * 37 % 101) for n in range(60)]
BAD_SALE = ("Porto", "unknown")
AMOUNTS = {city: [amount for place, amount in SALES if place == city] for city in CITIES}
TOTALS = {city: sum(amounts) for city, amounts in AMOUNTS.items()}
REPORT = {
    region: [(city, TOTALS[city], len(SALES)) for city in CITIES if REGIONS[city] == region]
    for region in REGIONS.values()
}


def for_each_city(function):
    return [(city, function(amounts)) for city, amounts in AMOUNTS.items()]


def by_parity(rows):
    return {
        "parity/even": [row for row in rows if row[1] % 2 == 0],
        "parity/odd": [row for row in rows if row[1] % 2 == 1],
    }


# Formats and compression


def as_dicts(rows):
    return [{"city": city, "amount": str(amount)} for city, amount in rows]


def write_lines(separator, rows):
    return "".join(f"{city}{separator}{amount}\n" for city, amount in rows).encode()


def read_lines(separator, data):
    return [line.split(separator) for line in data.decode().splitlines()]


def write_csv(rows):
    csv.writer(text := io.StringIO()).writerows([("city", "amount"), *rows])
    return text.getvalue().encode()


def read_csv(data):
    return [row.values() for row in csv.DictReader(io.StringIO(data.decode()))]


def write_json(rows):
    return json.dumps(as_dicts(rows), indent=1).encode()


def write_json_lines(rows):
    return "".join(f"{json.dumps(row)}\n" for row in as_dicts(rows)).encode()


def read_json_lines(data):
    return [json.loads(line).values() for line in data.splitlines()]


def write_parquet(rows):
    pq.write_table(pa.Table.from_pylist(as_dicts(rows)), file := io.BytesIO(), row_group_size=8)
    return file.getvalue()


def read_parquet(data):
    return [row.values() for row in pq.read_table(pa.BufferReader(data)).to_pylist()]


def write_records(rows):
    """Only Overhand writes and reads this format."""
    result = overhand.run(overhand.Job(), Pairs(enumerate(rows)), inline=True)
    (part,) = Path(result.folder).glob("part-*")
    return part.read_bytes()


def read_records(data):
    Path("records").write_bytes(data)
    result = overhand.run(overhand.Job(), "records", input_format=Records(), inline=True)
    return [row.values() for _, row in result]


@dataclass
class Kind:
    format: overhand.Format
    write: Callable  # from sales to bytes
    read: Callable | None = None  # from bytes to rows
    suffix: str = ""  # of an output part


TEXT = Kind(Text(), functools.partial(write_lines, "\t"), functools.partial(read_lines, "\t"))
CUSTOM = Kind(sales.Bars(), functools.partial(write_lines, "|"), functools.partial(read_lines, "|"))
CSV = Kind(Csv(), write_csv, read_csv, ".csv")
JSON = Kind(overhand.Json(), write_json)
JSON_LINES = Kind(JsonLines(), write_json_lines, read_json_lines, ".jsonl")
PARQUET = Kind(Parquet(), write_parquet, read_parquet, ".parquet")
RECORDS = Kind(Records(), write_records, read_records)
WHOLE_FILES = Kind(WholeFiles(), TEXT.write)

CODECS = {  # the suffix, how to compress, and how to decompress
    None: ("", bytes, bytes),
    "gzip": (".gz", gzip.compress, gzip.decompress),
    "bzip2": (".bz2", bz2.compress, bz2.decompress),
    "xz": (".xz", lzma.compress, lzma.decompress),
    "zstd": (
        ".zst",
        lambda data: pa.compress(data, "zstd", asbytes=True),
        lambda data: pa.input_stream(pa.py_buffer(data), "zstd").read(),
    ),
}


# The table


@dataclass
class Case:
    job: object
    # With `writes`, the rows of each folder; without, the result's pairs.
    expected: dict | list
    reads: Kind = field(default_factory=lambda: TEXT)
    input_compression: str | None = None
    input: Callable | None = None  # given the runner, in place of the files in `in`
    writes: Kind | None = None
    compression: str | None = None
    overwrites: bool = False
    skips: bool = False  # Each of the two input files then has a bad record.
    settings: dict = field(default_factory=dict)
    counters: dict = field(default_factory=dict)
    reducer_inputs: list | None = None
    warning: str = ""
    inline_warning: str = ""  # given inline in place of the right answer
    is_random: bool = False


def all_at_once(reads, input_compression, writes, compression):
    """A chain with a combiner, counters, a side file and `folder`, that skips and overwrites."""
    return Case(
        chain(sales.CombinedTotals(), sales.Report()),
        REPORT,
        reads=reads,
        input_compression=input_compression,
        writes=writes,
        compression=compression,
        overwrites=True,
        skips=True,
        counters={"sales": 60, "cities": 4},
    )


def map_only_into_folders(reads, writes, compression):
    options = {"reads": reads, "writes": writes, "compression": compression}
    return Case(sales.ByParity(), by_parity(SALES), skips=True, overwrites=True, **options)


def placed(partitioner, reducers):
    return {"partitioner": partitioner, "reducers": reducers}


def stored_records(run):
    return run(overhand.Job(), "in", "stored", output_format=Records())


def two_runs_of_draws(run):
    return [run(sales.Draws(), "in", split_size=200) for _ in range(2)]


CASES = {
    "text to csv": all_at_once(TEXT, None, CSV, "gzip"),
    "csv to json lines": all_at_once(CSV, "gzip", JSON_LINES, "zstd"),
    "json lines to parquet": all_at_once(JSON_LINES, "zstd", PARQUET, None),
    "json to text": all_at_once(JSON, "bzip2", TEXT, "xz"),
    "parquet to records": all_at_once(PARQUET, None, RECORDS, None),
    "records to custom": all_at_once(RECORDS, None, CUSTOM, "bzip2"),
    "custom to csv": all_at_once(CUSTOM, "xz", CSV, None),
    "map only, csv to parquet": map_only_into_folders(CSV, PARQUET, None),
    "map only, json to csv": map_only_into_folders(JSON, CSV, None),
    "map only, json lines": map_only_into_folders(JSON_LINES, JSON_LINES, "gzip"),
    "parquet parts are given one schema": Case(
        sales.Uneven(),
        by_parity([(city, float(amount)) for city, amount in SALES]),
        writes=PARQUET,
        skips=True,
        overwrites=True,
    ),
    "csv parts are given one header": Case(
        sales.Uneven(),
        by_parity(SALES[:30] + [(city, float(amount)) for city, amount in SALES[30:]]),
        writes=CSV,
        compression="gzip",
        skips=True,
    ),
    "map only, in order, without output": Case(
        sales.Sales(), SALES, settings={"reducers": 0}, counters={"map_output_records": 60}
    ),
    "plain text": Case(
        sales.Totals(),
        {".": for_each_city(sum)},
        writes=TEXT,
        counters={"map_input_records": 60, "reduce_input_records": 60, "reduce_input_groups": 4},
    ),
    "packages that are imported and required": Case(
        sales.WithPackages(), for_each_city(sum), settings={"requirements": ["iniconfig>=1"]}
    ),
    "whole files": Case(
        sales.Sizes(),
        [
            ("0.gz", len(TEXT.write(SALES[:30]).decode())),
            ("1.gz", len(TEXT.write(SALES[30:]).decode())),
        ],
        reads=WHOLE_FILES,
        input_compression="gzip",
    ),
    "skipping without output": Case(sales.Totals(), for_each_city(sum), skips=True),
    "an earlier result, pairs and files as input": Case(
        sales.Totals(),
        for_each_city(lambda amounts: 3 * sum(amounts)),
        input=lambda run: [run(overhand.Job(), "in"), Pairs(enumerate(SALES)), "in"],
    ),
    "an earlier output as input": Case(sales.Totals(), for_each_city(sum), input=stored_records),
    "ranges from a sample, with skipping": Case(
        sales.Totals(),
        for_each_city(sum),
        skips=True,
        settings=placed(overhand.RangePartitioner(), 3),
        counters={"sales": 60},
    ),
    "ranges with cuts, and a group": Case(
        sales.LargestFirst(),
        for_each_city(lambda amounts: sorted(amounts, reverse=True)),
        settings=placed(overhand.RangePartitioner(cuts=["C"]), 2),
        reducer_inputs=[len(AMOUNTS[CITIES[0]]), 60 - len(AMOUNTS[CITIES[0]])],
    ),
    "an isolated key": Case(
        sales.Totals(),
        [(city, TOTALS[city]) for city in sorted(CITIES, key=lambda city: city != "Porto")],
        settings=placed(overhand.HashPartitioner(isolate=["Porto"]), 2),
        reducer_inputs=[len(AMOUNTS["Porto"]), 60 - len(AMOUNTS["Porto"])],
    ),
    "balanced": Case(
        sales.Totals(),
        {".": for_each_city(sum)},
        writes=TEXT,
        settings=placed(overhand.BalancedPartitioner(), 2),
    ),
    "partition by value": Case(
        sales.EvenAndOdd(),
        for_each_city(lambda amounts: sum(n for n in amounts if n % 2 == 0))
        + for_each_city(lambda amounts: sum(n for n in amounts if n % 2 == 1)),
    ),
    "a sound combiner": Case(
        sales.CombinedTotals(),
        for_each_city(sum),
        settings={"split_size": "1MB"},
        reducer_inputs=[4],
    ),
    "a sum that the kernel folds": Case(
        sales.PlainTotals(),
        {".": for_each_city(sum)},
        reads=PARQUET,
        writes=TEXT,
        skips=True,
        counters={"combine_input_records": 60, "reduce_input_groups": 4},
    ),
    "a mean of means, with skipping": Case(
        sales.MeanOfMeans(),
        for_each_city(lambda amounts: sum(amounts) / len(amounts)),
        skips=True,
        counters={"sales": 60},
        warning="without its combiner",
    ),
    "an unsound combiner in a chain": Case(
        chain(sales.MaxUnderSum(), sales.Report()),
        REPORT,
        writes=PARQUET,
        skips=True,
        overwrites=True,
        counters={"sales": 60, "cities": 4},
        warning="without its combiner",
    ),
    "a sum under len": Case(
        sales.SumUnderLen(), for_each_city(len), warning="without its combiner"
    ),
    "empty, without output": Case(sales.Nothing(), []),
    "empty csv": Case(sales.Nothing(), {}, writes=CSV, compression="gzip", overwrites=True),
    "empty parquet": Case(sales.Nothing(), {}, writes=PARQUET, settings={"reducers": 0}),
    "empty, through a chain into folders": Case(
        chain(sales.Nothing(), sales.Report()), {}, writes=JSON_LINES
    ),
    "a changed global, after a sample": Case(
        sales.CountsInAGlobal(),
        for_each_city(sum),
        settings=placed(overhand.RangePartitioner(), 2),
        inline_warning="TALLY",
    ),
    # Seeded numbers repeat in the second run, but in no two tasks of one run.
    "random numbers": Case(
        sales.Distinct(),
        [("global", 120), ("seeded", 60), ("setup", random.Random(7).random())],
        input=two_runs_of_draws,
        is_random=True,
    ),
}

MERGED = {(-1 if city == "Faro" else None, city) for city in CITIES}

PIPELINES = {  # Each is given a client and the sales, of which two more are bad.
    "steps, a sort and a limit": (
        sales_pipelines.largest_odd,
        sorted((sale for sale in SALES if sale[1] % 2), key=lambda sale: -sale[1])[:9],
    ),
    "a function that is entered, and calls at once": (
        sales_pipelines.with_tariff,
        [(city, 3 * amount) for city, amount in SALES if amount % 2],
    ),
    "aggregates": (
        sales_pipelines.summaries,
        [(city, sum(own), len(set(own)), sorted(own)[-1]) for city, own in AMOUNTS.items()],
    ),
    "a side file, and a join by a table": (
        sales_pipelines.with_regions,
        sorted((city, amount, REGIONS[city]) for city, amount in SALES),
    ),
    "a join by a shuffle, with a job's output": (
        sales_pipelines.with_totals,
        sorted((city, amount, TOTALS[city]) for city, amount in SALES),
    ),
    "partitions that are overwritten": (
        sales_pipelines.rewritten,
        sorted(sale for sale in SALES if sale[0] != "Porto" or sale[1] > 50),
    ),
    "two outputs": (
        sales_pipelines.both_outputs,
        (
            [sale for sale in SALES if sale[1] > 50],
            for_each_city(len),
            60,
            ["in/0.gz:22", "in/1.gz:22"],
        ),
    ),
    "columns, from a batch to the output": (
        sales_pipelines.by_columns,
        [
            (city, str(sum(dear)), str(min(dear)), str(len(dear) / 2))
            for city, dear in for_each_city(lambda own: [n for n in own if n > 50])[::-1]
        ],
    ),
    "a split by chance, which holds in both actions": (sales_pipelines.split_in_two, sorted(SALES)),
    "a global that has been filled, and a loop's variable in a helper": (
        sales_pipelines.weighted,
        [sum(8 if city == "Faro" else 1 for city, n in SALES if n >= least) for least in (0, 50)],
    ),
    "a loop over a cache": (
        sales_pipelines.doubled,
        [(city, 4 * amount) for city, amount in SALES],
    ),
    "merge and select": (
        sales_pipelines.merged,
        [MERGED, MERGED | {(-2, "Beja")}],
    ),
    "types for a CSV file, and a schema for Parquet": (
        sales_pipelines.typed_cells,
        ("uint8", sorted(amount for _, amount in SALES)),
    ),
    "types that last through batches, a sort and a cache": (
        sales_pipelines.carried_types,
        (["int16", "float"], [max(amount for _, amount in SALES)] * 2, ["amount", "vector"]),
    ),
    "joins, sorts and keys that cannot be meant": (sales_pipelines.cannot_be_meant, [True] * 4),
    "a field that some rows lack, and distinct rows": (
        sales_pipelines.with_gaps,
        (2 * sum(n > 50 for _, n in SALES), len({(city, n > 50) for city, n in SALES})),
    ),
    "rows that are changed in a large group": (
        sales_pipelines.changed_in_a_large_group,
        sum(range(len(SALES))),
    ),
    "a coroutine from a lambda, and a table from flat_map": (
        sales_pipelines.awaited_and_flattened,
        [amount for _, amount in SALES if amount % 2 for _ in range(2)],
    ),
    "a file for each item": (sales_pipelines.a_file_for_each, for_each_city(sum)),
    "pairs, in the format that the output's name gives": (
        sales_pipelines.named_outputs,
        ([".csv", ".gz"], sorted((city, str(amount)) for city, amount in SALES)),
    ),
    "daily tables": (sales_pipelines.daily_tables, [[(7, 1, None), (8, 2, "gale")]] * 2),
}


# The runners


@pytest.fixture(scope="module")
def distant_client(tmp_path_factory):
    """Of a cluster that, as on Compose, lacks the user's folders and packages."""
    with Daemons(tmp_path_factory.mktemp("distant") / "daemons") as daemons:
        daemons.master("--share", tmp_path_factory.mktemp("shared"))
        python = Python(tmp_path_factory.mktemp("venv"))
        add_worker(daemons, python, "--slots", 2, cwd=tmp_path_factory.mktemp("empty"))
        yield daemons.client


RUNNERS = {
    "inline": lambda fixture: functools.partial(overhand.run, inline=True),
    "local": lambda fixture: fixture("client").run,
    "distant": lambda fixture: fixture("distant_client").run,
    "spark": lambda fixture: functools.partial(overhand.spark.run, fixture("spark")),
}


CLIENTS = {
    "inline": lambda fixture: overhand.Client("inline"),
    "local": lambda fixture: fixture("client"),
    "distant": lambda fixture: fixture("distant_client"),
    "spark": lambda fixture: overhand.Client(fixture("spark")),
}


@pytest.fixture(scope="module")
def first_outcomes():
    """For each case, what the first runner gave, which the others must give too."""
    return {}


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("runner", RUNNERS)
def test_feature(runner, name, request, first_outcomes, tmp_path, monkeypatch):
    case, run = CASES[name], RUNNERS[runner](request.getfixturevalue)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sales, "TALLY", sales.TALLY.copy())
    write_inputs(case)

    result = run(case.job, case.input(run) if case.input else "in", **options_of(case))

    if runner == "inline" and case.inline_warning:
        assert any(case.inline_warning in warning for warning in result.warnings)
        return
    if case.writes:
        assert rows_by_folder(case) == as_text(case.expected)
    else:
        assert list(result) == case.expected
    assert {name: result.counters[name] for name in case.counters} == case.counters
    if case.reducer_inputs:
        assert [partition.records for partition in result.partitions] == case.reducer_inputs
    check_skipped(case, result)
    others = [warning for warning in result.warnings if BAD_SALE[1] not in warning]
    assert [case.warning in warning for warning in others] == [True] * bool(case.warning)
    assert not list(Path().glob(".*")), "a staging folder is left"

    outcome = result.steps, result.partitions, contents("out")
    assert case.is_random or outcome == first_outcomes.setdefault(name, outcome)


@pytest.mark.parametrize("runner", RUNNERS)
def test_a_failure_names_the_record_and_keeps_the_old_output(
    runner, request, tmp_path, monkeypatch
):
    case, run = CASES["text to csv"], RUNNERS[runner](request.getfixturevalue)
    monkeypatch.chdir(tmp_path)
    write_inputs(case)
    before = contents("out")
    with pytest.raises(ValueError if runner == "inline" else overhand.JobFailed, match="in/.:21"):
        run(case.job, "in", **options_of(case) | {"skip_bad_records": 0})
    assert contents("out") == before


@pytest.mark.parametrize("name", PIPELINES)
@pytest.mark.parametrize("runner", CLIENTS)
def test_pipeline(runner, name, request, tmp_path, monkeypatch):
    (pipeline, expected), client = PIPELINES[name], CLIENTS[runner](request.getfixturevalue)
    monkeypatch.chdir(tmp_path)
    write_inputs(Case(None, [], reads=CSV, input_compression="gzip", skips=True))
    rows = client.read("in", Csv()).with_settings(skip_bad_records=2, split_size=2000)

    assert pipeline(client, rows.map(sales_pipelines.parse)) == expected
    assert not list(Path().glob(".*")), "a staging folder is left"


@pytest.mark.parametrize("runner", CLIENTS)
def test_small_files_and_a_large_table_of_zoned_times(runner, request, write, tmp_path):
    """Enough for a plan that is fitted to the slots, and for a group that is counted on disk."""
    client, start = CLIENTS[runner](request.getfixturevalue), datetime(2024, 10, 27, tzinfo=UTC)
    for number in range(100):
        write(str(number), " ".join(map(str, range(number, 200_000, 100))) + " " * 40_000)

    def hits_in(file):
        for n in map(int, file[1].split()):
            yield {"n": n, "at": (start + timedelta(seconds=n)).astimezone(ZoneInfo("Europe/Oslo"))}

    hits = client.read(tmp_path / "in", WholeFiles()).flat_map(hits_in)
    halves = client.from_items({"n": n, "half": n // 2} for n in range(200_000))
    found = hits.join(halves, "n").map(lambda pair: pair[0] | pair[1])
    found = found.aggregate(halves=overhand.agg.count_distinct("half"), last=overhand.agg.max("at"))
    last = (start + timedelta(seconds=199_999)).astimezone(ZoneInfo("Europe/Oslo"))
    assert repr(found) == repr({"halves": 100_000, "last": last})


@pytest.mark.parametrize("name", CASES)
def test_what_is_reused_is_what_was_made(name, distant_client, tmp_path, monkeypatch):
    case, run = CASES[name], distant_client.run
    monkeypatch.chdir(tmp_path)
    write_inputs(case)
    given, outcomes = case.input(run) if case.input else "in", []
    for _ in range(2):
        result = run(case.job, given, reuse=True, **options_of(case) | {"overwrite": True})
        reused = sum(step.pop("reused_tasks", 0) for step in result.steps)
        pairs = contents("out") if case.writes else list(result)
        outcomes.append((pairs, result.steps, result.partitions, len(result.warnings)))
    assert case.is_random or (reused and outcomes[0] == outcomes[1]), result.outcome.reuse


@pytest.mark.parametrize("runner", CLIENTS)
def test_a_variable_that_a_function_changes_is_named(runner, request, out):
    client, rejects = CLIENTS[runner](request.getfixturevalue), []
    result = client.from_items(CITIES).filter(lambda city: rejects.append(city)).write(out)
    assert [warning.partition(".")[0] for warning in result.warnings] == ["The job changed rejects"]


@pytest.mark.parametrize("runner", CLIENTS)
def test_an_action_that_draws_other_numbers_names_cache(runner, request, out):
    ids = (
        CLIENTS[runner](request.getfixturevalue).from_items(CITIES).map(lambda _: uuid.uuid4().hex)
    )
    first, second = (ids.write(out, overwrite=True).warnings for _ in range(2))
    assert first == [] and "cache()" in second[0]


class Unhurried(overhand.Job):
    def map(self, key, value):
        time.sleep(0.02)
        yield key % 2, value

    def reduce(self, key, values):
        yield key, list(values)


@pytest.mark.parametrize("runner", RUNNERS)
def test_a_task_that_is_slow_enough_to_shed_keeps_its_order(runner, request):
    run, numbers = RUNNERS[runner](request.getfixturevalue), list(range(80))
    result = run(Unhurried(), Pairs(enumerate(numbers)))
    assert list(result) == [(0, numbers[::2]), (1, numbers[1::2])]


def dozes(number):
    time.sleep(0.05)
    return number


@pytest.mark.parametrize("runner", CLIENTS)
def test_a_profile_names_the_hot_line(runner, request, out):
    client = CLIENTS[runner](request.getfixturevalue)
    of_job = client.run(Unhurried(), Pairs(enumerate(range(20))))
    of_pipeline = client.from_items(range(8)).map(dozes).write(out)
    for result, function in ((of_job, Unhurried.map), (of_pipeline, dozes)):
        line = function.__code__.co_firstlineno + 1
        assert dict(result.hot_lines)[f"test_every_runner.py:{line}"] > 0
        assert result.profile[0].waiting > 0
        assert all(stage.peak_memory > 1 << 20 for stage in result.profile)
    assert [stage.name for stage in of_job.profile] == ["map", "reduce"]


def write_inputs(case):
    Path("regions.json").write_text(json.dumps(REGIONS))
    Path("in").mkdir()
    suffix, compress, _ = CODECS[case.input_compression]
    for number, rows in enumerate([SALES[:30], SALES[30:]]):
        if case.skips:
            rows.insert(20, BAD_SALE)
        Path(f"in/{number}{suffix}").write_bytes(compress(case.reads.write(rows)))
    if case.overwrites:
        overhand.run(sales.ByParity(), Pairs([(0, ("Lisbon", 1))]), "out", inline=True)


def options_of(case):
    options = {"input_format": case.reads.format, "split_size": 200}
    if case.writes:
        options["output"] = "out"
        options["output_format"] = case.writes.format
        options["compression"] = case.compression
        options["overwrite"] = case.overwrites
    if case.skips:
        options["skip_bad_records"] = 2
    return options | case.settings


def rows_by_folder(case):
    suffix, _, decompress = CODECS[case.compression]
    files = contents("out")
    del files["_SUCCESS"]
    files.pop("_skipped/records.jsonl", None)
    found = {}
    for name, data in files.items():
        assert re.fullmatch(rf"part-[mr]-\d{{5}}{case.writes.suffix}{suffix}", Path(name).name)
        if rows := case.writes.read(decompress(data)):
            found.setdefault(str(Path(name).parent), []).extend(rows)
    return as_text(found)


def as_text(folders):
    """Some formats have only text. Which part has which row is not looked at."""
    return {name: sorted(list(map(str, row)) for row in rows) for name, rows in folders.items()}


def check_skipped(case, result):
    assert result.counters["skipped_records"] == 2 * case.skips
    assert any(BAD_SALE[1] in warning for warning in result.warnings) == case.skips
    kept = Path("out/_skipped/records.jsonl")
    assert kept.exists() == bool(case.skips and case.writes)
    if kept.exists():
        records = list(map(json.loads, kept.read_text().splitlines()))
        assert [record["input"][:4] for record in records] == ["in/0", "in/1"]
        assert all(BAD_SALE[1] in str(record["record"]) for record in records)
        assert all("ValueError" in record["error"] for record in records)


@pytest.mark.parametrize("runner", CLIENTS)
def test_reuse_and_resume(runner, request, write, capfd):
    client = CLIENTS[runner](request.getfixturevalue)
    days = [write(day, f"{number}\n") for day, number in (("mon", 1), ("tue", 2), ("wed", "3.0"))]

    def total(paths, parse, **settings):
        numbers = client.read(paths).map(parse).with_settings(**settings)
        result = numbers.group_by(bool).aggregate(overhand.agg.sum()).write(out, overwrite=True)
        return next(out.glob("part-*")).read_text(), result.counters["reused_tasks"]

    out = days[0].parent.with_name("out")
    if runner == "spark":
        for name, value in (("reuse", True), ("resume", "0123456789ab")):
            with pytest.raises(overhand.UsageError, match=f"{name} cannot be honoured on Spark"):
                total(days, float, **{name: value})
        return
    assert total(days[:1], int, reuse=True) == ("True\t1\n", 0)
    if runner == "inline":
        assert total(days[:2], int, reuse=True) == ("True\t3\n", 0)
        assert "reuse and resume need a cluster" in capfd.readouterr().err
        return
    assert total(days[:2], int, reuse=True) == ("True\t3\n", 1)
    with pytest.raises(overhand.JobFailed) as raised:
        total(days, int, reuse=True)
    (job_id,) = re.findall(r"--resume (\w+)", "".join(traceback.format_exception(raised.value)))
    assert total(days, float, resume=job_id) == ("True\t6.0\n", 2)


@pytest.mark.parametrize("runner", RUNNERS)
def test_a_requirement_that_cannot_be_met_is_named(runner, request, monkeypatch):
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("UV_OFFLINE", "1")
    run = RUNNERS[runner](request.getfixturevalue)
    with pytest.raises(overhand.JobFailed if runner == "spark" else overhand.UsageError) as caught:
        run(sales.Totals(), Pairs(enumerate(SALES)), requirements=["iniconfig==0.0.1"])
    assert "iniconfig==0.0.1" in str(caught.value)


@pytest.mark.parametrize("runner", CLIENTS)
def test_a_file_that_a_function_saves_is_kept_or_refused(runner, request, tmp_path):
    client = CLIENTS[runner](request.getfixturevalue)
    folder = Path() if runner == "distant" else tmp_path
    saving = client.from_items([folder / "saved.txt"]).map(lambda path: path.write_text("made"))
    if runner == "distant":
        with pytest.raises(overhand.JobFailed, match="WholeFiles"):
            saving.count()
    else:
        saving.count()
        assert (tmp_path / "saved.txt").read_text() == "made"
